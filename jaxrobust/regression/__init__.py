"""Linear regression: least squares, the tuning-free robust fits, and the minmax MOM estimators."""
