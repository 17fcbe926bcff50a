"""Train one model and save it as one run file."""

from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from attngraph_store.atomic import refuse_existing
from attngraph_store.errors import UsageError, require_choice
from attngraph_store.reader import StrPath
from attngraph_store.resources import require_disk, require_memory
from attngraph_store.schema import Layer, Record
from attngraph_store.writer import write_record

from .config import Config
from .datasets.dataset import Dataset
from .datasets.named import load_dataset
from .training import Trained, train

ENCODINGS = ("auto", "dense", "factored")
LARGEST_AUTO_DENSE = 200 * 10**6


def capture(
    dataset: Dataset | str,
    config: Config,
    folder: StrPath,
    *,
    encoding: str = "auto",
    device: str = "cpu",
    overwrite: bool = False,
) -> Path:
    """Train `config` on a dataset, or on the one of that name, and return the run file made in `folder`."""
    if isinstance(dataset, str):
        dataset = load_dataset(dataset)
    path = Path(folder) / config.file_name(dataset.name)
    dense = choose_encoding(config, dataset.size, encoding) == "dense"
    require_device(device)
    if not overwrite:
        refuse_existing(path)
    if dense:
        require_disk(dense_bytes(config, dataset.size), path.parent, path.name, "use --encoding factored")
    remedy = (
        "use --variant dl or sl, which hold no hop distances" if config.variant == "dlb" else "lower --width"
    )
    require_memory(_training_bytes(config, dataset.size), f"training {path.stem}", remedy)
    record = _to_record(train(config, dataset, device), config, dataset, device)
    write_record(record, path, overwrite=overwrite, keep_factored=not dense)
    return path


def dense_bytes(config: Config, nodes: int) -> int:
    return 4 * config.layers * config.heads * nodes**2


def choose_encoding(config: Config, nodes: int, encoding: str) -> str:
    require_choice("encoding", encoding, ENCODINGS)
    if config.variant in ("sc", "sl"):
        return "sparse"
    if encoding == "auto":
        return "dense" if dense_bytes(config, nodes) <= LARGEST_AUTO_DENSE else "factored"
    return encoding


def require_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"device {device!r} cannot be used: {str(error).splitlines()[0]}") from error


def _training_bytes(config: Config, nodes: int) -> int:
    # Hop distances take a byte a pair, for all nodes and again for the training and validation rows.
    hops = 3 * nodes**2 if config.variant == "dlb" else 0
    return hops + 4 * nodes * config.width * (20 + 20 * config.layers)


def _to_record(trained: Trained, config: Config, dataset: Dataset, device: str) -> Record:
    features = dataset.features
    arrays = {
        "features/shape": np.array(features.shape),
        "features/indptr": features.indptr,
        "features/indices": features.indices,
        "features/values": features.data,
        **({"positional_encoding": dataset.positional_encoding} if config.variant == "dl" else {}),
        **{f"curve/{name}": values for name, values in trained.curve.items()},
        **{f"weights/{name}": values for name, values in trained.weights.items()},
    }
    provenance = {
        "dataset": dataset.name,
        "data_digest": dataset.digest,
        "config": asdict(config),
        "epoch": config.epochs,
        "scores": trained.scores,
        "device": device,
        "versions": {
            name: version(name) for name in ("attngraph", "torch", "torch-geometric", "numpy", "scipy")
        },
    }
    node_data = {
        "label": dataset.labels,
        "split": dataset.split(config.seed),
        "prediction": trained.predictions,
    }
    layers = [Layer(f"layers.{i}", heads, prior) for i, (heads, prior) in enumerate(trained.attention)]
    return Record(replace(trained.graph, node_data=node_data), layers, provenance, arrays)
