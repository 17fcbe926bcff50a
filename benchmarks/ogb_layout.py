"""Seeded sets of any size, in the files of ogbg-ppa and ogbg-code2. The targets can be learnt."""

import gzip
from contextlib import ExitStack

import numpy as np

TYPES = ["FunctionDef", "Name", "Call", "Return", "Constant"]
ATTRIBUTES = ["_mask_", "self", "null", "x", "__NONE__", "__UNK__"]
NAMES = ["get item", "null", "set up", "a b c d e f g"]


def write_set(root, name, graphs, nodes=12):
    """Graphs of `nodes` nodes on average, with 80/10/10 of them in the parts of the split."""
    folder, rng = root / "OGB" / name.replace("-", "_"), np.random.default_rng(0)
    make, split = (_proteins, "species") if name == "ogbg-ppa" else (_function, "project")
    with ExitStack() as stack:
        files = {}

        def append(path, lines):
            if path not in files:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                files[path] = stack.enter_context(gzip.open(folder / f"{path}.csv.gz", "wt", compresslevel=1))
            files[path].writelines(f"{line}\n" for line in lines)

        for graph in range(graphs):
            size = int(rng.integers(nodes // 2, nodes * 3 // 2 + 1))
            label, tables = make(size, rng)
            counts = {"num-node-list": [[size]], "num-edge-list": [[len(tables["edge"])]]}
            for table, rows in (tables | counts).items():
                append(f"raw/{table}", (",".join(map(str, row)) for row in np.asarray(rows).tolist()))
            append("raw/graph-label", [label])
            append(f"split/{split}/{({3: 'valid', 7: 'test'}).get(graph % 10, 'train')}", [graph])
        if name == "ogbg-code2":
            append("mapping/typeidx2type", ["type idx,type", *(f"{i},{t}" for i, t in enumerate(TYPES))])
            append("mapping/attridx2attr", ["attr idx,attr", *(f"{i},{t}" for i, t in enumerate(ATTRIBUTES))])
    (folder / "RELEASE_v1.txt").touch()
    return folder


def _proteins(size, rng):
    """The class says which of the seven features is high."""
    label, edges = int(rng.integers(3)), np.argwhere(np.triu(rng.random((size, size)) < 0.2, 1))
    features = rng.integers(500, size=(len(edges), 7)) + 500 * (np.arange(7) == label)
    return label, {"edge": edges, "edge-feat": features / 1000}


def _function(size, rng):
    """A random tree in depth-first order. Most of its nodes have the type that goes with its name."""
    label, path, parents, depths = int(rng.integers(len(NAMES))), [0], [], [0]
    for node in range(1, size):
        path = path[: max(1, len(path) - rng.poisson(0.7))]
        parents.append(path[-1])
        depths.append(len(path))
        path.append(node)
    types = np.where(rng.random(size) < 0.7, label + 1, rng.integers(len(TYPES), size=size))
    attributes = rng.integers(len(ATTRIBUTES), size=size)
    return NAMES[label], {
        "edge": np.column_stack([parents, np.arange(1, size)]),
        "node-feat": np.column_stack([types, attributes]),
        "node_is_attributed": (attributes != ATTRIBUTES.index("__NONE__")).astype(int)[:, None],
        "node_dfs_order": np.arange(size)[:, None],
        "node_depth": np.array(depths)[:, None],
    }
