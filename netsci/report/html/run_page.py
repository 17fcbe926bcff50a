"""The sections of the page on one run."""

from collections.abc import Iterator
from contextlib import suppress

import pandas as pd

from attngraph_store.hdf5.description import facts
from attngraph_store.support.errors import UndefinedError, require_index

from ...catalog import AGGREGATES
from ...core.sampled import LARGEST_EXACT
from ...formats.page import Page
from ...formats.tables import records_of
from ...run import NO_LAYERS, Run
from ...tables.request import Request
from ...verified.pages import verification_pages
from ..captions import describe_run
from ..pages import report_page
from .findings import findings
from .heads import heads
from .matrices import matrices
from .network import network
from .orders import Orders
from .profiles import profiles
from .samples import samples
from .section import Section

PRIOR = "The prior is the attention that the model's mask and bias alone would give."


def run_sections(run: Run, table: pd.DataFrame, request: Request, sample: int | None) -> Iterator[Section]:
    """`table` has a row for each chain of layers."""
    if run._record.warnings:
        yield Section("Warnings from the recording", points=run._record.warnings)
    records = records_of(table)
    chains = [f": {record['stack']} layers" if len(records) > 1 else "" for record in records]
    for record, chain in zip(records, chains, strict=True):
        points = list(findings(record)) if run.layers else [f"{NO_LAYERS.capitalize()}."]
        yield Section(f"What was found{chain}", [" ".join([*describe_run(record)[1:], PRIOR])], points)
    if run.layers:
        yield from _pictures(run, request, request.samples(run)[0] if sample is None else sample)
    with suppress(UndefinedError):
        yield Section("Do the predictions depend on it?", tables=verification_pages(run.verification))
    for number, chain in enumerate(chains if run.layers else ()):
        page = report_page(table.iloc[[number]], request.own_columns)
        yield Section(f"Measures{chain}", tables=[Page(page.headings, page.rows, below=page.below)])
    yield Section("Provenance", tables=[Page(["", ""], [*facts(run._record).items()])])


def _pictures(run: Run, request: Request, sample: int) -> Iterator[Section]:
    sample = require_index("sample", sample, run.samples)
    alone, is_attention = run._sample(sample), AGGREGATES[request.aggregate].is_attention
    if alone.size > LARGEST_EXACT and not request.exact:
        yield Section(
            "Pictures", [f"They are left out past {LARGEST_EXACT:,} nodes, unless --exact is given."]
        )
        return
    if not is_attention and (rows := len(run.verification.rows)) < run.size:
        measured = "each graph's readout" if run.verification.is_of_samples else rows
        yield Section(
            "Pictures", [f"They need the influence on all nodes, and verify measured it for {measured}."]
        )
        return
    part, *other_chains = request.parts(run)
    if is_attention and (shaded := samples(run, request, sample, part.layers)):
        yield shaded
    narrowed = []
    if run.samples > 1:
        narrowed.append(f"sample {sample} (--sample chooses another)")
    if other_chains:
        narrowed.append(f"the {part.labels['stack']} layers (--layer chooses others)")
    if narrowed:
        yield Section("One graph in detail", [f"The pictures below are of {' and '.join(narrowed)}."])
    graph = request.graph(alone, part)
    orders = Orders(graph)
    yield matrices(graph, orders)
    yield network(graph, request.references(graph))
    yield heads(alone, request, orders, run._sequence_of(part.layers))
    yield profiles(graph)
