"""Takes a function, and gives a copy in which every operation goes through hooks. It knows no arrays."""
