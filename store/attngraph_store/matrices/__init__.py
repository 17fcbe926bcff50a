"""The `Matrix` interface, and its dense, sparse and factored forms."""
