"""What the search for a cause asks of a replay."""
