"""Absolute encodings of nodes, for one graph or for many laid end to end."""

from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import ArpackError
from threadpoolctl import threadpool_limits
from torch_geometric.data import Data
from torch_geometric.transforms import AddLaplacianEigenvectorPE

from attngraph_store.matrices.matrix import split_rows
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import AttngraphError

from ...devices import Settings
from ..seeding import in_float32, seeded

_WALK_ENTRIES = 2**22


def encode_positions(graph: InputGraph, kind: str, width: int) -> np.ndarray:
    """(nodes, width) in float32, from the edges as given. `kind` is "rwpe" or "laplacian"."""
    encode = _return_probabilities if kind == "rwpe" else _laplacian_eigenvectors
    return encode(graph, graph.sample_bounds, width)


def _return_probabilities(graph: InputGraph, offsets: np.ndarray, steps: int) -> np.ndarray:
    """Of a random walk after 1, 2, ... steps. A walk from a node without edges ends there."""
    edges = graph.given_adjacency.astype(np.float32)
    step = sparse.diags_array(1 / np.maximum(edges.sum(axis=1), 1)) @ edges
    sizes, encoding = np.diff(offsets), np.empty((graph.size, steps), np.float32)
    graph_of = np.repeat(np.arange(len(sizes)), sizes)
    place = np.arange(graph.size) - offsets[graph_of]
    # Column c of `walks` follows the c-th node of every graph at once, as walks never leave their graph.
    for some in split_rows(np.full(sizes.max(), graph.size), _WALK_ENTRIES):
        nodes = np.flatnonzero(sizes[graph_of] > some.start)
        starts = np.flatnonzero((some.start <= place[nodes]) & (place[nodes] < some.stop))
        home, within = (starts, place[nodes[starts]] - some.start), step[nodes][:, nodes]
        walks = np.zeros((len(nodes), some.stop - some.start), np.float32)
        walks[home] = 1
        for taken in range(steps):
            walks = within @ walks
            encoding[nodes[starts], taken] = walks[home]
    return encoding


def _laplacian_eigenvectors(graph: InputGraph, offsets: np.ndarray, width: int) -> np.ndarray:
    """PyG's encoding with its defaults, made repeatable. Tiny graphs are padded with zeros."""
    encoding, rng = np.zeros((graph.size, width), np.float32), np.random.default_rng(0)
    # Where eigenvalues repeat, even the rounding of a threaded sum changes which vectors come out.
    with seeded(0), in_float32(), Settings().restored(), threadpool_limits(1):
        for sample, (start, stop) in enumerate(pairwise(offsets.tolist())):
            count = min(width, stop - start - 1)
            edges = torch.as_tensor(graph.sample(sample).edges, dtype=torch.long)
            transform = AddLaplacianEigenvectorPE(count, attr_name="encoding", rng=rng)
            if count + 2 >= stop - start:  # ARPACK cannot find nearly all of them, so solve densely
                transform.SPARSE_THRESHOLD = stop - start + 1
            try:
                data = transform(Data(edge_index=edges, num_nodes=stop - start))
            except ArpackError as error:
                raise AttngraphError(f"the Laplacian eigenvectors were not found: {error}") from error
            encoding[start:stop, :count] = data.encoding.numpy()
    return encoding
