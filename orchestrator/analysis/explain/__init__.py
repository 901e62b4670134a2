"""From the tensor at which two runs part to the line of the user that made it differ."""
