"""An agent's state, the memory that compiled code works in, and the compiled loops."""
