"""Recorded passes, put together as one run."""
