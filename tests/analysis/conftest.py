from dataclasses import dataclass

import numpy as np
import pytest

import examples
import netsci


@dataclass
class Case:
    weights: np.ndarray
    adjacency: np.ndarray
    labels: np.ndarray
    graph: netsci.AttentionGraph


@pytest.fixture(
    params=[(shape, form) for shape in examples.SHAPES for form in ("dense", "sparse", "spilled")],
    ids=" ".join,
)
def case(request):
    """Each awkward shape, held in each way. The spilled one is read a row or two at a time."""
    shape, form = request.param
    weights, adjacency, labels = examples.attention(shape), examples.adjacency(), examples.labels()
    memory = 9000 if form == "spilled" else "2GB"
    graph = examples.graph_of(
        weights, as_sparse=form == "sparse", adjacency=adjacency, labels=labels, mask="none", memory=memory
    )
    return Case(weights, adjacency, labels, graph)
