"""The commands on recordings, and `orch export`."""
