"""Fitting values to logged data by least squares, in place of passes of an update rule."""
