"""Statistics along an axis."""
