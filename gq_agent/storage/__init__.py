"""Saved models: a zip of JSON and arrays."""
