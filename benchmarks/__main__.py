"""Print the tables of docs/performance.md. Datasets come from $ATTNGRAPH_DATA, or are downloaded."""

import argparse
import tempfile
from pathlib import Path

from . import analysis, graph_sets, many_graphs, scale, sparse_run, training

PARTS = {
    "training": training.run,
    "analysis": analysis.run,
    "many": many_graphs.run,
    "memory": many_graphs.memory,
    "sparse": sparse_run.run,
    "capture": scale.capture,
    "growth": scale.growth,
    "sampled": scale.sampled,
    "sets": graph_sets.run,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the run files here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.only:
            PARTS[part](arguments.keep or Path(scratch))
