"""`verify`: knock parts of the attention out, and set the aggregates against true influence."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.records.reruns import Change, Rerunnable
from attngraph_store.support.errors import UsageError, require_count

from ..run import Run
from ..verified.file import link_run, require_place_for_results, save_results, table
from ..verified.results import TrueInfluence
from ..verified.verification import Verification
from .agreement import agreement
from .deletion import delete
from .knockouts import MOST_HEADS, all_heads, knock_out, leading_heads
from .measuring import measure_nodes, measure_readouts, probe
from .samples import POOLED, Samples
from .training import train


def verify(
    run: Run,
    model: Rerunnable,
    *,
    rows: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    folder: StrPath | None = None,
) -> Verification:
    """Test a run against its model, fit an aggregate to it, and save the results beside the run's file.

    Args:
        run: A run that was loaded from its file.
        model: Its model, from `attention_capture.rebuild` or from the `replay` of its recording.
        rows: How many rows of true influence are measured, over all samples. A row is a node, or a whole
            graph if predictions are about graphs. By default all graphs, all of up to 512 nodes, or else 128.
        seed: Of every random choice: the rows, the probes, the folds and the nodes that are knocked out.
        overwrite: Replace earlier results.
        folder: Keep the results here, if the run's own folder is read-only. The run is linked into it, and
            whatever loads that link finds the results.

    Returns:
        The `Verification`, which `run.verification` gives from then on.
    """
    source = run._record.source
    if not isinstance(model, Rerunnable):
        raise UsageError(
            "verify takes what attention_capture.rebuild or recording.replay gives, "
            f"not a {type(model).__name__}"
        )
    if source is None or source.digest != model.digest:
        raise UsageError("the model was not rebuilt from this run's file, nor replayed from its recording")
    rows = None if rows is None else require_count("rows", rows)
    seed = require_count("seed", seed, least=0)
    if folder is not None:
        source = replace(source, path=link_run(source.path, Path(folder) / source.path.name))
    require_place_for_results(source, overwrite=overwrite)

    model.require_unchanged()
    task, samples = model.task, Samples(run, model.output_nodes())
    heads = all_heads(run.heads)
    ranks_heads = len(heads) > MOST_HEADS and (task.is_replayed or run.samples > 1)
    if ranks_heads or task.of_samples:
        gradients = model.head_gradients(seed)
    if ranks_heads:
        heads = leading_heads(gradients.importance)
    if task.of_samples:  # a probe of a sample's one row would be that row
        measured, probes = measure_readouts(samples, model, gradients.readouts, rows, seed), None
    else:
        measured, probes = measure_nodes(samples, model, rows, seed), probe(samples, model, seed)

    unchanged = model.outcome(Change())
    knockouts = knock_out(samples, model, unchanged, heads, seed)
    if task.of_samples or (run.samples > 1 and task.kind != "states"):
        deletions = delete(samples, model, measured, seed)
    else:
        deletions = table("deletion")
    trained = train(samples, measured, probes, task.layer_order or range(run.layers), seed)

    starts = samples.offsets[measured.samples]
    nodes = starts + np.maximum(measured.queries, 0)
    results = Verification(
        accuracy=unchanged.accuracy,
        score=unchanged.score,
        knockouts=knockouts,
        deletion=deletions,
        influence=agreement(samples, measured, trained),
        channels=table("channels") if trained is None else trained.channels,
        rows=nodes,
        _task=task,
        _chain=tuple(samples.chain),
        _heads=run.heads,
        _truth=TrueInfluence.of(measured.influence, nodes, measured.queries == POOLED, samples.offsets),
        _fit=None if trained is None else trained.fit,
    )
    model.require_unchanged()  # a score of the user's own may have changed it
    save_results(results, source)
    run._verification = results
    return results
