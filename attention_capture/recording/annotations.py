"""What the user, or the model's own inputs, say about the recorded nodes: names, labels and edges."""

import sys
import warnings
from collections.abc import Sequence as Items
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor

from attngraph_store.support.errors import UsageError

from .layout import Sequence


def as_array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def for_each_pass(name: str, value: Any, passes: int, axes: int) -> list[Any]:
    """One array of this many axes serves every pass, and a list of them gives each its own."""
    if value is None:
        return [None] * passes
    if isinstance(value, list | tuple) and value and as_array(value[0]).ndim == axes:
        if len(value) != passes:
            raise UsageError(f"{name} lists {len(value)} arrays, and {passes} forward passes were recorded")
        return [as_array(item) for item in value]
    return [as_array(value)] * passes


def for_each_node(name: str, values: Any, sequences: Items[Sequence]) -> list[Any]:
    """From one flat list over all real nodes, or a list for each sample, padded or not."""
    values = values.tolist() if hasattr(values, "tolist") else list(values)
    sizes = [size for sequence in sequences for size in sequence.sizes.tolist()]
    reals = [line for s in sequences if s.real is not None for line in s.real if line.any()]
    if all(np.ndim(item) == 0 for item in values):
        if len(values) == sum(sizes):
            return [item.item() if hasattr(item, "item") else item for item in values]
        values = [values] * len(sizes)
    if len(values) == len(sizes):
        flat: list[Any] = []
        for sample, (row, size) in enumerate(zip(values, sizes, strict=True)):
            row = np.array(row.tolist() if hasattr(row, "tolist") else row, dtype=object)
            padded = len(reals) == len(sizes) and row.shape == reals[sample].shape
            flat += (row[reals[sample]] if padded else row).tolist() if padded or row.shape == (size,) else []
        if len(flat) == sum(sizes):
            return flat
    raise UsageError(
        f"{name} needs a value for each of the {sum(sizes)} nodes, or a list for each of the {len(sizes)} "
        "samples, with or without its padding"
    )


def token_ids(sequence: Sequence) -> np.ndarray | None:
    ids = sequence.inputs.get("input_ids")
    return (
        None
        if ids is None or sequence.real is None or ids.shape != sequence.real.shape
        else ids[sequence.real]
    )


def tokenizer_of(model: Any, highest_id: int) -> Any:
    """The one that came with a Hugging Face model, if it is on this machine."""
    if "transformers" in sys.modules and getattr(model, "name_or_path", None):
        with suppress(OSError, ValueError, TypeError):
            auto = sys.modules["transformers"].AutoTokenizer
            tokenizer = auto.from_pretrained(
                model.name_or_path, local_files_only=True, trust_remote_code=False
            )
            if len(tokenizer) > highest_id:
                return tokenizer
    warnings.warn("nodes are named by token id: for tokens, pass record(model, tokenizer=...)", stacklevel=5)
    return None


def input_edges(sequences: Items[Sequence], given: Items[np.ndarray | None]) -> np.ndarray | None:
    """In the run's numbering. Those that the model was given count only if every pass had some that fit."""
    parts = []
    for sequence, edges in zip(sequences, given, strict=True):
        stated, count = edges is not None, len(sequence.numbers)
        edges = edges if stated else sequence.inputs.get("edge_index")
        if edges is None or not _are_edges(edges, count):
            if stated:
                raise UsageError(f"edge_index must be whole numbers of shape (2, edges), each below {count}")
            return None
        parts.append(sequence.numbers[edges])
    return np.concatenate(parts, axis=1)


def _are_edges(edges: np.ndarray, count: int) -> bool:
    return (
        edges.shape[:-1] == (2,) and edges.dtype.kind in "iu" and bool(((edges >= 0) & (edges < count)).all())
    )
