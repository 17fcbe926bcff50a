"""A seeded graph with planted classes, which needs no download."""

import numpy as np

from attngraph_store.support.errors import UsageError

from .dataset import Dataset

_CLASSES, _FEATURES, _DEGREE = 4, 16, 6


def planted_graph(nodes: int = 300, *, homophily: float = 0.8, seed: int = 0) -> Dataset:
    """An undirected graph of four classes, which needs no download.

    Features are a class's mean plus noise, so that they help but do not settle the task.

    Args:
        nodes: Its size.
        homophily: The share of edges that stay within a class.
        seed: Of the edges and features.

    Returns:
        The `Dataset`.
    """
    if not 0 <= homophily <= 1:
        raise UsageError(f"homophily must lie between 0 and 1, not {homophily}")
    if nodes < 4 * _CLASSES:
        raise UsageError(f"the planted graph needs at least {4 * _CLASSES} nodes, not {nodes}")
    rng = np.random.default_rng(seed)
    labels = np.arange(nodes) * _CLASSES // nodes
    sizes = np.bincount(labels)
    sources = rng.integers(nodes, size=nodes * _DEGREE // 2)
    shift = np.where(rng.random(len(sources)) < homophily, 0, rng.integers(1, _CLASSES, len(sources)))
    target_class = (labels[sources] + shift) % _CLASSES
    targets = (np.cumsum(sizes) - sizes)[target_class] + rng.integers(sizes[target_class])
    pairs = np.stack([sources, targets])[:, sources != targets]
    edges = np.unique(np.concatenate([pairs, pairs[::-1]], axis=1), axis=1)
    features = 0.4 * rng.normal(size=(_CLASSES, _FEATURES))[labels] + rng.normal(size=(nodes, _FEATURES))
    changes = {f"-n{nodes}": nodes != 300, f"-h{homophily:g}": homophily != 0.8, f"-g{seed}": seed != 0}
    return Dataset(
        "planted" + "".join(tag for tag, changed in changes.items() if changed), features, labels, edges
    )
