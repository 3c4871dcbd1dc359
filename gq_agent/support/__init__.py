"""Checks, limits, files and other plumbing. Nothing here knows about learning."""
