"""`record`, and the recording that it gives."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.hdf5.writer import write_record
from attngraph_store.support.errors import AttngraphError, UsageError

from .assembly import assemble
from .watcher import Watcher


@contextmanager
def record(model: nn.Module, *, tokenizer: Any = None) -> Iterator["Recording"]:
    """Record the attention of every forward pass that `model` makes inside the `with` block.

    A Hugging Face `tokenizer` turns the model's `input_ids` into node names. By default it is the one that
    came with the model.
    """
    if not isinstance(model, nn.Module):
        raise UsageError(f"record takes a torch module, not a {type(model).__name__}")
    watcher = Watcher(model)
    with watcher.watching():
        yield Recording(watcher, model, tokenizer)
    _require_attention(watcher)
    if watcher.saw_training:
        warnings.warn(
            "the model was recorded in train mode, where dropout makes attention random: call model.eval()",
            stacklevel=3,
        )
    if watcher.two_inputs:
        warnings.warn(
            f"{', '.join(sorted(watcher.two_inputs))}: queries and keys come from different inputs, and are "
            "taken to be the same nodes. If that is cross attention, its diagonal and products mean nothing",
            stacklevel=3,
        )
    _warn_of(watcher.left_out)


class Recording:
    """The attention of a model's forward passes, kept in a temporary file. `record` makes one."""

    def __init__(self, watcher: Watcher, model: nn.Module, tokenizer: Any) -> None:
        self._watcher, self._model, self._tokenizer = watcher, model, tokenizer

    def __repr__(self) -> str:
        passes = len(self._watcher.passes)
        return f"<Recording of {type(self._model).__name__}: {len(self.layers)} layers, {passes} passes>"

    @property
    def layers(self) -> list[str]:
        """The names of the recorded modules, chain after chain."""
        passes = self._watcher.passes
        return [layer.name for chain in passes[0].stacks().values() for layer in chain] if passes else []

    @property
    def left_out(self) -> dict[str, str]:
        """The attention modules that could not be recorded, each with the reason."""
        return dict(self._watcher.left_out)

    def save(
        self,
        path: StrPath,
        *,
        edge_index: Any = None,
        batch: Any = None,
        attention_mask: Any = None,
        node_names: Any = None,
        labels: Any = None,
        direction: str | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Write one run file, with a sample for each graph or sentence and the padding removed.

        `edge_index`, `batch` and `attention_mask` default to what the model was given. Each is one array for
        every pass, or a list with one a pass. `node_names` and `labels` list all real nodes, or hold a list
        for each sample. `direction` is "in" for PyG's layers, where targets attend to sources, else "out".
        """
        _require_attention(self._watcher)
        given = {"edge_index": edge_index, "batch": batch, "attention_mask": attention_mask}
        given |= {"node_names": node_names, "labels": labels, "direction": direction}
        known = self._watcher.left_out
        run = assemble(self._watcher.passes, self._model, self._tokenizer, known, given)
        _warn_of({name: why for name, why in run.provenance["left_out"].items() if name not in known})
        write_record(run, Path(path), overwrite=overwrite)
        return Path(path)


def _require_attention(watcher: Watcher) -> None:
    if watcher.passes:
        return
    if watcher.left_out:
        cause = _by_reason(watcher.left_out)
    elif watcher.saw_a_module:
        cause = (
            "the model ran, but without GATConv, GATv2Conv, TransformerConv, MultiheadAttention, "
            "scaled_dot_product_attention or a softmax of a matrix product"
        )
    else:
        cause = "the model was not called inside the with block"
    raise AttngraphError(f"no attention was recorded: {cause}")


def _warn_of(left_out: Mapping[str, str]) -> None:
    if left_out:
        warnings.warn(f"left out of the recording: {_by_reason(left_out)}", stacklevel=4)


def _by_reason(left_out: Mapping[str, str]) -> str:
    return "; ".join(
        f"{', '.join(name for name in left_out if left_out[name] == reason)} ({reason})"
        for reason in dict.fromkeys(left_out.values())
    )
