"""All that the page knows of one sample."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ...core.graph import Graph
from ...core.shortcuts import nodes_of, with_known_prior
from ...measures.communities import communities
from ...measures.labels import class_codes
from ...measures.motifs import readout_token
from ...measuring.request import Request
from ...runs.export.raster import Raster
from ...runs.graph import AttentionGraph
from ...runs.naming import short, texts_of
from ...runs.run import Run
from ..figures.alluvial import Course
from ..figures.native.nodes import has_outputs, is_extra, measured_rows, numbers_in_sample, true_influence
from ..figures.native.shading import summarise
from ..figures.panel import Choices
from .packing import LEVELS, ZERO, as_text, plain
from .profiles import profiles
from .spaces import spaces_of
from .views import View, chains_of, results_of
from .weights import LARGEST_WHOLE, packed


class Scene:
    """All that the page draws of one sample.

    `data` is for `scripts/scene.js`. Nodes count within the sample, but in a matrix within its view.
    """

    def __init__(self, run: Run, sample: int, request: Request, choices: Choices, opening: View) -> None:
        self._run, self._sample, self._request, self._coupling = run, sample, request, choices.coupling
        self.alone = run.only_sample(sample)
        self._nodes = nodes = self.alone.input_graph
        self._last_prior: tuple[Any, Graph] | None = None
        self._packed_priors: dict[Any, dict[str, Any]] = {}
        graph = opening.graph(self.alone, request)
        marks = {"extra": is_extra(nodes), "motif": nodes.node_data.get(request.options["motif"], 0) == 1}
        groups = self._groups(opening, graph)
        self.data: dict[str, Any] = {
            "sample": sample,
            "names": texts_of(nodes),
            "spaces": spaces_of(run, sample, graph, groups, choices),
            "courses": [_packed_course(*each) for each in self._courses.items()],
            "influence": self._influence(),
            **{name: np.flatnonzero(mark).tolist() for name, mark in marks.items()},
        }
        self.data["start"] = self._start(graph)
        self._opening: tuple[View, AttentionGraph] | None = opening, graph

    def view(self, view: View, *, with_profiles: bool) -> dict[str, Any]:
        """The entries that are dictionaries may be the same in several views, and are packed once."""
        opening, self._opening = self._opening, None
        graph = opening[1] if opening and opening[0] == view else view.graph(self.alone, self._request)
        graph, prior_key = self._sharing_prior(view, graph)
        numbers, groups = numbers_in_sample(graph, self._nodes), self._groups(view, graph)
        orders = {"node order": np.zeros(graph.size, int)}
        found: dict[str, Any] = {"references": numbers[self._request.references(graph)].tolist()}
        if graph.size < self._nodes.size:
            found["nodes"] = {"numbers": numbers.tolist()}
        with suppress(UndefinedError):
            classes, codes = class_codes(graph)
            orders["label"] = codes % (len(classes) + 1)
            found["labels"] = {"names": [*map(short, classes), "none"], "groups": orders["label"].tolist()}
        if groups is not None:
            orders["community"] = groups
            found["communities"] = {"groups": groups.tolist()}
        rasters = {}
        if graph.size > LARGEST_WHOLE:
            rasters = {name: Raster(np.argsort(codes, kind="stable")) for name, codes in orders.items()}
            found["cellWidth"] = rasters["node order"].width
        if prior_key not in self._packed_priors or prior_key is None:
            self._packed_priors = {prior_key: packed(graph.prior, rasters, with_partners=False)}
        found |= {"weights": packed(graph, rasters), "prior": self._packed_priors[prior_key]}
        if graph.has_input_graph:
            found["adjacency"] = _adjacency(graph, rasters)
        if with_profiles:
            found |= {"profiles": profiles(graph), "priorProfiles": profiles(graph.prior)}
        return found | {"isCross": graph.origin.is_cross}

    def _sharing_prior(self, view: View, graph: AttentionGraph) -> tuple[AttentionGraph, Any]:
        """The heads of a layer mostly have one prior, which is then computed once. Its key is None if not."""
        layer = self.alone.stored_layers[view.layers[0]]
        if (
            view.aggregate
            or layer.prior.kind in ("own", "stored")
            or self._request.options["without_references"]
        ):
            return graph, None
        if self._last_prior is not None and self._last_prior[0] == view.layers:
            graph = with_known_prior(graph, self._last_prior[1])
        self._last_prior = view.layers, graph.prior
        return graph, view.layers

    @cached_property
    def _courses(self) -> dict[tuple[int, ...], tuple[np.ndarray, Course, Course]]:
        """For each chain: its nodes, and the communities through its layers and through their priors."""
        courses = {}
        for chain in chains_of(self._run, self._request):
            with suppress(UndefinedError):
                layers = self.alone.layer_graphs(chain, None, self._request.combine_heads)
                own = Course.of(layers, self._coupling)
                prior = Course.of([layer.prior for layer in layers], self._coupling)
                courses[chain] = numbers_in_sample(layers[0], self._nodes), own, prior
        return courses

    def _groups(self, view: View, graph: Graph) -> np.ndarray | None:
        """An aggregate has its own communities. A head has those of its layer."""
        if view.aggregate is not None or self._request.options["without_references"]:
            with suppress(UndefinedError):
                return communities(graph).membership
            return None
        for chain, (_, course, _) in self._courses.items():
            if view.layers[0] in chain:
                return course.groups[chain.index(view.layers[0])]
        return None

    def _influence(self) -> dict[str, Any] | None:
        results = results_of(self._run)
        if results is None:
            return None
        rows, truth = measured_rows(self._run, self._sample), true_influence(self._run, self._sample)
        raster = Raster(np.arange(truth.size))
        return {
            "rows": rows.tolist(),
            "isOfPrediction": results.is_of_samples,
            "hasOutput": has_outputs(self._run, self._nodes).astype(int).tolist(),
            "weights": packed(truth, {"node order": raster}),
            "cellWidth": raster.width,
        }

    def _start(self, graph: Graph) -> int | None:
        """The node that is chosen at first. None stands for all."""
        numbers, spaces = numbers_in_sample(graph, self._nodes), self.data["spaces"]
        if "image" in spaces or "molecule" in spaces:
            readout = readout_token(graph)
            return None if readout is None else int(numbers[readout])
        queries = np.flatnonzero(graph.margins.row_sums)
        if "network" in spaces or not len(queries):
            return int(numbers[graph.margins.received.argmax()])
        # In a text, the query of the heaviest weight from one word to another that is no sink.
        if graph.origin.is_causal:  # the first queries have few keys, so their weights are heavy anyway
            queries = queries[len(queries) // 2 :]
        pairs = summarise("", graph, queries, np.arange(graph.size), 4 * graph.size).pairs
        is_word = np.array([text.isalnum() for text in texts_of(nodes_of(graph))])
        is_word[graph.margins.received.argmax()] = False
        telling = pairs[(pairs[:, 0] != pairs[:, 1]) & is_word[pairs].all(axis=1)]
        return int(numbers[telling[-1, 0] if len(telling) else queries[-1]])


def _packed_course(chain: tuple[int, ...], found: tuple[np.ndarray, Course, Course]) -> dict[str, Any]:
    nodes, *courses = found
    packed_courses = {
        name: {"groups": course.groups.tolist(), "modularity": plain(np.round(course.modularity, 2))}
        for name, course in zip(("attention", "prior"), courses, strict=True)
    }
    return {"layers": chain, "nodes": nodes.tolist()} | packed_courses


def _adjacency(graph: Graph, rasters: dict[str, Raster]) -> dict[str, Any]:
    edges = graph.adjacency()
    if not rasters:
        return {"levels": as_text(ZERO + LEVELS * edges.toarray())}
    shades = {name: raster.shade(raster.count(edges)) for name, raster in rasters.items()}
    return {"pictures": {name: as_text(ZERO + np.rint(LEVELS * shade)) for name, shade in shades.items()}}
