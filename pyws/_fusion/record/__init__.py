"""Takes operations on arrays, and gives a graph of them. It knows what each of NumPy's functions does."""
