"""How the library meets environments: by name, behind wrappers, in vectors, and compiled."""
