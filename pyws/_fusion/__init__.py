"""`pyws.fused`. The files here join the stages: the hooks that rewritten code calls, and the ways in."""
