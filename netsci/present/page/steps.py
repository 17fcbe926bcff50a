"""Each layer's step of the routes, from which the page finds those between any two nodes."""

from typing import Any, cast

import numpy as np

from attngraph_store.matrices.matrix import densify

from ...layers.routes import routes
from ...layers.steps import Step, fitted_steps, rollout_steps
from ...measuring.request import Request
from ...runs.naming import span_text
from ...runs.run import Run
from ..figures.native.nodes import numbers_in_sample
from .packing import ZERO, as_text, logarithms_text, plain
from .views import chains_of, results_of
from .weights import LARGEST_WHOLE


def route_choices(run: Run, request: Request) -> list[dict[str, Any]]:
    """Through the fitted aggregate if that is nearest to the truth, and else through each chain's rollout."""
    results, chains = results_of(run), chains_of(run, request)
    if results is not None and results.nearest == "fitted" and not request.layer:
        return [
            {"aggregate": "fitted", "layers": list(range(run.layers)), "flags": ["--aggregate", "fitted"]}
        ]
    flags = [] if request.residual == Request.residual else ["--residual", str(request.residual)]
    return [
        {
            "aggregate": "rollout",
            "layers": list(chain),
            "flags": flags if len(chain) == run.layers else ["--layer", span_text(chain), *flags],
        }
        for chain in chains
        if len(chain) > 1
    ]


def packed_steps(alone: Run, choice: dict[str, Any], residual: float, start: int | None) -> dict[str, Any]:
    """For `scripts/routes.js`. Of a large graph, a page can hold only an example: some routes to `start`."""
    graph = alone.graph(layer=choice["layers"], aggregate=choice["aggregate"], residual=residual)
    run, layers = cast(Run, graph.origin.run), graph.origin.layers
    nodes = numbers_in_sample(graph, alone.input_graph).tolist()
    if graph.size <= LARGEST_WHOLE:
        is_fitted = choice["aggregate"] == "fitted"
        steps = fitted_steps(run, layers) if is_fitted else rollout_steps(run, layers, residual)
        return {"nodes": nodes, "steps": [*map(_packed, steps)]}
    if start not in nodes:
        return {"nodes": nodes}
    query = nodes.index(start)
    others = np.where(np.arange(graph.size) == query, 0, densify(graph.rows([query]))[0])
    key = int(others.argmax()) if others.any() else query
    table = routes(alone, query, key, layer=layers, aggregate=choice["aggregate"], residual=residual)
    paths = [
        {
            "share": plain([route.share])[0],
            "prior": plain([route.share_prior])[0],
            "hops": [
                {"node": node, "layer": layer, "head": head}
                for node, layer, head in zip(route.nodes[1:], route.layers, route.heads, strict=True)
            ],
        }
        for route in table.itertuples()
    ]
    return {"nodes": nodes, "example": {"query": query, "key": key, "paths": paths}}


def _packed(step: Step) -> dict[str, Any]:
    every_node = slice(None)
    return {
        "layer": step.layer,
        "heads": len(step.heads),
        "weights": logarithms_text(step.matrix.rows(every_node)),
        "prior": logarithms_text(step.prior.rows(every_node)),
        "carriers": as_text(ZERO + step.carriers(every_node, every_node)),
    }
