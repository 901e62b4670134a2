"""`design: auto`: a fractional factorial points at suspects, and fresh seeds confirm them."""
