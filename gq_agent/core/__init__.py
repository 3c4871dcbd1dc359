"""The compiled core: the update rule, the loops around it, and the memory that they work in."""
