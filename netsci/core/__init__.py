"""The graph that measures work on, and how its matrix is computed within a bound on memory."""
