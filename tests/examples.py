"""Small attention matrices and runs whose shapes break careless code."""

import numpy as np
from scipy import sparse, special

import netsci
from attngraph_store.matrices.factored import FactoredMatrix, HopBias
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record

SHAPES = ("asymmetric", "disconnected", "empty rows", "causal", "unnormalised")


def attention(shape, size=24, seed=0):
    """float64 values that float32 holds exactly, so that storing them changes nothing."""
    rng = np.random.default_rng(seed)
    weights = special.softmax(2 * rng.normal(size=(size, size)) + rng.normal(size=size), axis=1)
    if shape == "disconnected":
        parts = rng.integers(3, size=size)
        weights *= parts[:, None] == parts
    elif shape == "causal":
        weights = np.tril(weights)
    weights /= weights.sum(axis=1, keepdims=True)
    if shape == "empty rows":
        weights *= rng.random((size, size)) < 0.4
        weights[[0, size // 2]] = 0
    elif shape == "unnormalised":
        weights *= rng.uniform(0.2, 3, (size, 1))
    return weights.astype(np.float32).astype(np.float64)


def adjacency(size=24, seed=0):
    """Directed, with self-loops, sinks and an isolated node."""
    edges = np.random.default_rng(seed + 100).random((size, size)) < 2.5 / size
    edges[1, 1] = edges[0, 1] = True
    edges[-1] = edges[:, -1] = edges[2] = False
    return edges


def labels(size=24, seed=0):
    return np.random.default_rng(seed + 200).integers(3, size=size)


def graph_of(weights, *, as_sparse=False, **options):
    return netsci.from_arrays([sparse.csr_array(weights) if as_sparse else weights], **options).graph()


def normalised(weights):
    sums = weights.sum(axis=1, keepdims=True)
    return weights / np.where(sums > 0, sums, 1)


def chain(weights):
    return normalised(weights) + np.diag(weights.sum(axis=1) == 0)


def planted_blocks(size, groups, contrast, seed=0):
    """Noisy attention that is `contrast` logits higher within a group, and the groups."""
    rng = np.random.default_rng(seed)
    membership = rng.permutation(size) % groups
    logits = rng.normal(size=(size, size)) + contrast * (membership[:, None] == membership)
    return special.softmax(logits, axis=1), membership


def factored_record(size, *, biased, seed=0, sinks=()):
    """Two layers of two heads, from random queries and keys."""
    rng = np.random.default_rng(seed)
    pairs = rng.integers(size, size=(2, 2 * size))
    graph = InputGraph(size, pairs, node_data={"label": labels(size)})
    table = np.array([0, *(5 / np.arange(1, size)), -5], np.float32)
    bias, prior = (HopBias(table, graph.hops), Prior("hops", table)) if biased else (None, Prior())
    layers = []
    for number in range(2):
        queries, keys = rng.standard_normal((2, 2, size, 4), np.float32)
        queries[..., 0], keys[..., 0] = 1, 0
        keys[:, list(sinks), 0] = np.log(size)
        layers.append(Layer(f"l{number}", [FactoredMatrix(queries, keys, h, bias) for h in range(2)], prior))
    return Record(graph, layers)


def graph_set(count=24, seed=0):
    """Directed graphs of 1 to 11 nodes, as PyG lays them out. The class says if most nodes are of kind 1."""
    rng, graphs = np.random.default_rng(seed), []
    for size in 1 + np.arange(count) * 5 % 11:
        kinds = (rng.random(size) < rng.random()).astype(int)
        edges = np.array(((rng.random((size, size)) < 2 / size) & ~np.eye(size, dtype=bool)).nonzero())
        bonds = rng.integers(3, size=edges.shape[1])
        graphs.append({"x": kinds, "edge_index": edges, "edge_attr": bonds, "y": int(kinds.mean() > 0.5)})
    return graphs
