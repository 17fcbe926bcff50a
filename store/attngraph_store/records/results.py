"""What is found out about a run later, and kept in a file beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..matrices.matrix import Matrix, Sliceable
from ..support.errors import UsageError
from .input_graph import InputGraph


@dataclass(frozen=True, eq=False)
class EdgeValues:
    """A named value on pairs of nodes, such as their influence. Unless it `is_signed`, it is never negative.

    Values of one `layer` have a matrix for each of its heads. Those of the whole model have one matrix.
    """

    name: str
    heads: Sequence[Matrix]
    layer: int | None = None
    is_signed: bool = False


@dataclass(frozen=True, eq=False)
class ResultRecord:
    """Results about the run whose file has the digest `run`. Their `kind` is the command that finds them.

    `graph` has the run's nodes and samples, with no edges or attributes. `findings` is plain JSON.
    """

    kind: str
    run: str
    graph: InputGraph
    edge_values: Sequence[EdgeValues]
    findings: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, Sliceable] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for values in self.edge_values:
            if {head.size for head in values.heads} != {self.graph.size}:
                raise UsageError(f"{values.name} needs matrices over the run's {self.graph.size} nodes")

    def values(self, name: str, layer: int | None = None) -> Sequence[Matrix]:
        """It raises KeyError if there are none."""
        return {(each.name, each.layer): each.heads for each in self.edge_values}[name, layer]
