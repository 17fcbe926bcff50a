"""Training: full-batch on one graph, or in mini-batches on many."""
