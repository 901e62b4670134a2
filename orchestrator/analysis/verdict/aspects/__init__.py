"""What a mean of final values hides or distorts, each as one number a run."""
