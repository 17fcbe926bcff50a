import numpy as np
import pytest
from scipy import integrate, sparse

import examples
import netsci

FORMS = [{}, {"as_sparse": True}, {"memory": 9000}]


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("shape", examples.SHAPES)
def test_the_backbone_is_the_integral_of_serrano(shape, form):
    weights = examples.attention(shape)
    expected = np.zeros_like(weights)
    for query, key in zip(*weights.nonzero(), strict=True):
        k, share = np.count_nonzero(weights[query]), weights[query, key] / weights[query].sum()
        if k > 1 and 1 - (k - 1) * integrate.quad(lambda x, k=k: (1 - x) ** (k - 2), 0, share)[0] < 0.05:
            expected[query, key] = weights[query, key]
    assert 0 < np.count_nonzero(expected) < np.count_nonzero(weights)
    kept = examples.graph_of(weights, **form).to_scipy(keep="backbone:0.05")
    assert np.array_equal(kept.toarray(), expected)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_excess_is_against_the_prior_of_the_mask(form):
    weights = examples.attention("causal")
    prior = np.tril(np.ones((24, 24))) / np.arange(1, 25)[:, None]
    kept = examples.graph_of(weights, mask="causal", **form).to_scipy(keep="excess:2")
    assert np.array_equal(kept.toarray(), weights * (weights >= 2 * prior))
    assert kept.nnz < np.count_nonzero(weights >= 2 / 24)


def test_exactly_twice_the_prior_is_kept_and_even_attention_has_no_backbone():
    graph = examples.graph_of(np.tile(np.float32([0.4, 0.15, 0.15, 0.15, 0.15]), (5, 1)))
    assert graph.to_igraph(keep="excess:2").indegree() == [5, 0, 0, 0, 0]
    assert graph.prior.to_scipy(keep="excess:2").nnz == graph.prior.to_scipy(keep="backbone:0.05").nnz == 0


@pytest.mark.parametrize("keep", ["top:2", "mass:0.25"])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_cut_through_ties_warns(keep, form, caplog):
    caplog.set_level("WARNING", "attngraph")
    weights = np.full((8, 8), 1 / 8)
    weights[0] = np.arange(8) / 28
    netsci.from_arrays([form(weights)]).graph().to_igraph(keep=keep)
    assert len(caplog.messages) == 1 and f"{keep} ends among equal weights in 7 rows" in caplog.messages[0]


def test_ties_that_are_kept_whole_or_are_zero_do_not_warn(caplog):
    caplog.set_level("WARNING", "attngraph")
    examples.graph_of([[0.4, 0.4, 0.1, 0.1], [1, 0, 0, 0], [0, 0, 0, 0], [0.1, 0.2, 0.3, 0.4]]).to_scipy(
        keep="top:2"
    )
    assert caplog.messages == []


@pytest.mark.parametrize(
    "keep", ["backbone", "backbone:0", "backbone:5", "excess:0", "excess:nan", "excess:inf"]
)
def test_an_impossible_rule_is_refused(keep):
    with pytest.raises(netsci.UsageError, match="cannot keep"):
        examples.graph_of(np.eye(2)).to_scipy(keep=keep)


@pytest.mark.parametrize("mask", [None, "causal"])
def test_excess_on_a_sparse_graph_whose_prior_is_a_formula(mask):
    weights = np.tril(examples.attention("empty rows", 300))
    allowed = np.tril(np.ones((300, 300))) if mask else np.ones((300, 300))
    run = netsci.from_arrays([sparse.csr_array(weights)], mask=mask or "none")
    mixed, prior = (0.2 * np.eye(300) + 0.8 * examples.normalised(each) for each in (weights, allowed))
    kept = run.graph(aggregate="rollout", residual=0.2).to_scipy(keep="excess:2")
    assert np.allclose(kept.toarray(), mixed * (mixed >= 2 * prior))
