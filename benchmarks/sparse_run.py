"""A sparse layer of a million nodes, from SciPy's file to a report and to igraph."""

import json
import sys

import numpy as np
from scipy import sparse

from attngraph_store.support.resources import format_size

from .measuring import attngraph, measure, show

NODES, ENTRIES_A_ROW, SINK = 1_000_000, 10, 7


def run(folder):
    source, path = folder / "sparse.npz", folder / "sparse.h5"
    measure("benchmarks.sparse_run", "write", source)
    costs = {
        "import": attngraph("import", source, "-o", path, "--overwrite"),
        "report": attngraph("report", path, "--format", "json"),
        "to_igraph": measure("benchmarks.sparse_run", "export", path),
    }
    [record] = json.loads(costs["report"].output)
    found = {
        "import": f"a file of {format_size(path.stat().st_size)}",
        "report": f"reference nodes: {record['reference_node_names']} (planted: {SINK})",
        "to_igraph": f"{int(costs['to_igraph'].output):,} edges",
    }
    rows = [[step, cost, found[step]] for step, cost in costs.items()]
    show(f"{NODES:,} nodes, {ENTRIES_A_ROW} entries a row", ["step", "cost", "result"], rows)
    print("The report's notes:", *record["notes"].split(" | "), sep="\n- ")


def write(path):
    rng = np.random.default_rng(0)
    keys = rng.integers(NODES, size=(NODES, ENTRIES_A_ROW))
    keys[:, 0] = SINK
    weights = rng.dirichlet(np.ones(ENTRIES_A_ROW), NODES).astype(np.float32)
    starts = np.arange(0, keys.size + 1, ENTRIES_A_ROW)
    sparse.save_npz(path, sparse.csr_array((weights.ravel(), keys.ravel(), starts)), compressed=False)


def export(path):
    import netsci

    print(netsci.load(path).graph().to_igraph().ecount())


if __name__ == "__main__":
    {"write": write, "export": export}[sys.argv[1]](sys.argv[2])
