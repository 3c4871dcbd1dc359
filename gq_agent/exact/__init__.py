"""J and the other measures that a finite model gives exactly."""
