"""Takes a graph, and gives the passes that compute what is wanted of it."""
