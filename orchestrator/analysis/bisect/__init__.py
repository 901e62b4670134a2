"""The search behind `orch bisect`. It runs nothing itself: it asks a `Lab`."""
