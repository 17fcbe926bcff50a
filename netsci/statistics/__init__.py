"""Seeds and groups of samples: the stability of one model, and the difference between two."""
