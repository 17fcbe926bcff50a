"""Showing results: as text, as a page, and as figures."""
