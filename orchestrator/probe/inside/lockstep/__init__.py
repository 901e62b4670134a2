"""One replay leads and another follows, so that the two share weights, batches and random numbers."""
