"""`import_attention`: files or tensors, and perhaps a graph's tables, as a run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse, special

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.matrices.joined import edge_pattern
from attngraph_store.matrices.matrix import Matrix, SparseMatrix
from attngraph_store.matrices.samples import by_sample
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record
from attngraph_store.support.errors import AttngraphError, UsageError, require_choice
from attngraph_store.support.progress import log
from attngraph_store.support.resources import require_disk
from attngraph_store.user_tables.choices import TableChoices

from ..identity import checked_identity
from ..run import Run
from .axes import Mending, SquareLayer, split_layers
from .checks import NONE_RETURNED, check_sums, require_logits, require_within_limits
from .masks import MASKS, with_priors
from .padding import real_positions
from .selection import chosen_by, edge_layers, refuse_generation_steps, square_layers
from .sources import Array, arrays_in
from .summary import summarise
from .user_graph import read_nodes, with_tables


def import_attention(
    tensors: Any,
    *,
    edges: StrPath | None = None,
    nodes: StrPath | None = None,
    mask: str | None = None,
    direction: str | None = None,
    keys: Sequence[str] | None = None,
    axes: Sequence[str] | None = None,
    padding: Any = "auto",
    transpose: bool | None = None,
    softmax: bool = False,
    nan_as_zero: bool = False,
    id_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    edge_columns: Sequence[str] | None = None,
    unlabelled: Sequence[str | int] | str | int | None = None,
    decimal: str | None = None,
    name: str | None = None,
    seed: int | None = None,
    epoch: int | None = None,
    meta: Mapping[str, Any] | None = None,
) -> Run:
    """A checked run from attention that another program saved.

    Args:
        tensors: A .npy, .npz, .h5 or .safetensors file, or lists and dicts of arrays, tensors and such paths.
        edges: A table of the input graph's edges, with columns `source` and `target`.
        nodes: A table with a column `id`, and perhaps `label` and others, in the attention's order.
        mask: The pairs that the model allowed, for the prior: "causal", "graph" for neighbors and self,
            "zeros" for those that some head attends to, or "none" for all. By default, the mask that the
            heads' shared zeros show, if they show one.
        direction: Which edges lead to a node's neighbors: "out", "in" or "both". By default "out", and "in"
            for PyG's pairs of edge index and weights.
        keys: The names of the arrays that are the layers, first to last. `*` matches any text. By default,
            the square arrays whose names differ in one number.
        axes: The axes before query and key, from "layer", "batch" and "head". By default, a usual order is
            assumed and announced.
        padding: A batch's attention mask or its file, with 0 for padding. "auto" uses a saved
            `attention_mask`, or else drops the ends that nothing attends to. "none" keeps every position.
        transpose: Whether the queries are the columns. It must be said if they seem to be.
        softmax: The values are logits, so apply a softmax to each row.
        nan_as_zero: Read NaN, as fully masked rows have, as no attention.
        id_column: The column of `nodes` that names them. By default `id`, `node_id`, `node` or `name`.
        label_column: Its column of classes. By default `label`, `class` or `y`.
        split_column: Its column of "train", "val" and "test". By default `split`.
        edge_columns: The columns of `edges` that hold the sources and the targets.
        unlabelled: The labels that mean no label, as for `attention_capture.load_dataset`.
        decimal: The tables' decimal mark, "." or ",". The other may then group thousands.
        name: With the next three, what the run is, as for `from_arrays`.
        seed: The model's seed.
        epoch: Its epoch or step.
        meta: Its other settings.

    Returns:
        The `Run`. Its weights stay where they are until `Run.save` streams them to a file.
    """
    if mask is not None:
        require_choice("mask", mask, MASKS)
    provenance = checked_identity(name, seed, epoch, meta)
    choices = TableChoices.of(
        id_column=id_column,
        label_column=label_column,
        split_column=split_column,
        edge_columns=edge_columns,
        unlabelled=unlabelled,
        decimal=decimal,
    )
    node_table = read_nodes(nodes, edges, choices)
    source = Path(tensors) if isinstance(tensors, str | PathLike) else tensors
    if isinstance(source, list | tuple) and all(isinstance(item, str) for item in source):
        source = [Path(item) for item in source]
    arrays, mending = dict(arrays_in(source)), Mending(transpose, softmax, nan_as_zero)
    if not arrays:
        raise AttngraphError(f"there is no array to import. {NONE_RETURNED}")
    chosen = chosen_by(arrays, [keys] if isinstance(keys, str) else keys) if keys else None
    refuse_generation_steps(chosen or arrays)
    if pairs := edge_layers(arrays, chosen):
        graph, layers = _from_pairs(pairs, None if node_table is None else len(node_table.ids), mending)
    else:
        squares = square_layers(arrays, chosen)
        listed = len(squares) > 1 or next(iter(squares)).rpartition(".")[2].isdigit()
        found = split_layers(squares, axes.split(",") if isinstance(axes, str) else axes, listed=listed)
        if softmax:
            _warn_of_sparse_logits(found)
            require_logits(found[0].head(0, 0, np.arange(found[0].size), Mending(transpose)))
        guess = mask != "graph" and edges is None and not softmax
        graph, layers = _from_squares(found, real_positions(found, arrays, padding, mending, guess), mending)
    graph = with_tables(replace(graph, direction=direction or graph.direction), node_table, edges, choices)
    if mask == "graph" and graph.edges is None:
        raise UsageError('`mask="graph"` needs the graph: pass `edges=`')
    if isinstance(source, Path):
        provenance["imported_from"] = source.name
    record = Record(graph, layers, provenance)
    summaries = summarise(record)
    check_sums(summaries, transpose)
    if pairs and mask is None:  # their edges are the mask
        return Run(record)
    return Run(with_priors(record, summaries, mask))


def _warn_of_sparse_logits(found: Sequence[SquareLayer]) -> None:
    if layers := [layer for layer in found if layer.array.read_sparse is not None]:
        needed = sum(4 * layer.count("batch") * layer.count("head") * layer.size**2 for layer in layers)
        work = "a softmax makes a sparse matrix dense, which"
        require_disk(needed, Path.cwd(), work, "apply it to the stored entries yourself")
        log.warning("the pairs that the sparse matrix leaves out are taken as logits of 0, not as masked")


def _from_squares(
    found: Sequence[SquareLayer], real: Sequence[np.ndarray], mending: Mending
) -> tuple[InputGraph, list[Layer]]:
    offsets = np.cumsum([0, *map(len, real)])

    def heads(layer: SquareLayer) -> list[Matrix]:
        def read(head: int, sample: int) -> Matrix:
            return layer.head(sample, head, real[sample], mending)

        numbers, samples = range(layer.count("head")), range(len(real))
        if len(real) == 1:
            return [read(head, 0) for head in numbers]
        if not read(0, 0).is_sparse:
            return by_sample(offsets, len(numbers), read)
        blocks = ([read(head, sample).block(slice(None)) for sample in samples] for head in numbers)
        return [SparseMatrix.from_scipy(sparse.block_diag(each)) for each in blocks]

    graph = InputGraph(int(offsets[-1]), offsets=offsets if len(real) > 1 else None)
    return graph, [Layer(layer.name, heads(layer)) for layer in found]


def _from_pairs(
    pairs: Mapping[str, tuple[Array, Array]], size: int | None, mending: Mending
) -> tuple[InputGraph, list[Layer]]:
    """In PyG an edge's target is the query. The input graph is the first layer's edges, less self-loops."""
    indexes = [index.read(...).astype(np.int64) for index, _ in pairs.values()]
    highest = max(int(index.max(initial=0)) for index in indexes)
    size = highest + 1 if size is None else size
    if highest >= size or any((index < 0).any() for index in indexes):
        raise AttngraphError(f"edge_index names a node outside 0 to {size - 1}")
    require_within_limits(size, sum(math.prod(array.shape[1:]) for _, array in pairs.values()))
    layers = []
    for index, (name, (_, array)) in zip(indexes, pairs.items(), strict=True):
        queries, keys = index if mending.transpose else index[::-1]
        weights = array.read(...).astype(np.float64).reshape(len(keys), *array.shape[1:2] or (1,))
        if mending.softmax:
            order = np.argsort(queries, kind="stable")
            for group in np.split(order, np.flatnonzero(np.diff(queries[order])) + 1):
                weights[group] = special.softmax(weights[group], axis=0)
        weights = np.where(np.isnan(weights), 0, weights) if mending.nan_as_zero else weights
        counts, columns, values, even = edge_pattern(queries, keys, weights, size)
        indptr = np.append(0, counts.cumsum())
        attention = [SparseMatrix(indptr, columns, values, head) for head in range(len(values))]
        prior = [SparseMatrix(indptr, columns, even, 0)]
        layers.append(Layer(name, attention, Prior("stored", heads=prior)))
    edges = indexes[0][:, indexes[0][0] != indexes[0][1]]
    return InputGraph(size, edges, "out" if mending.transpose else "in"), layers
