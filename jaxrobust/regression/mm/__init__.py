"""The MM-estimate behind `robust_regression`."""
