"""Package indexes, and uv with pip's settings."""
