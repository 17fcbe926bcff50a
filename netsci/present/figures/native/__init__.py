"""Attention in the data's own space: a text, an image or a molecule. The page shares what is not drawing."""
