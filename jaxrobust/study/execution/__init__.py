"""Compiles a study's cells, and runs their replicates in chunks on all devices."""
