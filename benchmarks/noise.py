"""Attention with nothing in it, and effects to plant there."""

import numpy as np
from scipy import sparse, special

import netsci
from attngraph_store.matrices.matrix import SparseMatrix
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record

SIZE = 24
KINDS = ("dense", "causal", "sparse", "heavy-tailed")
_MASKS = {"causal": "causal", "sparse": "graph"}


def ring(size, reach):
    ahead = (np.arange(size)[:, None] - np.arange(size)) % size
    return np.minimum(ahead, size - ahead) <= reach


def edges_of(kind, size):
    """The input graph, which is the mask of sparse noise."""
    return ring(size, size // 4 if kind == "sparse" else 1)


def noise(kind, rng, effect=0, size=SIZE, count=()):
    """The softmax of random logits, with `effect` added in units of their scale."""
    shape, scale = (*count, size, size), 1 if kind == "dense" else 2
    logits = rng.standard_t(3, shape) if kind == "heavy-tailed" else rng.normal(size=shape)
    allowed = {"causal": np.tri(size, dtype=bool), "sparse": edges_of(kind, size)}.get(kind, True)
    return special.softmax(np.where(allowed, scale * (logits + effect), -np.inf), axis=-1)


def run_of(kind, layers, **options):
    adjacency = edges_of(kind, layers[0].shape[-1])
    if kind == "sparse":
        layers = list(map(sparse.csr_array, layers))
    return netsci.from_arrays(layers, adjacency=adjacency, mask=_MASKS.get(kind, "none"), **options)


def run_of_samples(kind, samples):
    """One layer. Each sample is a (heads, n, n) array."""
    sizes = [sample.shape[-1] for sample in samples]
    edges = sparse.block_diag([edges_of(kind, size) for size in sizes]).nonzero()
    tokens = np.concatenate([np.arange(size) for size in sizes])
    nodes = InputGraph(
        sum(sizes), np.array(edges), node_data={"token_id": tokens}, offsets=np.cumsum([0, *sizes])
    )
    heads = [
        SparseMatrix.from_scipy(sparse.block_diag(head, "csr", np.float32))
        for head in zip(*samples, strict=True)
    ]
    return netsci.Run(Record(nodes, [Layer("layer", heads, Prior(_MASKS.get(kind, "uniform")))]))


def groups(size=SIZE):
    return np.arange(size) % 3


def together(size=SIZE):
    return groups(size)[:, None] == groups(size)


def key(size=SIZE):
    return np.arange(size) == 0


def sinks(rng, size=SIZE):
    """A strong sink, a weaker one, and keys that all differ in popularity."""
    return 3 * key(size) + 1.5 * (np.arange(size) == size // 3) + 0.5 * rng.normal(size=size)


def cliques(rng, size=SIZE):
    """Three groups, within which some pairs favour each other."""
    pairs = np.triu(rng.random((size, size)) < 0.5)
    return together(size) * (3 + 2 * (pairs | pairs.T))


def club(rng, size=SIZE):
    """The sinks and their neighbors attend to each other."""
    is_member = np.isin(np.arange(size), [0, 1, size // 3, size // 3 + 1, size // 6])
    return 4 * np.outer(is_member, is_member)
