"""What a trace says of its own loss: by which rule it was taken, and which weights it led to."""
