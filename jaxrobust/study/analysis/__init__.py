"""Summaries, comparisons and tables of a study's results."""
