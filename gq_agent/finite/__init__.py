"""Finite MDPs, and what can be computed exactly on them."""
