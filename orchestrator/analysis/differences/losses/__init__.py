"""What the probe's `loss` means, and when two runs' losses can be compared."""
