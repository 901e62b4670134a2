"""What runs from other machines can show, where nothing can be replayed."""
