"""Datasets by name or by path."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.support.errors import require_choice
from attngraph_store.support.progress import log
from attngraph_store.user_tables.choices import TableChoices

from . import ogb_sets
from .block_models import generated_graphs, load_block_model
from .dataset import Dataset
from .molecules import load_tu, load_zinc
from .own import load_own
from .planted import planted_graph
from .sets import SetOfGraphs
from .single_graphs import PUBLISHED, load_single_graph


def load_dataset(
    name: StrPath,
    data_root: StrPath | None = None,
    *,
    id_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    feature_columns: Sequence[str] | None = None,
    edge_columns: Sequence[str] | None = None,
    unlabelled: Sequence[str | int] | str | int | None = None,
    decimal: str | None = None,
) -> Dataset | SetOfGraphs:
    """A benchmark, or your own graph.

    Args:
        name: A benchmark's name, or the path of your folder of tables, .graphml or .npz.
        data_root: Where benchmarks lie or are downloaded to. By default $ATTNGRAPH_DATA, or else
            ~/.cache/attngraph.
        id_column: In your table of nodes, the column of ids. By default `id`, `node_id`, `node` or `name`.
        label_column: The column of classes. By default `label`, `class` or `y`.
        split_column: The column of "train", "val" and "test". By default `split`.
        feature_columns: The columns to train on. `*` matches any text. By default, all that hold numbers.
        edge_columns: In your table of edges, the columns of the sources and of the targets.
        unlabelled: The labels that mean no label, beside an empty cell. By default -1 and NA, if the others
            are whole numbers from 0. With "", every other value is a class.
        decimal: The decimal mark, "." or ",". The other may then group thousands.

    Returns:
        A `Dataset` of one graph, or a `GraphSet` of many. ogbg-ppa and ogbg-code2 stay on disk, and have a
        `GraphSet`'s `name`, `samples`, `recipe` and `split`.
    """
    choices = TableChoices.of(
        id_column=id_column,
        label_column=label_column,
        split_column=split_column,
        feature_columns=feature_columns,
        edge_columns=edge_columns,
        unlabelled=unlabelled,
        decimal=decimal,
    )
    path, is_text, name = Path(name), isinstance(name, str), str(name).lower().replace("_", "-")
    if not is_text or (name not in _LOADERS and (path.exists() or path.suffix or len(path.parts) > 1)):
        return load_own(path, choices)
    require_choice("dataset", name, _LOADERS)
    choices.refuse_all_but([], f"{name} is a built-in dataset")
    if (path / "edges.csv").exists():
        log.warning("%s is the built-in dataset; for the folder of that name, write ./%s", name, path)
    return _LOADERS[name](name, root_folder(data_root))


def root_folder(data_root: StrPath | None) -> Path:
    return Path(data_root or os.environ.get("ATTNGRAPH_DATA") or "~/.cache/attngraph").expanduser()


_LOADERS: dict[str, Callable[[str, Path], Dataset | SetOfGraphs]] = {
    "planted": lambda *_: planted_graph(),
    **dict.fromkeys(PUBLISHED, load_single_graph),
    **dict.fromkeys(("mutagenicity", "mutag"), load_tu),
    "zinc": load_zinc,
    **dict.fromkeys(("pattern", "cluster"), load_block_model),
    "generated-pattern": lambda *_: generated_graphs("pattern"),
    "generated-cluster": lambda *_: generated_graphs("cluster"),
    **dict.fromkeys(ogb_sets.NAMES, ogb_sets.load_ogb),
}
