"""From observations to features: `observations` makes rows of numbers, and an encoder makes φ."""
