"""Real changes between two releases of a library."""
