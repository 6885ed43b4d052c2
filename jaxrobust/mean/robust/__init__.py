"""`robust_mean` and its tests for outlying groups."""
