"""A run in Python: streams feed the kernels, and between chunks of steps the run logs and calls back."""
