"""What a trace says of its own loss: which weights it led to."""
