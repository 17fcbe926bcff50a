"""A built-in model and its input, put together again from a run file."""
