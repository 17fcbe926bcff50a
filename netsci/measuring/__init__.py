"""Requests, batches and jobs: from runs to the rows of a table."""
