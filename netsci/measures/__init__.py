"""The measures, one family a module. A module's COLUMNS are its part of the report.

They use only the graph's public members, as a user's own measure does.
"""

from collections.abc import Iterable
from importlib import import_module

from .column import Column


def columns_of(families: Iterable[str]) -> list[Column]:
    """Each once, though a family may repeat another's column to read its own by."""
    modules = [import_module(f".{family}", __name__) for family in families]
    return list(dict.fromkeys(column for module in modules for column in module.COLUMNS))
