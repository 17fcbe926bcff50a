"""The fitted aggregate's error on models and rows that it has not seen, and what `verify` takes."""

import sys
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import torch
from scipy import sparse

import attention_capture
import netsci
from attngraph_store.matrices.matrix import SparseMatrix
from netsci.verification.agreement import agreement
from netsci.verification.measuring import measure_nodes, probe
from netsci.verification.samples import MeasuredRows, Samples
from netsci.verification.training import train

from .measuring import show
from .sentences import pretrained, sentences

# The method was designed on seeds 0 and 1 of Texas, seed 0 of Wisconsin, Cora and Chameleon, and the first
# two language models with other sentences.
SEEDS = {"cornell": (2, 3), "texas": (2, 3), "wisconsin": (2, 3), "cora": (1,), "chameleon": (1,)}
LANGUAGE_MODELS = (
    "distilbert/distilgpt2",
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "openai-community/gpt2",
)
COLUMNS = ["product", "rollout", "uniform", "fitted", "as stated"]
WITHOUT = ["no forward probes", "no probes", "no message channels", "no attention"]


def graphs(folder):
    rows = []
    for dataset, seeds in SEEDS.items():
        for variant in ("dlb", "dl", "sat"):
            configs = [
                attention_capture.Config(variant=variant, layers=2, heads=2, seed=seed) for seed in seeds
            ]
            paths = [each.path for each in attention_capture.sweep(dataset, configs, folder / "fitted")]
            found = [errors(path, attention_capture.rebuild(path), seen=32, unseen=64) for path in paths]
            rows.append([dataset, variant, *map("{:.3f}".format, pd.DataFrame(found).mean())])
            print(*rows[-1], file=sys.stderr)
    show("Total variation on 64 other rows, with 32 measured", ["graph", "model", *COLUMNS, *WITHOUT], rows)


def language_models(folder):
    cases = [(name, "32 sentences", sentences(32)) for name in LANGUAGE_MODELS]
    cases += [(name, "one text", [" ".join(sentences(6))]) for name in LANGUAGE_MODELS[:2]]
    rows = []
    for name, what, texts in cases:
        model, encode = pretrained(name)
        replay = recorded(model, [encode(texts)], folder / "text.h5").replay()
        found = errors(folder / "text.h5", replay, seen=64, unseen=32)
        size = netsci.load(folder / "text.h5").size
        rows.append([name.split("/")[1], f"{what}, {size} tokens", *map("{:.3f}".format, found.values())])
        print(*rows[-1], file=sys.stderr)
    show("Total variation on 32 other rows, with 64 measured", ["model", "input", *COLUMNS, *WITHOUT], rows)


def duration(folder):
    rows, texts = [], sentences(50)
    for head, options in (
        ("AutoModel", {}),
        ("AutoModelForCausalLM", {"logits": lambda output: output.logits}),
    ):
        model, encode = pretrained("distilbert/distilgpt2", head)
        for size in (1, 50):
            batches = [encode(texts[start : start + size]) for start in range(0, 50, size)]
            recording = recorded(model, batches, folder / "timed.h5")
            forward = _seconds(_forward, model, batches)
            total = _seconds(_verify, folder / "timed.h5", recording, options)
            rows.append([", ".join(options) or "states", size, f"{total:.0f} s", f"{total / forward:.0f}"])
    show("verify, distilgpt2 on 50 sentences, 64 rows", ["outputs", "batch", "time", "forward passes"], rows)


def errors(path, model, seen, unseen):
    """It fits as `verify` does, and scores on further rows. "as stated" is what `verify` would print."""
    run = netsci.load(path)
    samples = Samples(run, model.output_nodes())
    measured, probes = measure_nodes(samples, model, seen + unseen, seed=0), probe(samples, model, seed=0)
    is_seen = np.random.default_rng(0).permutation(seen + unseen) < seen
    known, fresh = (
        MeasuredRows(*(part[rows] for part in vars(measured).values())) for rows in (is_seen, ~is_seen)
    )

    def distances(samples, probes):
        trained = train(samples, known, probes, range(run.layers), seed=0)
        on_fresh = agreement(samples, fresh, replace(trained, folds=np.full(unseen, -1)))
        return on_fresh.set_index("aggregate").distance, trained

    found, trained = distances(samples, probes)
    no_forward_probes = no_message_channels = np.nan
    if probes.received is not None:
        no_forward_probes = distances(samples, replace(probes, received=None))[0].fitted
    if run.graph(sample=0).has_input_graph:
        with mock.patch("netsci.fitting.channels._may_pass_messages", return_value=False):
            no_message_channels = distances(samples, probes)[0].fitted
    return {
        **found[COLUMNS[:4]],
        "as stated": agreement(samples, known, trained).set_index("aggregate").distance.fitted,
        "no forward probes": no_forward_probes,
        "no probes": distances(samples, None)[0].fitted,
        "no message channels": no_message_channels,
        "no attention": distances(Samples(_priors_only(run), model.output_nodes()), probes)[0].fitted,
    }


def recorded(model, batches, path):
    with attention_capture.record(model) as recording:
        _forward(model, batches)
    recording.save(path, overwrite=True)
    return recording


def _priors_only(run):
    """The run with each head replaced by its prior."""
    record = run._record
    if run.samples == 1:
        layers = [replace(x, heads=x.prior.matrices(x.heads, record.graph)) for x in record.layers]
        return netsci.Run(replace(record, layers=layers))
    priors = sparse.block_diag([run.graph(sample=s, layer=0).prior.to_numpy() for s in range(run.samples)])
    head = SparseMatrix.from_scipy(priors)  # these language models have one mask for all layers
    return netsci.Run(replace(record, layers=[replace(layer, heads=[head]) for layer in record.layers]))


@torch.no_grad()
def _forward(model, batches):
    for batch in batches:
        model(**batch)


def _verify(path, recording, options):
    netsci.verify(netsci.load(path), recording.replay(**options), rows=64, overwrite=True)


def _seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start
