"""Takes a pass, and gives loops, and the memory that each one runs over."""
