"""The crash-safe file of arrays. docs/format.md describes it."""
