"""Compiling with numba: all use of its internals, and nothing about learning."""
