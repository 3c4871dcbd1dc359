"""One module for each published result that `reproduce` knows."""
