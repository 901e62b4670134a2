"""Every command's result in one shape, which the terminal and the pages both show first."""
