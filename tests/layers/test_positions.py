import numpy as np
import pytest
from scipy import sparse

import examples
import netsci

TOKENS = list("abcabdbbaefgcdaxyzqabrst")
SIZE = len(TOKENS)
SHARES = ["first_share", "previous_share", "duplicate_share", "induction_share"]


def by_hand(weights, tokens):
    shares = {name: [] for name in SHARES}
    for query, row in enumerate(examples.normalised(weights)):
        earlier = [place for place in range(query) if tokens[place] == tokens[query]]
        if query and row.any():
            shares["first_share"].append(row[0])
            shares["previous_share"].append(row[query - 1])
        if earlier and row.any():
            shares["duplicate_share"].append(sum(row[place] for place in earlier))
            shares["induction_share"].append(sum(row[place + 1] for place in earlier))
    return [np.mean(shares[name]) for name in SHARES]


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, lambda weights: np.array([weights] * 2)])
@pytest.mark.parametrize("shape", examples.SHAPES)
def test_the_shares_and_their_priors(shape, form):
    weights, mask = examples.attention(shape), "causal" if shape == "causal" else None
    run = netsci.from_arrays([form(weights)], node_names=TOKENS, mask=mask or "none", memory=9000)
    row = netsci.metrics(run, by="head", only="positions").iloc[0]
    prior = np.tril(np.ones((SIZE, SIZE))) if mask else np.ones((SIZE, SIZE))
    assert row[SHARES].tolist() == pytest.approx(by_hand(weights, TOKENS))
    assert row[[f"{name}_prior" for name in SHARES]].tolist() == pytest.approx(by_hand(prior, TOKENS))


def planted_heads(tokens):
    """Previous token, induction, duplicate, first token, even, and nearly the first again."""
    size = len(tokens)
    last_seen = [max((p for p in range(q) if tokens[p] == tokens[q]), default=None) for q in range(size)]
    keys = [
        [max(query - 1, 0) for query in range(size)],
        [0 if place is None else place + 1 for place in last_seen],
        [place or 0 for place in last_seen],
        [0] * size,
    ]
    even = examples.normalised(np.tril(np.ones((size, size))))
    heads = [0.9 * np.eye(size)[each] + 0.1 * even for each in keys]
    return np.array([*heads, even, 0.95 * heads[0] + 0.05 * even])


ROLES = ["previous token", "induction", "duplicate token", "first token", "none", "previous token"]


def sentences(texts):
    from attngraph_store.records.input_graph import InputGraph
    from attngraph_store.records.schema import Record

    run = netsci.import_attention(
        [np.float32([planted_heads(text) for text in texts])],
        axes=["batch", "head"],
        mask="causal",
        padding="none",
    )
    graph, names = run._record.graph, np.array([*"".join(texts)], object)
    return netsci.Run(
        Record(InputGraph(graph.size, offsets=graph.offsets, node_data={"name": names}), run._record.layers)
    )


def test_planted_heads_get_their_roles_in_the_default_report():
    run = netsci.from_arrays([planted_heads(TOKENS)], node_names=TOKENS, mask="causal")
    assert netsci.metrics(run, by="head")["role"].tolist() == ROLES


def test_the_role_over_samples_comes_from_the_mean_shares_and_not_from_a_vote():
    run = sentences(["xabcdeabcd", "abcdefghij", "klmnopqrst"])
    table = netsci.metrics(run, by="head", only="positions")
    assert table["role"].tolist() == ROLES
    assert "the mean is of 1 of 3 samples" in table["notes"][1]


def test_heads_that_are_alike_form_a_group(attngraph):
    texts = ["xabcdeabcd", "xaabbccdda", "klmklmklmk"]
    run = sentences(texts)
    table, heads = netsci.head_roles(run), np.array([planted_heads(text) for text in texts])
    distances = np.abs(heads[:, :, None] - heads[:, None]).sum(axis=-1).mean(axis=(0, 3)) / 2
    assert table["group"].fillna(-1).tolist() == [0, -1, -1, -1, -1, 0]
    assert table["nearest_distance"].tolist() == pytest.approx(np.sort(distances)[:, 1])
    assert table["nearest_head"].tolist() == np.argsort(distances)[:, 1].tolist()
    assert table["prior_distance"].tolist() == pytest.approx(distances[4], abs=1e-7)
    assert netsci.head_roles(run, max_distance=1)["group"].tolist() == [0] * 6
    run.save("run.h5")
    assert "Group 0: 0.0, 0.5." in attngraph("heads", "run.h5").out
    assert "induction" in attngraph("report", "run.h5", "--by", "head", "--jobs", 1).out


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_distance_on_a_grid_leaves_out_the_extra_token(form):
    # [CLS], then 2 by 3 patches. Each gives half to [CLS] and half to the patch in the other row.
    weights = 0.5 * np.eye(7)[[0, 4, 5, 6, 1, 2, 3]] + 0.5 * np.eye(7)[0]
    grid = {"patch_row": [-1, 0, 0, 0, 1, 1, 1], "patch_column": [-1, 0, 1, 2, 0, 1, 2]}
    row = netsci.metrics(netsci.from_arrays([form(weights)], node_data=grid)).iloc[0]
    all_pairs = 14 * 1 + 4 * 2 + 8 * 2**0.5 + 4 * 5**0.5
    assert (row["patch_distance"], row["patch_distance_prior"]) == pytest.approx((1, all_pairs / 36))
    assert (
        netsci.metrics(netsci.from_arrays([form(np.eye(7))], node_data=grid))["role"][0] == "nearby patches"
    )


def test_the_nodes_of_a_graph_have_no_order():
    run = netsci.from_arrays(
        [examples.attention("asymmetric")], adjacency=examples.adjacency(), node_names=TOKENS
    )
    assert "role" not in netsci.metrics(run)
    [row] = netsci.metrics(run, only="positions").itertuples()
    assert np.isnan(row.previous_share) and "have no order" in row.notes
    assert netsci.head_roles(run)["role"].isna().all()
