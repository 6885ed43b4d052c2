"""Tukey's half-space depth and its maximiser: exact in the plane, and approximate beyond."""
