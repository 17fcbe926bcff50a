"""Ways to make one graph of many layers. Each is a module with a `build`, and a line in catalog.py."""

from importlib import import_module

from .selection import Aggregated, Selection


def build(aggregate: str, selection: Selection) -> Aggregated:
    return import_module(f".{aggregate}", __name__).build(selection)
