"""`orch check`: watches one run, and experiments on its live model."""
