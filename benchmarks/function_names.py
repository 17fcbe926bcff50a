"""Naming the standard library's functions, and what attention recovers of their syntax trees."""

import sysconfig

import numpy as np
import pandas as pd

import netsci

from .measuring import attngraph, show

# The codecs in encodings/ are copies of each other, so a split by file would put them on both sides.
_SOURCE = ("--python", "--exclude", "test,tests,idle_test,encodings", "--max-nodes", 300)
_MODEL = ("--variant", "sat", "--layers", 3, "--width", 128, "--learning-rate", 0.0005)
_RUNS = {
    "SAT": ("stdlib", "*-sat-3L4H-seed0.h5", "--epochs", 20),
    "Transformer": ("stdlib", "*-sat-k0-3L4H-seed0.h5", "--epochs", 20, "--k", 0),
    "SAT, untrained": ("stdlib-untrained", "*.h5", "--epochs", 0),
}


def run(folder):
    rows = []
    for model, (place, pattern, *options) in _RUNS.items():
        attngraph("capture", sysconfig.get_path("stdlib"), *_SOURCE, *_MODEL, *options, "-o", folder / place)
        [path] = (folder / place).glob(pattern)
        saved = netsci.load(path)
        scores, table = saved.provenance["scores"], saved.sample_data
        trees = [tree_of(saved.graph(sample=sample)) for sample in range(saved.samples)]
        found = netsci.head_recovery(saved, trees, symmetrise=True)
        rows.append(
            [
                model,
                f"{scores['test_f1']:.3f}",
                f"{np.mean(table['prediction'] == table['target']):.3f}",
                f"{found.held_out:.3f} [{found.held_out_low:.3f}, {found.held_out_high:.3f}]",
                f"{found.heads.f1.mean():.3f}",
            ]
        )
    in_order = np.mean([np.mean(tree.source - tree.target == 1) for tree in trees if len(tree)])
    rows += [
        ["the commonest sub-tokens", f"{scores['test_f1_constant']:.3f}", "", "", ""],
        ["random pairs", "", "", f"{found.chance:.3f}", ""],
        ["each node with the next, depth first", "", "", f"{in_order:.3f}", ""],
    ]
    headings = ["model", "F1 of names", "wholly right", "tree's edges, best head", "mean head"]
    show(f"The standard library's {saved.samples} test functions", headings, rows)


def tree_of(graph):
    parents = graph.node_data["parent"]
    return pd.DataFrame({"source": np.arange(len(parents)), "target": parents})[parents >= 0]
