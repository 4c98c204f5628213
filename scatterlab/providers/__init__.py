"""Run models on feeds: discovery, node placement and timing."""
