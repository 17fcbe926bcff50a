"""Datasets by name or by path."""

import os
from collections.abc import Callable
from pathlib import Path

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.support.errors import require_choice
from attngraph_store.support.progress import log

from . import ogb_sets
from .block_models import generated_graphs, load_block_model
from .dataset import Dataset
from .graph_set import GraphSet
from .molecules import load_tu, load_zinc
from .own import load_own
from .planted import planted_graph
from .single_graphs import PUBLISHED, load_single_graph


def load_dataset(name: StrPath, data_root: StrPath | None = None) -> Dataset | GraphSet:
    """A benchmark, or your own graph.

    Args:
        name: A benchmark's name, or the path of your folder of tables, .graphml or .npz.
        data_root: Where benchmarks lie or are downloaded to. By default $ATTNGRAPH_DATA, or else
            ~/.cache/attngraph.

    Returns:
        A `Dataset` of one graph, or a `GraphSet` of many.
    """
    path, is_text, name = Path(name), isinstance(name, str), str(name).lower().replace("_", "-")
    if not is_text or (name not in _LOADERS and (path.exists() or path.suffix or len(path.parts) > 1)):
        return load_own(path)
    require_choice("dataset", name, _LOADERS)
    if (path / "edges.csv").exists():
        log.warning("%s is the built-in dataset; for the folder of that name, write ./%s", name, path)
    root = Path(data_root or os.environ.get("ATTNGRAPH_DATA") or "~/.cache/attngraph").expanduser()
    return _LOADERS[name](name, root)


_LOADERS: dict[str, Callable[[str, Path], Dataset | GraphSet]] = {
    "planted": lambda *_: planted_graph(),
    **dict.fromkeys(PUBLISHED, load_single_graph),
    **dict.fromkeys(("mutagenicity", "mutag"), load_tu),
    "zinc": load_zinc,
    **dict.fromkeys(("pattern", "cluster"), load_block_model),
    "generated-pattern": lambda *_: generated_graphs("pattern"),
    "generated-cluster": lambda *_: generated_graphs("cluster"),
    **dict.fromkeys(ogb_sets.NAMES, ogb_sets.load_ogb),
}
