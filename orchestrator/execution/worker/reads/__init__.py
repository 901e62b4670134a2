"""What a cell read besides its workdir, and whether that has changed since."""
