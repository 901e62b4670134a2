"""`orch verify` of a checkout against its base, as the GitHub Action runs it."""
