"""Logged transitions, and what they cover."""
