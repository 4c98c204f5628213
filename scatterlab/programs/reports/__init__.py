"""Read the text of a report: its code, its logs and the messages that are known."""
