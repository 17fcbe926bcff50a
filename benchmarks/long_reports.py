"""Reports by head on long texts: against a plain NumPy loop, on a Dask cluster, and for a 7B model."""

import json
import os
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import netsci
from attngraph_store.hdf5.writer import write_record
from attngraph_store.matrices.factored import FactoredMatrix
from attngraph_store.matrices.rule import Rule
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record
from attngraph_store.support.resources import cores, format_size

from .measuring import attngraph, measure, show

FAMILIES = "centrality,self_loops,patterns"
GPT2, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"
LAYERS, HEADS, WIDTH = 32, 32, 128  # of a 7B model


def against_a_loop(folder):
    rows = []
    texts = (GPT2, 6, 1024, 3), (SMOL, 1, 8192, 1)
    for (model, layers, tokens, repeats), count in product(texts, sorted({1, cores()})):
        path, step = _recorded(folder, model, layers, 1, tokens), partial(_step, on_cores=count)
        turns = [(step("plain_loop", path), step("report", path, FAMILIES)) for _ in range(repeats)]
        (plain, plain_peak), (ours, peak) = (_median(side) for side in zip(*turns, strict=True))
        differences = [
            np.abs(np.subtract(ours[name], plain[name])).max() for name in plain if name != "seconds"
        ]
        rows.append(
            [
                f"{model.partition('/')[2]}, {len(plain['gini'])} heads, {tokens} tokens",
                count,
                f"{plain['seconds']:.2f} s, {format_size(plain_peak)}",
                f"{ours['seconds']:.2f} s, {format_size(peak)}",
                f"{ours['seconds'] / plain['seconds']:.2f}",
                f"{max(differences):.0e}",
            ]
        )
    headings = ["Text", "cores", "plain loop", "attngraph", "ratio", "largest difference"]
    show(f"By head, {FAMILIES}, start-up apart", headings, rows)


def large_model(folder):
    """The heads of a report cost the same each, so a few of the right width give the time of all."""
    rows = []
    for tokens, heads, only in (4096, 32, FAMILIES), (4096, 4, ""), (32768, 1, FAMILIES), (32768, 1, ""):
        path = folder / f"wide-{tokens}-{heads}.h5"
        write_record(_random_layer(tokens, heads), path, overwrite=True)
        found, peak = _step("report", path, only, on_cores=1)
        minutes = found["seconds"] / heads * LAYERS * HEADS / 60
        measured = f"{heads} in {found['seconds']:.1f} s, {format_size(peak)}"
        rows.append([tokens, only or "the default", measured, f"{minutes:.0f} minutes"])
    headings = ["Tokens", "Families", "Heads measured", f"Computed for {LAYERS * HEADS} heads"]
    show(f"By head, on one core, on random heads of width {WIDTH}", headings, rows)


def on_a_cluster(folder):
    import dask
    from distributed import LocalCluster

    # Without the nanny's setting for malloc, as docs/how-to/train.md advises.
    dask.config.set({"distributed.nanny.pre-spawn-environ": {"OPENBLAS_NUM_THREADS": 1}})
    path = _recorded(folder, SMOL, 1, 6, 4096)
    report = ["report", path, "--by", "head", "--only", FAMILIES, "--format", "json"]
    alone = attngraph(*report, "--jobs", 1)
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_port=0, dashboard_address="127.0.0.1:0"
    ) as cluster:
        shared = attngraph(*report, "--scheduler", cluster.scheduler_address)
    pairs = zip(json.loads(alone.output), json.loads(shared.output), strict=True)
    pairs = [(one[name], other[name]) for one, other in pairs for name in one]
    largest = max(abs(one - other) for one, other in pairs if isinstance(one, float))
    others = sum(one != other for one, other in pairs if not isinstance(one, float))
    headings = ["one process", "two Dask workers", "largest difference", "other cells that differ"]
    cells = [f"{alone.seconds:.1f} s", f"{shared.seconds:.1f} s", f"{largest:.0e}", others]
    show("By head, on 6 texts of 4096 tokens and 9 heads", headings, [cells])


def run(folder):
    against_a_loop(folder)
    large_model(folder)
    on_a_cluster(folder)


# Each of the next three runs in a process of its own, so that its peak memory is its own.


def record_texts(path, name, layers, texts, tokens):
    import torch
    import transformers

    from attention_capture import record

    transformers.logging.set_verbosity_error()  # about the weights of the layers that are cut off
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, num_hidden_layers=int(layers), dtype=torch.float32)
    ids = tokenizer(" ".join(" ".join(topics.values()).split()), verbose=False).input_ids
    with torch.no_grad(), record(model.eval(), tokenizer=tokenizer) as recording:
        for text in torch.tensor(ids[: int(texts) * int(tokens)]).view(int(texts), 1, int(tokens)):
            model(input_ids=text)
    recording.save(path)


def report(path, only):
    netsci.metrics(netsci.Run(_random_layer(300, 2)), by="head")  # imports what a report needs
    start = time.perf_counter()
    table = netsci.metrics(path, by="head", only=only or None)
    return {"seconds": time.perf_counter() - start} | table.select_dtypes(float).to_dict("list")


def plain_loop(path):
    """In float32, on factors that are in memory already. It measures less than the report, and no prior."""
    heads = [head for layer in netsci.load(path).stored_layers for head in layer.heads]
    factors = [(head.queries * np.float32(head.rule.scale), head.keys) for head in heads]
    start, size = time.perf_counter(), heads[0].size
    found = {"self_loop_mass": [], "gini": [], "row_entropy": [], "top_pagerank": []}
    mask = np.triu(np.full((size, size), -1e9, np.float32), 1)
    logits, weights = np.empty((2, size, size), np.float32)
    for queries, keys in factors:
        np.matmul(queries, keys.T, out=logits)
        logits += mask
        logits -= logits.max(axis=1, keepdims=True)
        sums = np.exp(logits, out=weights).sum(axis=1)
        weights /= sums[:, None]
        strength = np.sort(weights.sum(axis=0))
        ranks, change = np.full(size, 1 / size, np.float32), 1
        while change > 1e-6:
            last, ranks = ranks, 0.85 * (ranks @ weights) + np.float32(0.15 / size)
            change = np.abs(ranks - last).sum()
        found["self_loop_mass"].append(float(weights.diagonal().mean()))
        found["gini"].append(float(strength @ np.arange(1 - size, size, 2)) / size**2)
        found["row_entropy"].append(float((np.log(sums) - np.vecdot(weights, logits)).mean()))
        found["top_pagerank"].append(float(ranks.max()))
    return {"seconds": time.perf_counter() - start} | found


def _step(name, *arguments, on_cores=None):
    def confine():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:on_cores])

    cost = measure("benchmarks.long_reports", name, *arguments, preexec_fn=on_cores and confine)
    return json.loads(cost.output), cost.peak_bytes


def _median(steps):
    return sorted(steps, key=lambda step: step[0]["seconds"])[len(steps) // 2]


def _recorded(folder, model, layers, texts, tokens):
    path = folder / f"{Path(model).name}-{layers}-{texts}-{tokens}.h5"
    if not path.exists():
        _step("record_texts", path, model, layers, texts, tokens)
    return path


def _random_layer(tokens, heads):
    rng = np.random.default_rng(0)
    queries, keys = rng.standard_normal((2, heads, tokens, WIDTH), np.float32).astype(np.float16)
    rule = Rule(scale=2 / WIDTH**0.5, is_causal=True)
    layer = Layer(
        "layers.0", [FactoredMatrix(queries, keys, h, rule=rule) for h in range(heads)], Prior("causal")
    )
    nodes = InputGraph(tokens, node_data={"token_id": rng.integers(1000, size=tokens)})
    return Record(nodes, [layer])


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
