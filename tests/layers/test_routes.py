import json
import shutil
from itertools import pairwise, product

import numpy as np
import pytest
from scipy import sparse

import attention_capture
import examples
import netsci


def every_path(steps, query, key):
    """By brute force: each path's weight."""
    paths = [(query, *middle, key) for middle in product(range(len(steps[0])), repeat=len(steps) - 1)]
    return {
        p: np.prod([step[pair] for step, pair in zip(steps[::-1], pairwise(p), strict=True)]) for p in paths
    }


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("shape", examples.SHAPES)
@pytest.mark.parametrize("depth", [1, 4])
def test_routes_are_the_heaviest_of_all_paths(shape, form, depth):
    layers = [examples.attention(shape, 5, seed) for seed in range(depth)]
    run = netsci.from_arrays(map(form, layers), mask="none", memory=3000)
    steps = [0.4 * np.eye(5) + 0.6 * examples.normalised(layer) for layer in layers]
    for query, key in [(4, 1), (3, 3), (0, 4)]:
        weights = every_path(steps, query, key)
        priors = every_path([0.4 * np.eye(5) + 0.6 / 5] * depth, query, key)
        table = netsci.routes(run, query, key, 9, residual=0.4)
        heaviest = [weight for weight in sorted(weights.values(), reverse=True)[:9] if weight]
        assert table["weight"].tolist() == pytest.approx(heaviest)
        assert table["nodes"].is_unique
        for route in table.itertuples():
            assert route.share == pytest.approx(weights[route.nodes] / sum(weights.values()))
            assert route.share_prior == pytest.approx(priors[route.nodes] / sum(priors.values()))


def relay():
    """Head 1 of layer 0 takes node 0 to node 2, and head 0 of layer 2 takes that to node 3."""
    layers = np.tile(np.eye(4), (3, 2, 1, 1))
    layers[0, 1, 2], layers[2, 0, 3] = np.eye(4)[0], np.eye(4)[2]
    return netsci.from_arrays(layers, node_names=["a", "b", "b", "d"])


def test_a_planted_relay_names_its_heads():
    [route] = netsci.routes(relay(), "d", "a").itertuples()
    assert (route.nodes, route.layers, route.heads) == ((3, 2, 2, 0), (2, 1, 0), (0, "residual", 1))
    assert (route.share, route.weight) == (1, 1 / 16)


def test_ties_through_many_layers_take_no_longer():
    table = netsci.routes(netsci.from_arrays([np.full((30, 30), 1 / 30)] * 24), 0, 1, residual=0)
    assert table["share"].tolist() == pytest.approx([30.0**-23] * 5, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("b", 0), "indices 1, 2"), ((4, 0), "out of range"), ((1.5, 0), "whole"), ((1, 0, 0), "at least 1")],
)
def test_a_slip_is_named(arguments, message):
    with pytest.raises(netsci.UsageError, match=message):
        netsci.routes(relay(), *arguments)


def test_the_command(attngraph):
    relay().save("run.h5")
    assert "d (3) -2.0-> b (2) -0.1-> a (0)" in attngraph("routes", "run.h5", "--query", "d", "--key", 0).out
    [route] = json.loads(attngraph("routes", "run.h5", "--query", 3, "--key", 0, "--format", "json").out)
    assert route["nodes"] == [3, 2, 2, 0]
    assert "No route" in attngraph("routes", "run.h5", "--query", 0, "--key", 3).out


def test_routes_through_the_fitted_aggregate_add_up_to_its_entry(dl_file, tmp_path):
    run = netsci.load(shutil.copy(dl_file, tmp_path))
    with pytest.raises(netsci.UndefinedError, match="verify"):
        netsci.routes(run, 3, 5, aggregate="fitted")
    netsci.verify(run, attention_capture.rebuild(run.path), rows=8)
    run = netsci.load(run.path)
    table, graph = netsci.routes(run, 3, 5, 60, aggregate="fitted"), run.graph(aggregate="fitted")
    assert table["share"].sum() == pytest.approx(1)
    assert table["weight"].sum() == pytest.approx(graph.to_numpy()[3, 5])
    assert table["weight_prior"].sum() == pytest.approx(graph.prior.to_numpy()[3, 5])
    first, second = (run.graph(layer=layer, aggregate="fitted").to_numpy() for layer in range(2))
    through = second[3] * first[:, 5]
    assert table["share"].tolist() == pytest.approx(
        [through[path[1]] / through.sum() for path in table["nodes"]]
    )


def test_tokens_are_chosen_and_shown_as_they_read():
    tokens = {"text": ["Le", " café"]}
    run = netsci.from_arrays([[[1, 0], [1, 0]]], node_names=["Le", "ĠcafÃ©"], node_data=tokens)
    for query in ("café", "ĠcafÃ©", 1):
        assert netsci.routes(run, query, "Le")["names"].tolist() == [("café", "Le")]
