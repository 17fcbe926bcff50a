"""Whether the predictions depend on what attention shows. The model comes in as functions over plain arrays."""
