"""Whether two runs that should be the same are."""
