import numpy as np
import pytest
from matplotlib import colormaps
from sklearn.metrics import roc_auc_score

import netsci
from examples import attention, graph_of

MOTIF = np.arange(24) % 5 == 0


def test_without_a_token_the_readout_is_in_strength(case):
    found, strength = (
        netsci.motif_recovery(graph_of(case.weights, node_data={"motif": MOTIF})),
        case.weights.sum(0),
    )
    assert found.share == pytest.approx(strength[MOTIF].sum() / strength.sum())
    assert (found.node_share, found.auroc) == pytest.approx((5 / 24, roc_auc_score(MOTIF, strength)))


def test_with_a_token_the_readout_is_its_row_less_itself():
    weights = np.ceil(attention("asymmetric") * 20)  # with ties
    graph = graph_of(weights, node_data={"ring": MOTIF, "extra_token": np.arange(24) == 23})
    found, row = netsci.motif_recovery(graph, motif="ring"), weights[23, :23]
    assert found.share == pytest.approx(row[MOTIF[:23]].sum() / row.sum())
    assert (found.node_share, found.auroc) == pytest.approx((5 / 23, roc_auc_score(MOTIF[:23], row)))
    prior = netsci.motif_recovery(graph.prior, motif="ring")
    assert (prior.share, prior.auroc) == pytest.approx((5 / 23, 0.5))


@pytest.mark.parametrize(
    ("node_data", "message"),
    [
        ({}, "no attribute"),
        ({"motif": [False] * 2}, "no node or every node"),
        ({"motif": [0, 2]}, "true/false"),
    ],
)
def test_what_is_no_motif_says_why(node_data, message):
    with pytest.raises(netsci.AttngraphError, match=message):
        netsci.motif_recovery(graph_of(np.eye(2), node_data=node_data))


def test_a_molecule_is_shaded_by_its_readout_without_the_token():
    node_data = {"motif": [True, False, False], "extra_token": [False, False, True]}
    graph = graph_of(
        np.array([[0.6, 0.2, 0.2]] * 3),
        adjacency=np.diag([1, 0], 1),
        node_names=["N", "$C$", "[CLS]"],
        node_data=node_data,
    )
    axes, prior, _ = netsci.plot("molecule", graph).axes
    times_even = np.array([0.5, 1.5])  # the darkest is drawn last, on a scale up to 4
    shades = colormaps["Oranges"](times_even / 4)
    np.testing.assert_allclose(axes.collections[-1].get_facecolors(), shades, atol=0.01)
    assert [text.get_text() for text in axes.texts] == ["$C$", "N"]
    assert axes.get_xlabel() == "motif: 75%, with 50% of the nodes"
    assert prior.get_xlabel() == "motif: 50%, with 50% of the nodes"
