"""The sections of the page on one run, and what its figures are drawn from."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from attngraph_store.support.errors import UndefinedError, UsageError, require_index
from attngraph_store.support.resources import format_size

from ...core.sampled import LARGEST_EXACT
from ...findings.run import findings_of_run
from ...formats.numbers import number, percent
from ...formats.page import Page
from ...measuring.metrics import Measured
from ...measuring.request import Request
from ...measuring.table import Line
from ...runs.identity import model_name
from ...runs.naming import noun_of, texts_of
from ...runs.results.pages import verification_pages
from ...runs.run import NO_LAYERS, Run
from ...runs.study import RunHandle
from ..figures.panel import Choices
from ..text.captions import describe_run
from ..text.profile import profile_page
from ..text.report import report_page
from .budget import contents_of, left_out
from .grid import measure_heads, packed_grid, role_sentences
from .packing import parcel, plain
from .section import Section
from .steps import route_choices
from .views import View, described, requested_view, results_of, views_of

PRIOR = "The prior is the attention that the model's mask and bias alone would give."
_WORDS_OF_A_SAMPLE, _FACTS_OF_A_SAMPLE = 8, 4
_FIGURES = (
    Section("Where attention goes", figures=["view", "space", "partners"], follows=True),
    Section("Layers and heads", figures=["heads"], follows=True),
    Section("The matrix", figures=["matrices"], follows=True),
    Section("Through the layers", figures=["alluvial", "routes"], follows=True),
    Section("Hops, spectrum and classes", figures=["profiles"], follows=True),
)


class RunPage:
    """The page on one run, whose report has a row for each chain of layers."""

    def __init__(self, run: Run, measured: Measured, sample: int | None) -> None:
        self._run, self._request = run, measured.request
        self._samples, self._noun = _samples_in_order(run, self._request, sample), noun_of(run.input_graph)
        self._chains = findings_of_run(measured)
        self._roles: list[str] = []
        self._figures: Sequence[Section] = ()

    @property
    def title(self) -> str:
        record, provenance = self._chains[0].line, self._run.provenance
        whole = {"file": None, "nodes": self._run.size} if len(self._chains) > 1 else {"file": None}
        title = describe_run(Line(record | whole, record.row), self._noun)[0]
        if model_name(record):
            return title
        source = self._run.path or provenance.get("imported_from")
        return f"{Path(str(source)).stem if source else 'Attention from arrays'}: {title}"

    def sections(self) -> Iterator[Section]:
        run, several = self._run, len(self._chains) > 1
        if run.warnings:
            yield Section("Warnings from the recording", points=run.warnings)
        names = [f": {chain.line['stack']} layers" if several else "" for chain in self._chains]
        found = [self._found(place, name) for place, name in enumerate(names)]
        yield found[0]
        yield from self._figures
        yield from found[1:]
        with suppress(UndefinedError):
            yield Section("Do the predictions depend on it?", tables=verification_pages(run.verification))
        for place, chain in enumerate(self._chains if run.layers else ()):
            page = report_page([chain.line], self._request.own_columns)
            tables = [Page(page.headings, page.rows, below=page.below)]
            if chain.by_layer.profile is not None:
                tables.append(profile_page(chain.by_layer.profile))
            yield Section(f"Measures{names[place]}", tables=tables, folded=place > 0, explained=True)
        yield Section("Provenance", tables=[Page(["", ""], [*run.facts().items()])])

    def parcels(
        self, handles: Sequence[RunHandle], choices: Choices, size: int, taken: int, executor: Executor | None
    ) -> tuple[dict[str, Any], list[str]]:
        """The data of the whole page, and a parcel for each sample. `taken` of its `size` in bytes is text.

        Afterwards, `sections` has the figures too.
        """
        run, (request, instead) = self._run, self._drawn()
        if not run.layers:
            return {}, []
        if run.input_graph.sample_sizes[self._samples[0]] > LARGEST_EXACT and not request.exact:
            reason = f"They are left out past {LARGEST_EXACT:,} nodes, unless --exact is given."
            self._figures = [Section("Pictures", [reason])]
            return {}, []
        heads, (opening, why) = measure_heads(run, handles, request, executor), self._opening(request)
        self._roles = list(role_sentences(heads))
        data = {
            "noun": self._noun,
            "opening": {"key": opening.key, "why": instead or why},
            "views": [described(view, run, request) for view in views_of(run, request)],
            "grid": packed_grid(heads, run, request) | {"samples": len(self._samples)},
            "routes": route_choices(run, request),
            "file": plain([str(run.path or "RUN.h5")])[0],
            "coupling": choices.coupling,
            "fitted": self._fitted(),
        }
        contents = contents_of(
            run, request, choices, self._samples, opening, size - taken - len(parcel(data))
        )
        self._figures = _FIGURES
        if notes := list(left_out(contents, run, request, len(self._samples), self._noun)):
            text = f"The bound on this page's size is {format_size(size)}, which --max-size raises."
            self._figures = [*_FIGURES, Section("What was left out to fit", [text], notes)]
        names = [self._sample_name(sample) for sample in contents.samples] if run.samples > 1 else []
        return data | {"samples": names, "runSamples": run.samples}, contents.parcels

    def _found(self, place: int, name: str) -> Section:
        chain = self._chains[place]
        points = chain.sentences("collapse", "measure", "luck")
        if not self._run.layers:
            points.append(f"{NO_LAYERS.capitalize()}.")
        if by_layer := chain.sentences("layer"):
            points.append(f"By layer. {' '.join(by_layer)}")
        points += [*([] if place else self._roles), *chain.sentences("knockouts", "influence", "caveat")]
        text = " ".join([*describe_run(chain.line, self._noun)[1:], PRIOR])
        return Section(f"What was found{name}", [text], points, folded=place > 0)

    def _drawn(self) -> tuple[Request, str]:
        """What the pictures show, and why if it is not what was asked: a few rows would pass for hubs."""
        results = results_of(self._run)
        if self._request.aggregate == "fitted" and results is not None and not results.has_fitted_graph:
            why = f"The pictures show this in place of the fitted aggregate: {results.why_unmeasured}."
            return replace(self._request, aggregate="rollout"), why
        if self._request.aggregate != "influence" or results is None or len(results.rows) == self._run.size:
            return self._request, ""
        measured = "each sample's readout" if results.is_of_samples else len(results.rows)
        why = (
            "The pictures show this in place of the true influence. They need the influence on all nodes, "
            f"and verify measured it for {measured}."
        )
        return replace(self._request, aggregate="fitted" if results.has_fitted_graph else "rollout"), why

    def _opening(self, request: Request) -> tuple[View, str]:
        """The view that is chosen at first, and why, if that is not the aggregate."""
        collapse, profile = self._chains[0].by_layer.collapse, self._chains[0].by_layer.profile
        if collapse is None or profile is None or collapse.aggregate != self._request.aggregate:
            return requested_view(request, next(request.parts(self._run)).layers), ""
        diversity = profile.table.set_index("layer").row_diversity.loc[collapse.hidden_layers]
        why = f"The page opens here, because the {collapse.aggregate} of the layers has collapsed."
        return View((int(diversity.fillna(0).idxmax()),)), why

    def _fitted(self) -> dict[str, str] | None:
        """The view that stands in for rows whose influence was not measured, and its error."""
        results, view = results_of(self._run), View(tuple(range(self._run.layers)), aggregate="fitted")
        if results is None or view not in views_of(self._run, self._request):
            return None
        return {"key": view.key, "error": percent(results.scores_by_aggregate["fitted"]["distance"])}

    def _sample_name(self, sample: int) -> str:
        everything = self._run.input_graph
        nodes = everything.sample(sample)
        is_named = self._noun in ("sentence", "sample") and "name" in nodes.node_data
        words = " ".join(texts_of(nodes)[:_WORDS_OF_A_SAMPLE]) if is_named else f"{nodes.size} nodes"
        known = [f"{name} {number(column.item(sample))}" for name, column in everything.sample_data.items()]
        return plain([f"{sample}: {', '.join([words, *known[:_FACTS_OF_A_SAMPLE]])}"[:160]])[0]


def _samples_in_order(run: Run, request: Request, first: int | None) -> list[int]:
    samples = request.samples(run)
    if first is None:
        return samples
    first = require_index("sample", first, run.samples)
    if first not in samples:
        is_matched = first in replace(request, aggregate="product").samples(run)
        lacks = "has no measured influence" if is_matched else f"does not have {request.condition}"
        raise UsageError(f"sample {first} {lacks}: choose one such as {', '.join(map(str, samples[:5]))}")
    return [first, *np.setdiff1d(samples, first).tolist()]
