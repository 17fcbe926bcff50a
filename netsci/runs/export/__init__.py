"""Attention graphs in the forms that other tools read."""
