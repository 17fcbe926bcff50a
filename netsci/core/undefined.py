"""How a measure says that it has no value: on one graph, or on some graphs of a bundle."""

from typing import Any

import numpy as np

from attngraph_store.support.errors import UndefinedError

NO_ATTENTION = "every row is empty"
NO_INPUT_GRAPH = "the run has no input graph"


class PartlyUndefinedError(Exception):
    """Some graphs of a bundle have no value. Whoever measures the bundle tries again on the others."""

    def __init__(self, reason: str, is_defined: np.ndarray) -> None:
        super().__init__(reason, is_defined)
        self.reason, self.is_defined = reason, is_defined


def require(condition: Any, reason: str) -> None:
    """Go on only where `condition` holds. It is true or false, or has one such value for each graph."""
    holds = np.asarray(condition, bool)
    if holds.all():
        return
    if not holds.any():
        raise UndefinedError(reason)
    raise PartlyUndefinedError(reason, holds)
