"""`record`, and the recording that it gives."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.hdf5.writer import write_record
from attngraph_store.records.glossary import Glossary
from attngraph_store.records.identity import logged_values, stated
from attngraph_store.support.errors import TooLargeError, UsageError
from attngraph_store.support.text import by_reason

from .libraries.transformers_generate import end_and_pad_tokens
from .recording.adapters import Options
from .recording.choosing.chooser import Choice
from .recording.choosing.room import require_room_for
from .recording.generation import watching_generate
from .recording.own_watcher import OwnWatcher
from .recording.saving.account import balance
from .recording.saving.annotations import Annotations, without_samples
from .recording.saving.arrangement import arrange
from .recording.saving.assembly import assemble
from .recording.saving.chains import in_chains
from .recording.saving.episodes import episodes
from .recording.saving.illustrations import with_edge_data, with_images
from .recording.saving.layers import layers_of
from .recording.saving.layout import Layout
from .recording.watcher import Watcher
from .replaying.recorded_pass import Reading
from .replaying.replay import Replay
from .replaying.rerun import Rerun, module_of
from .replaying.session import Plan
from .sites import offering_layers


@contextmanager
def record(
    model: nn.Module | Rerun,
    *,
    layers: int | str | Iterable[int | str] | None = None,
    heads: Any = None,
    queries: Any = None,
    tokenizer: Any = None,
    adapters: Mapping[Any, Any] | None = None,
    same_nodes: bool | None = None,
) -> Iterator["Recording"]:
    """Record the attention of every forward pass that `model` makes inside the `with` block.

    Args:
        model: Any torch module, or a built-in model from `rebuild`. It is not changed.
        layers: Record only these: numbers, which may count from the end, or the names of modules. The run
            keeps the model's own numbers for its layers and heads.
        heads: Record only these: numbers for every layer, a dict of them by layer, or (layer, head) pairs.
        queries: Record only the rows of these: positions such as `[-1]`, which count within each sample
            without its padding; a slice; a true/false mask, padded or not; a list with one of those for each
            sample; or "answer" for the tokens that the model generated.
        tokenizer: A Hugging Face tokenizer, which turns the model's `input_ids` into node names. By default
            it is the one that came with the model.
        adapters: For modules that cannot be read otherwise. It maps a module, its name or its class to an
            `Adapter`, or to the `weights` function of one.
        same_nodes: Where a layer's queries and keys come from two inputs of one length, whether these are the
            same nodes. Unless it is stated, there is a warning or a refusal.

    Returns:
        A context manager that gives the `Recording`.
    """
    model = module_of(model, "record")
    options, choice = Options(adapters or {}, same_nodes), Choice.of(layers, heads, queries)
    if offering_layers(model):
        watcher: Watcher = OwnWatcher(model, options, choice)
    else:
        choice.heads.require_modules([name for name, _ in model.named_modules()])
        watcher = Watcher(model, options, choice)
    with watching_generate(watcher), watcher.watching():
        yield (recording := Recording(watcher, tokenizer))
    if recording._saved_to is None:  # else a replay may have run within the block since
        watcher.require_right_weights()
    watcher.require_attention()
    _warn(watcher.left_out, watcher.doubts)


class Recording:
    """The attention of a model's forward passes, kept in a temporary file. `record` makes one."""

    def __init__(self, watcher: Watcher, tokenizer: Any) -> None:
        self._watcher, self._tokenizer = watcher, tokenizer
        self._model, self._options, self._spaces = watcher.model, watcher.options, watcher.tracer.spaces
        self._saved_to: Path | None = None
        self._saved_layouts: list[Layout] = []

    def __repr__(self) -> str:
        passes = sum(bool(forward.calls) for forward in self._watcher.passes)
        return f"<Recording of {type(self._model).__name__}: {len(self.layers)} layers, {passes} passes>"

    @property
    def layers(self) -> list[str]:
        """The names of the layers by number, chosen or not. They go chain by chain, cross attention last."""
        groups = episodes(self._watcher.passes)
        return (
            [layer.name for layer in in_chains(self._spaces, layers_of(groups[0].passes))] if groups else []
        )

    @property
    def left_out(self) -> dict[str, str]:
        """The modules that mixed nodes and could not be recorded, each with the reason."""
        return self._watcher.left_out

    def save(
        self,
        path: StrPath,
        *,
        edge_index: Any = None,
        batch: Any = None,
        attention_mask: Any = None,
        node_names: Any = None,
        labels: Any = None,
        node_data: Mapping[str, Any] | None = None,
        sample_data: Mapping[str, Any] | None = None,
        class_names: Any = None,
        motif_name: str | None = None,
        extra_tokens: Any = None,
        direction: str | None = None,
        edge_data: Mapping[str, Any] | None = None,
        images: Any = None,
        name: str | None = None,
        seed: int | None = None,
        epoch: int | None = None,
        meta: Mapping[str, Any] | None = None,
        logged: Mapping[str, Any] | None = None,
        assume: bool = False,
        overwrite: bool = False,
    ) -> Path:
        """Write one run file, with a sample for each graph, sentence or image and the padding removed.

        What would be saved is first set against what ran, and refused if they differ.

        Values for nodes come as one list over all real nodes, or as a list for each sample, padded or not.
        They may leave out tokens that the model added, such as [CLS]. With node types, they may be a dict by
        type.

        Args:
            path: The file to write.
            edge_index: The input graph: one array for every pass, or a list with one a pass. By default it is
                what the model was given, and so are the next two.
            batch: The graph of each node.
            attention_mask: True for the real positions of a padded batch.
            node_names: A name for each node, in place of its token.
            labels: A class for each node, or one for each sample, which is then saved as its `target`.
            node_data: More attributes of the nodes by name, such as `motif`.
            sample_data: Attributes of the samples by name: a value for each, or a list of them for each pass.
            class_names: What reports call numbered classes: a list from class 0, or a dict by number such as
                `model.config.id2label`.
            motif_name: What they call the nodes that `motif` marks.
            extra_tokens: True for each node that is no part of the input, such as a virtual node.
            direction: Which edges lead to a node's neighbors. It is "in" where targets attend to sources, as
                in PyG's layers, and else "out".
            edge_data: Attributes of the edges by name, such as `bond_order`, in the order of `edge_index`: a
                value for each edge, or a list of them for each pass.
            images: A picture for each sample, to draw its attention over. The model's own `pixel_values` line
                up with its patches, whatever was cropped. A list of those or of PIL images will do too.
            name: What the model is called. Runs that state a seed, and agree in `name`, `epoch` and `meta`,
                are the seeds of one model.
            seed: The seed that the model was trained with.
            epoch: The epoch or step that it had reached.
            meta: Its other settings, such as `{"lr": 0.01}`. Each becomes a column of the tables.
            logged: Numbers of the training at this step, such as `{"loss": 0.3}`. Tables have `logged_loss`.
            assume: Save layers whose nodes rest on a guess, which you know to be right. The run says so.
            overwrite: Whether to replace a file that is there.

        Returns:
            The path.
        """
        watcher, identity = self._watcher, stated(name, seed, epoch, meta)
        if logged:
            identity["logged"] = logged_values(logged)
        identity |= Glossary.stated(class_names, motif_name).provenance
        watcher.require_right_weights()
        watcher.require_attention()
        if offering_layers(self._model) and any(
            each is not None for each in (edge_index, batch, attention_mask, direction)
        ):
            raise UsageError("a built-in model states its own graph: give no edges, batch, mask or direction")
        given = Annotations(edge_index, node_names, labels, direction, node_data, sample_data, extra_tokens)
        with watcher.paused():
            found = arrange(
                self._spaces, watcher.passes, attention_mask, batch, end_and_pad_tokens(self._model)
            )
            has = {"has_edges": edge_index is not None, "has_mask": attention_mask is not None}
            account = balance(self._spaces, watcher.passes, found, assume=assume, **has)
            told = replace(
                account,
                left_out=watcher.left_out | account.left_out,
                warnings=watcher.doubts + account.warnings,
            )
            given = given.without(found.omitted, found.given)
            part, spool = watcher.chooser.choice.part_of(found), watcher.keeper.spool
            run = assemble(self._spaces, spool, found, told, self._model, self._tokenizer, given, part)
            run = with_images(
                with_edge_data(run, edge_data), without_samples(images, found.omitted, found.given)
            )
            _warn(account.left_out, account.warnings, stacklevel=3)
            run = replace(run, provenance={**identity, **run.provenance})
            try:
                write_record(run, Path(path), overwrite=overwrite)
            except TooLargeError:
                require_room_for(run, Path(path))  # which says what would fit
                raise
        self._saved_to, self._saved_layouts = Path(path), found.layouts
        return Path(path)

    def replay(
        self,
        *,
        logits: Callable[[Any], Tensor] | None = None,
        embedding: nn.Module | None = None,
        score: Callable[..., Any] | None = None,
    ) -> Replay:
        """The model with its recorded inputs, once it is seen to give the saved attention again.

        Call it after `save`, and pass it to `netsci.verify` or `netsci.explain` with the saved run.

        Args:
            logits: A function from the model's output to its logits, with a row for each node or each sample
                and the classes last. Influence is then that on the top logit. Without it, influence is that
                on the last states: Hugging Face's `last_hidden_state`, or else the output itself.
            embedding: The module by whose output influence is taken. By default it is the model's input
                embeddings, or else the node features that it was given.
            score: A function that gives one number for a pass, or one for each of its samples. It gets the
                output, and if it takes more arguments, the pass's input and its number. The input is the
                first argument of the call, or the keywords if there were only those. `verify` reports the
                mean over all samples. `explain` needs its gradient, and nothing else of the output.

        Returns:
            A `Replay`.
        """
        if offering_layers(self._model):
            raise UsageError("a built-in model needs no replay: verify the run that it was rebuilt from")
        if not self._watcher.chooser.choice.is_all:
            raise UsageError(
                "a replay serves verify and explain, which need all of the model's attention: record it "
                "without `layers=`, `heads=` or `queries=`"
            )
        if self._saved_to is None:
            raise UsageError("save the recording first, as its replay is checked against the file")
        reading = Reading(self._model, self._options, logits, embedding, score)
        layouts = self._saved_layouts
        firsts = accumulate((len(layout.sizes) for layout in layouts), initial=0)
        return Replay(reading, list(map(Plan, layouts, firsts)), self._saved_to)


def _warn(left_out: Mapping[str, str], others: list[str], stacklevel: int = 4) -> None:
    if left_out:
        warnings.warn(f"left out of the recording: {by_reason(left_out)}", stacklevel=stacklevel)
    for text in others:
        warnings.warn(text, stacklevel=stacklevel)
