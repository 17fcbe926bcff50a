"""Get attention out of torch: train a graph transformer or record any model, and save what it attended to."""

from attngraph_store.support.errors import AttngraphError, RunFileError, TooLargeError, UsageError

try:
    import torch_geometric  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "this needs torch and PyG, which attngraph's 'capture' extra installs: pip install '.[capture]'",
        name=error.name,
    ) from error

from .config import Config, grid, paper_grid
from .datasets.block_models import generated_graphs
from .datasets.dataset import Dataset
from .datasets.graph_set import GraphSet
from .datasets.named import load_dataset
from .datasets.own import from_pyg
from .datasets.planted import planted_graph
from .datasets.python_source import python_functions
from .interventions.intervene import intervene
from .interventions.rebuilt import RebuiltModel, rebuild
from .recording.adapters import Adapter
from .recording.recorder import Recording, record
from .runs import capture
from .sweeps import Outcome, sweep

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
