"""What `verify` keeps beside a run: its tables, the fitted aggregate, and their file. causal/ makes them."""
