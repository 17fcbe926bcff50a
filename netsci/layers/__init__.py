"""A model as a multilayer network: what each layer and head does, and what runs through them."""
