"""The Lab and its panes."""
