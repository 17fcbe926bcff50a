"""Attention that other programs saved, as a run."""
