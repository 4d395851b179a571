"""Takes a loop and its arguments, and runs it: interpreted at once, and as generated code once it is hot."""
