"""What `verify` found: the results, their pages, and the file beside the run that keeps them."""
