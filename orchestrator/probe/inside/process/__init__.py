"""What any Python of the cell may load: nothing here imports torch."""
