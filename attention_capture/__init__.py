"""Get attention out of torch: train a graph transformer or record any model, and save what it attended to."""

from attngraph_store.support.errors import AttngraphError, RunFileError, TooLargeError, UsageError

try:
    import torch_geometric  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "this needs torch and PyG, which attngraph's 'capture' extra installs: pip install '.[capture]'",
        name=error.name,
    ) from error

from .builtin.config import Config, grid, paper_grid
from .builtin.datasets.block_models import generated_graphs
from .builtin.datasets.dataset import Dataset
from .builtin.datasets.graph_set import GraphSet
from .builtin.datasets.named import load_dataset
from .builtin.datasets.own import from_pyg
from .builtin.datasets.planted import planted_graph
from .builtin.datasets.python_source import python_functions
from .builtin.rebuilding.rebuilt import RebuiltModel, rebuild
from .builtin.runs import capture
from .builtin.sweeps import Outcome, sweep
from .recorder import Recording, record
from .recording.adapters import Adapter
from .replaying.intervene import intervene

__all__ = [
    "Adapter",
    "AttngraphError",
    "Config",
    "Dataset",
    "GraphSet",
    "Outcome",
    "RebuiltModel",
    "Recording",
    "RunFileError",
    "TooLargeError",
    "UsageError",
    "capture",
    "from_pyg",
    "generated_graphs",
    "grid",
    "intervene",
    "load_dataset",
    "paper_grid",
    "planted_graph",
    "python_functions",
    "rebuild",
    "record",
    "sweep",
]
