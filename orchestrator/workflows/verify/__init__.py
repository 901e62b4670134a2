"""`orch verify`."""
