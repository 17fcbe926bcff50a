"""Whether the predictions depend on what attention shows. The model comes as functions over arrays."""
