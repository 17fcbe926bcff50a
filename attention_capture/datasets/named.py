"""The benchmark graphs by name, through PyG."""

import os
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

from torch_geometric import datasets

from attngraph_store.errors import AttngraphError, require_choice
from attngraph_store.reader import StrPath

from .dataset import Dataset
from .planted import planted_graph

# name: (folder under the data root, PyG's class, PyG's name)
_SOURCES = {
    "cora": ("Planetoid", datasets.Planetoid, "Cora"),
    "citeseer": ("Planetoid", datasets.Planetoid, "CiteSeer"),
    **{name: ("WebKB", datasets.WebKB, name) for name in ("cornell", "texas", "wisconsin")},
    **{name: ("WikipediaNetwork", datasets.WikipediaNetwork, name) for name in ("chameleon", "squirrel")},
    **{
        name: ("HeterophilousGraphs", datasets.HeterophilousGraphDataset, name)
        for name in ("roman-empire", "amazon-ratings", "minesweeper", "tolokers", "questions")
    },
}


def load_dataset(name: str, data_root: StrPath | None = None) -> Dataset:
    """Load from `data_root`, else $ATTNGRAPH_DATA, else ~/.cache/attngraph. PyG downloads what is missing."""
    name = name.lower().replace("_", "-")
    require_choice("dataset", name, ["planted", *_SOURCES])
    if name == "planted":
        return planted_graph()
    root = Path(data_root or os.environ.get("ATTNGRAPH_DATA") or "~/.cache/attngraph").expanduser()
    folder, source, pyg_name = _SOURCES[name]

    def download(self: datasets.Planetoid) -> None:
        try:
            source.download(self)
        except Exception as error:  # urllib, fsspec and aiohttp each raise their own kinds
            missing = [Path(path).name for path in self.raw_paths if not Path(path).exists()]
            raise AttngraphError(
                f"{name} is not in {root} and could not be downloaded: put {', '.join(missing)} "
                f"(from {self.url}) in {self.raw_dir}, or name another folder with --data-root"
            ) from error

    try:
        with redirect_stderr(StringIO()):  # PyG narrates each step
            data = type(source.__name__, (source,), {"download": download})(str(root / folder), pyg_name)[0]
    except AttngraphError:
        raise
    except Exception as error:  # a damaged raw file fails in any way that PyG's parser happens to
        raise AttngraphError(f"cannot load {name} from {root / folder}: {error!r}") from error
    return Dataset(name, data.x.numpy(), data.y.numpy(), data.edge_index.numpy())
