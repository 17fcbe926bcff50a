"""Memory on sets in the files of ogbg-ppa and ogbg-code2, as the graphs grow tenfold."""

import sys
from pathlib import Path

from attngraph_store.support.resources import format_size

from .measuring import attngraph, measure, show
from .ogb_layout import write_set

_NODES = 60
_SMALL_MODEL = ("--variant", "sat", "--layers", 1, "--heads", 2, "--width", 16, "--epochs", 1)


def run(folder):
    rows = []
    for name in ("ogbg-ppa", "ogbg-code2"):
        for graphs in (2000, 20_000):
            root, runs = folder / f"{name}-{graphs}", folder / f"{name}-{graphs}-runs"
            write_set(root, name, graphs, _NODES)
            loads = [measure(__name__, loader, name, root) for loader in ("ogb", "ours")]
            options = ("--edge-width", 16, "--split", "all", "--data-root", root, "--overwrite")
            capture = attngraph("capture", name, *_SMALL_MODEL, *options, "-o", runs)
            [file] = runs.glob("*.h5")
            sizes = [*(cost.peak_bytes for cost in (*loads, capture)), file.stat().st_size]
            rows.append([name, graphs, *map(format_size, sizes)])
    headings = ["layout", "graphs", "OGB's loader", "preparing", "an epoch, and saving all", "file"]
    show("Peak memory on sets that stay on disk", headings, rows)


def load(loader, name, root):
    """Both sides import the same libraries, so that their peaks differ by the data alone."""
    sys.modules["outdated"] = None  # or ogb asks PyPI for news on import
    from ogb.graphproppred import GraphPropPredDataset

    from attention_capture import load_dataset

    if loader == "ours":
        load_dataset(name, root)
        return
    cache = root / "OGB" / name.replace("-", "_") / "processed"
    cache.mkdir(exist_ok=True)
    GraphPropPredDataset(name, root / "OGB")
    (cache / "data_processed").unlink()


if __name__ == "__main__":
    load(*sys.argv[1:3], Path(sys.argv[3]))
