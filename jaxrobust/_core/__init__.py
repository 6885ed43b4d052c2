"""What all estimators share. It imports from no other package but `_kernels`."""
