"""The searches that every experiment shares."""
