"""The relaxed Lasso behind `robust_lasso`."""
