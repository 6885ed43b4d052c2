"""Stores a study's results, and decides which stored results a later run can reuse."""
