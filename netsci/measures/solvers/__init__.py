"""Numerical methods behind the measures."""
