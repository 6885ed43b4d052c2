"""Robust means of the rows of an (n, p) array, one estimator a file."""
