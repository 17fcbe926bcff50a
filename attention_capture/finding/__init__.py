"""Attention weights, found where they multiply the values."""
