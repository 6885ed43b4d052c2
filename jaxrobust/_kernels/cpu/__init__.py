"""Variants of the kernels for XLA's CPU backend."""
