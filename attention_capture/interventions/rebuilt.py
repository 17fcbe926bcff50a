"""A built-in model, rebuilt from its run file."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from attngraph_store.hdf5.reader import StrPath, read_record
from attngraph_store.records.input_graph import is_labelled
from attngraph_store.records.schema import Record
from attngraph_store.support.errors import AttngraphError, require_index
from attngraph_store.support.progress import track

from ..config import Config
from ..datasets.dataset import Dataset
from ..runs import require_device
from ..seeding import seeded
from ..training.one_graph import Model, build_model, threads_for
from .knockouts import KnockedOut

_ROWS_A_PASS = 32
_TIED_LOGITS = 1e-4


def rebuild(path: StrPath, *, device: str = "cpu") -> "RebuiltModel":
    """The model of a run on one graph, once it is seen to give the saved predictions."""
    record = read_record(path)
    require_device(device)
    if obstacle := _obstacle(record):
        raise AttngraphError(f"{path} cannot be verified: {obstacle}")
    try:
        config, dataset = _inputs(record)
        with seeded(0):
            model = build_model(config, dataset, device).eval().requires_grad_(False)
        for name, weight in model.state_dict().items():
            weight.copy_(torch.as_tensor(record.arrays[f"weights/{name}"][...]).view(weight.shape))
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise AttngraphError(f"the model in {path} cannot be rebuilt from its arrays: {error}") from error
    assert record.source is not None
    rebuilt = RebuiltModel(model, dataset, record.source.digest)
    logits = rebuilt._logits().numpy(force=True)
    near_top = logits >= logits.max(axis=1, keepdims=True) - _TIED_LOGITS
    is_saved = record.graph.node_data["prediction"][:, None] == dataset.named(np.arange(logits.shape[1]))
    if wrong := np.count_nonzero(~(near_top & is_saved).any(axis=1)):
        raise AttngraphError(
            f"the model rebuilt from {path} does not give the saved predictions for {wrong} nodes"
        )
    return rebuilt


def _obstacle(record: Record) -> str | None:
    config = record.provenance.get("config", {})
    if not any(name.startswith("weights/") for name in record.arrays):
        return "it holds no model, as only the runs that capture trains do"
    if "features/shape" not in record.arrays:
        return "it was trained on a set of graphs, and verify takes node classification on one graph"
    if not record.layers:
        return "its model has no attention"
    return "its base GNN is a layer of your own, whose code the file lacks" if "gnn_layer" in config else None


def _inputs(record: Record) -> tuple[Config, Dataset]:
    config, labels = Config(**record.provenance["config"]), record.graph.node_data["label"]
    stored = record.arrays["weights/embed.weight"].shape  # a file cannot ask for more than it holds
    sizes = (record.arrays["features/shape"][...][1], config.width, config.layers)
    if sizes != (*stored, len(record.layers)) or config.k > len(record.arrays):
        raise ValueError("the configuration does not fit the weights")
    if config.encoding[0] != "none" and record.arrays["positional_encoding"].shape[1] != config.encoding[1]:
        raise ValueError("the configuration does not fit the positional encoding")
    parts = [record.arrays[f"features/{part}"][...] for part in ("values", "indices", "indptr", "shape")]
    features = sparse.csr_array(tuple(parts[:3]), tuple(parts[3]))
    features.check_format()
    classes, codes = np.unique(labels[is_labelled(labels)]), np.full(len(labels), -1)
    outputs = record.arrays[
        "weights/classify.2.bias" if config.variant == "sat" else "weights/classify.bias"
    ].shape[0]
    classes = classes if len(classes) == outputs else np.arange(outputs)  # a class may have no node
    codes[is_labelled(labels)] = classes.searchsorted(labels[is_labelled(labels)])
    assert record.graph.edges is not None
    dataset = Dataset("rebuilt", features, codes, record.graph.edges, class_names=classes)
    if "positional_encoding" in record.arrays:
        dataset.known_positions[config.encoding] = record.arrays["positional_encoding"][...]
    return config, dataset


class RebuiltModel:
    """Its predictions under knock-outs, and its gradients, as plain arrays. `netsci.verify` takes one."""

    def __init__(self, model: Model, dataset: Dataset, digest: str) -> None:
        self._model, self._dataset, self.digest = model, dataset, digest

    def __repr__(self) -> str:
        config = self._model.config
        return (
            f"<RebuiltModel {config.variant} {config.layers}L{config.heads}H on {self._dataset.size} nodes>"
        )

    def predict(
        self,
        *,
        masked_keys: np.ndarray | None = None,
        kept_pairs: sparse.csr_array | None = None,
        prior: bool = False,
        silenced: Sequence[tuple[int, int]] = (),
    ) -> np.ndarray:
        """Each node's class. No layer may attend to `masked_keys`, or to any pair outside `kept_pairs`.

        `prior` sets the content logits to zero, and `silenced` lists (layer, head) pairs to turn off.
        """
        logits = self._logits(masked_keys, kept_pairs, prior, silenced)
        return self._dataset.named(logits.argmax(dim=1).numpy(force=True))

    def influence(self, nodes: np.ndarray) -> np.ndarray:
        """Entry (i, j) is the norm of the gradient of `nodes[i]`'s top logit by j's embedded input."""
        model, norms = self._model, np.empty((len(nodes), self._dataset.size), np.float32)
        embedded = model.embed().requires_grad_()
        with (
            model.embed.register_forward_hook(lambda *_: embedded),
            torch.enable_grad(),
            threads_for(self._dataset),
        ):
            for row in track(range(len(nodes)), "measuring influence"):
                if row % _ROWS_A_PASS == 0:
                    scope = model.scope(np.asarray(nodes[row : row + _ROWS_A_PASS]))
                    tops = model(model.opening(), scope).max(dim=1).values
                [gradient] = torch.autograd.grad(tops[row % _ROWS_A_PASS], embedded, retain_graph=True)
                norms[row] = gradient.double().norm(dim=1).numpy(force=True)
        return norms

    @torch.no_grad()
    def _logits(
        self, masked_keys: Any = None, kept_pairs: Any = None, prior: bool = False, silenced: Any = ()
    ) -> Tensor:
        model, size = self._model, self._dataset.size
        for layer, head in silenced:
            require_index("layer", layer, model.config.layers)
            require_index("head", head, model.config.heads)
        kept_keys = None if masked_keys is None else ~np.isin(np.arange(size), masked_keys)
        with ExitStack() as hooks, threads_for(self._dataset):
            for number, layer in enumerate(model.layers):
                heads = [head for own, head in silenced if own == number]
                scope = KnockedOut(model.everyone, kept_keys, kept_pairs, prior, heads)
                attention = getattr(layer, "attention", layer)
                hooks.enter_context(attention.register_forward_pre_hook(partial(_with_scope, scope)))
            return model(model.opening(), model.everyone)


def _with_scope(scope: KnockedOut, _: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return *arguments[:2], scope, *arguments[3:]
