"""Records to and from run files, in the layout of docs/reference/format.md."""
