"""Attention read with bare h5py, by docs/reference/format.md alone."""

import json

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import shortest_path

ENCODINGS = ["sparse", "dense", "factored", "factored_causal", "uniform", "causal"]


def manifest_of(file):
    return json.loads(file["manifest"][...].tobytes())


def hop_distances(file):
    graph, (sources, targets) = manifest_of(file)["graph"], file["graph/edges"][...].T
    edges = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (graph["nodes"],) * 2)
    edges = {"out": edges, "in": edges.T, "both": edges + edges.T}[graph["direction"]]
    return np.nan_to_num(shortest_path(edges.toarray(), unweighted=True), posinf=-1).astype(int)


def as_floats(dataset):
    values = dataset[...].ravel()
    return (values.astype(np.uint32) << 16).view(np.float32) if values.dtype == np.uint16 else values


def read_group(file, path, entry):
    """A (heads, n, n) array for each sample."""
    nodes, heads = manifest_of(file)["graph"]["nodes"], entry["heads"]
    offsets = file["graph/offsets"][...] if "graph/offsets" in file else np.array([0, nodes])
    group, sizes = file.get(path, {}), np.diff(offsets)
    encodings = [entry["encoding"]] * len(sizes)
    if entry["encoding"] == "mixed":
        encodings = [ENCODINGS[code] for code in group["encodings"]]
    numbers = iter(group["rules"][...] if "rules" in group else [0] * len(sizes))
    stated = entry.get("rules", [{}])
    rules = [{} if each in ("sparse", "dense") else stated[next(numbers)] for each in encodings]
    blocks = np.array([rule.get("block", [0, n, 0, n]) for rule, n in zip(rules, sizes, strict=True)])
    unread = {name: as_floats(group[name]) for name in ("weights", "queries", "keys") if name in group}
    if "queries" in unread:
        rows = np.diff(blocks)[np.char.startswith(encodings, "factored"), 0].sum()
        width, key_heads = len(unread["queries"]) // heads // rows, entry.get("key_heads", list(range(heads)))

    def take(name, *shape):
        values, unread[name] = np.split(unread[name], [np.prod(shape)])
        return values.reshape(shape).astype(float)

    for start, n, encoding, rule, block in zip(offsets, sizes, encodings, rules, blocks, strict=False):
        if encoding == "sparse":
            pattern, own = (group["indices"][...], group["indptr"][...]), slice(start, start + n)
            whole = [sparse.csr_array((values, *pattern), (nodes, nodes)) for values in group["values"]]
            yield np.array([head[own, own].toarray() for head in whole])
        elif encoding == "dense":
            yield take("weights", heads, n, n)
        else:
            queries, _, keys = np.diff(block)
            logits = np.zeros((heads, queries, keys))
            if encoding.startswith("factored"):
                shared = take("keys", max(key_heads) + 1, keys, width)[key_heads]
                logits = take("queries", heads, queries, width) @ shared.swapaxes(1, 2)
            if "hop_bias" in group:
                logits += group["hop_bias"][...][hop_distances(file)]
            weights = np.zeros((heads, n, n))
            weights[:, slice(*block[:2]), slice(*block[2:])] = by_rule(logits, rule, encoding)
            yield weights
    assert not any(map(len, unread.values()))


def by_rule(products, rule, encoding):
    behind = np.subtract.outer(*map(np.arange, products.shape[1:]))
    logits = products * rule.get("scale", 1)
    if "cap" in rule:
        logits = rule["cap"] * np.tanh(logits / rule["cap"])
    logits -= np.multiply.outer(rule.get("slopes", [0]), abs(behind))
    logits[:, abs(behind) >= rule.get("window", np.inf)] = -np.inf
    if encoding.endswith("causal"):
        logits[:, behind < 0] = -np.inf
    return special.softmax(logits, axis=2)
