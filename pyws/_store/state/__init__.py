"""`ws.state` as a tree of JSON and a set of named arrays. docs/format.md lists the kinds of node."""
