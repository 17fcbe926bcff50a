"""Which node each element of each tensor belongs to, followed through the operations of a forward pass."""
