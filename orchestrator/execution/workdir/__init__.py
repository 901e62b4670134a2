"""The user's code and inputs, as cells get them."""
