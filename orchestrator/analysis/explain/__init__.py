"""From the tensor at which two runs first differ to the line of the user that made it differ."""
