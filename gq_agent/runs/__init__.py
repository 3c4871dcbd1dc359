"""Running many trials, and keeping their results."""
