"""What a run holds: its input graph, its layers and their priors."""
