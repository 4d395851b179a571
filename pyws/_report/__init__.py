"""From what a trace captured to text and HTML."""
