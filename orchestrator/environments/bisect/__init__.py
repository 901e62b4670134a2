"""The environments between a good and a bad one."""
