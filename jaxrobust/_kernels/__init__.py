"""The only code that depends on the platform or on how XLA compiles."""
