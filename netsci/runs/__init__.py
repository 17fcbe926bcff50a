"""Runs and studies: reading, aggregating, importing and exporting them, and the results kept beside them."""
