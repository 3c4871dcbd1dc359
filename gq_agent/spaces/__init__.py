"""Observations as rows of numbers, and actions as numbers from 0."""
