"""The search for an estimator's worst attack."""
