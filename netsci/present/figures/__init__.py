"""Figures. Each kind is a small summary of a graph that can draw itself."""
