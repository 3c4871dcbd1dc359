"""The functions behind the commands: train, evaluate, check, compare, sweep and reproduce."""
