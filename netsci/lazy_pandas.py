"""pandas, imported at its first use. A text report needs none of it, and starts a fifth sooner without.

A module that names its types in annotations needs `from __future__ import annotations`.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    return getattr(import_module("pandas"), name)
