import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

import netsci
from examples import adjacency, attention, graph_of, normalised


def entries(case, loops):
    counted = np.ones((24, 24), bool) if loops else ~np.eye(24, dtype=bool)
    return (case.adjacency | np.eye(24, dtype=bool))[counted], case.weights[counted]


def assert_scores(found, truth, kept):
    expected = precision_recall_fscore_support(truth, kept, average="binary")[:3]
    assert (found.precision, found.recall, found.f1) == pytest.approx(expected)
    assert (found.kept, found.true_edges) == (kept.sum(), truth.sum())


@pytest.mark.parametrize("loops", [True, False])
def test_top_k_equals_scikit_learn(case, loops):
    truth, weights = entries(case, loops)
    found = netsci.structure_recovery(case.graph, loops=loops)
    assert_scores(found, truth, weights >= np.sort(weights)[-truth.sum()])
    assert found.chance == pytest.approx(truth.mean())
    # Zero weights are never edges, so the true edges among them add nothing.
    reached = truth[weights > 0].sum() / truth.sum()
    expected = average_precision_score(truth[weights > 0], weights[weights > 0]) * reached
    assert found.average_precision == pytest.approx(expected)


@pytest.mark.parametrize("loops", [True, False])
def test_the_grid_equals_the_loop_of_the_paper(case, loops):
    truth, weights = entries(case, loops)
    level = min(np.arange(1000) / 1000, key=lambda level: abs((weights >= level).sum() - truth.sum()))
    found = netsci.structure_recovery(case.graph, threshold="grid", loops=loops)
    assert found.cut == level
    assert_scores(found, truth, weights >= level)


def test_ties_at_the_cut_share_the_last_places():
    # Three places: the 0.7 takes one, and three entries tie for two. Two of those three are true.
    found = netsci.structure_recovery(
        graph_of(np.array([[0.7, 0.1], [0.1, 0.1]]), adjacency=[[0, 1], [0, 0]])
    )
    assert found.f1 == pytest.approx((1 + 2 * 2 / 3) / 3)


def test_uniform_attention_scores_chance():
    found = netsci.structure_recovery(graph_of(np.full((24, 24), 1 / 24), adjacency=adjacency()))
    share = (adjacency() | np.eye(24, dtype=bool)).mean()
    assert (found.f1, found.chance, found.average_precision) == pytest.approx([share] * 3)


def test_zero_weights_are_never_edges():
    found = netsci.structure_recovery(graph_of(np.eye(3), adjacency=np.eye(3, k=1)))
    assert (found.kept, found.precision, found.recall) == (3, 1, 3 / 5)


def test_a_masked_model_recovers_its_mask_and_so_does_its_prior():
    weights = normalised(attention("asymmetric") * (adjacency() | np.eye(24, dtype=bool)))
    row = netsci.metrics(netsci.from_arrays([weights], adjacency=adjacency(), mask="graph")).iloc[0]
    assert (row.recovery_f1, row.recovery_f1_prior) == (1, 1)
