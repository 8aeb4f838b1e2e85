"""Ways to see what a run does."""
