"""`orch doctor`: a few training steps with a known answer, everywhere that cells may run."""
