"""Routes along edges with large effects.

An edge's effect is on the score, by all the ways that lead on from it. So effects do not multiply along a
route, and neither do their signs. A route is as strong as its steps in series.
"""

from typing import Any

import numpy as np
import pandas as pd

from ..runs.export.signed import NO_HEAD, Unrolled, signed_edges
from ..runs.run import Run

COLUMNS = ("nodes", "names", "layers", "heads", "effects", "sign", "weight")


def strongest_routes(
    run: Run, layers: tuple[int, ...], query: int, key: int, count: int, names: np.ndarray
) -> pd.DataFrame:
    """The shortest paths if an edge is 1 / |effect| long, and the residual stream costs nothing."""
    import igraph

    edges = pd.concat(
        [signed_edges(run.effect_matrices(layer), layer) for layer in layers], ignore_index=True
    )
    if query != key:  # or a route would come again with each strong loop on its way
        edges = edges[edges["query"] != edges["key"]]
    ends = [(query, len(layers)), (key, 0)]
    unrolled = Unrolled.of(edges, run.in_running_order(layers), ends)
    table = unrolled.edges
    network = igraph.Graph(len(unrolled.nodes), table[["above", "below"]].to_numpy(), directed=True)
    lengths = (1 / table["effect"].abs()).mask(table["head"] == NO_HEAD, 0)
    first, last = (
        int(((unrolled.nodes == node) & (unrolled.depths == depth)).argmax()) for node, depth in ends
    )
    paths = []
    if last in network.subcomponent(first, "out"):
        paths = network.get_k_shortest_paths(first, last, count + 1, weights=lengths.tolist(), output="epath")

    def row(steps: pd.DataFrame) -> dict[str, Any]:
        nodes, effects = (query, *unrolled.nodes[steps["below"]].tolist()), steps["effect"]
        return {
            "nodes": nodes,
            "names": tuple(names[list(nodes)].tolist()),
            **{f"{name}s": tuple(steps[name].tolist()) for name in ("layer", "head", "effect")},
            "sign": "helps" if (effects > 0).all() else "hurts" if (effects < 0).all() else "mixed",
            "weight": 1 / (1 / effects.abs()).sum(),
        }

    routes = (table.iloc[path].query(f"head != {NO_HEAD}") for path in paths)
    return pd.DataFrame([row(steps) for steps in routes if len(steps)][:count], columns=COLUMNS)
