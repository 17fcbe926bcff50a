"""A built-in model of one graph, with its input, from the arrays of its run file."""

import numpy as np
import torch
from scipy import sparse

from attngraph_store.records.input_graph import is_labelled
from attngraph_store.records.reruns import Change
from attngraph_store.records.schema import Record
from attngraph_store.support.errors import UsageError
from attngraph_store.support.progress import track

from ...replaying.batch import Outputs, Taps
from ...replaying.engine import intervening
from ...replaying.gradients import row_lengths
from ...replaying.knockouts import knocked_out
from ..config import Config
from ..datasets.dataset import Dataset
from ..training.one_graph import build_model, threads_for

_ROWS_A_PASS = 32


class SavedGraph:
    """The whole graph as one batch. The model's weights are still random."""

    def __init__(self, record: Record, config: Config, device: str) -> None:
        self.dataset = _dataset(record, config)
        self.model = build_model(config, self.dataset, device)
        self.nodes, self.samples = slice(0, self.dataset.size), slice(0, 1)

    def run(self, change: Change, taps: Taps) -> Outputs:
        if change.removed is not None:
            raise UsageError("nodes can be removed from a set of graphs, and this run has one graph")
        model = self.model

        with (
            model.embed.register_forward_hook(lambda _, __, embedded: taps.on_all_nodes(embedded)),
            intervening(model, knocked_out(change, taps)),
            threads_for(self.dataset),
        ):
            return Outputs(model(model.opening(), model.everyone))

    def influence(self, nodes: np.ndarray) -> np.ndarray:
        """The last layer runs for a few queries only, which saves most of a backward pass."""
        model, norms = self.model, np.empty((len(nodes), self.dataset.size), np.float32)
        embedded = model.embed().requires_grad_()
        with (
            model.embed.register_forward_hook(lambda *_: embedded),
            torch.enable_grad(),
            threads_for(self.dataset),
        ):
            for row in track(range(len(nodes)), "measuring influence"):
                if row % _ROWS_A_PASS == 0:
                    scope = model.scope(nodes[row : row + _ROWS_A_PASS])
                    tops = model(model.opening(), scope).max(dim=1).values
                [gradient] = torch.autograd.grad(tops[row % _ROWS_A_PASS], embedded, retain_graph=True)
                norms[row] = row_lengths(gradient)
        return norms


def _dataset(record: Record, config: Config) -> Dataset:
    labels = record.graph.node_data["label"]
    stored = record.arrays["weights/embed.weight"].shape  # a file cannot ask for more than it holds
    if (record.arrays["features/shape"][...][1], config.width) != stored:
        raise ValueError("the configuration does not fit the weights")
    parts = [record.arrays[f"features/{part}"][...] for part in ("values", "indices", "indptr", "shape")]
    features = sparse.csr_array(tuple(parts[:3]), tuple(parts[3]))
    features.check_format()
    classes, codes = np.unique(labels[is_labelled(labels)]), np.full(len(labels), -1)
    last = "classify" if "weights/classify.bias" in record.arrays else "classify.2"
    [outputs] = record.arrays[f"weights/{last}.bias"].shape
    if len(classes) != outputs:  # a class may have no node
        classes = np.arange(outputs)
    codes[is_labelled(labels)] = classes.searchsorted(labels[is_labelled(labels)])
    assert record.graph.edges is not None
    known = {name: column for name, column in record.graph.node_data.items() if name != "prediction"}
    dataset = Dataset("rebuilt", features, codes, record.graph.edges, class_names=classes, node_data=known)
    if "positional_encoding" in record.arrays:
        dataset.known_positions[config.encoding] = record.arrays["positional_encoding"][...]
    return dataset
