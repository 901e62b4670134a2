"""Sends what a run writes outside its own folder to a folder of its own, from where it reads it back."""
