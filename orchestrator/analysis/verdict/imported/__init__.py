"""What a verdict needs besides, on runs that orch did not make."""
