"""Attention out of any torch model, without changing it."""
