"""Learning from logged transitions, with no environment and no behaviour probabilities."""
