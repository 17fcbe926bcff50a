"""What does not depend on the weights' unit is the same for faint and for huge ones, or is refused."""

import numpy as np
import pytest
from scipy import special

import netsci

GROUPS = np.arange(300) % 3
NOISE = np.random.default_rng(0).normal(size=(2, 2, 300, 300))
LAYERS = special.softmax(NOISE + 2 * (GROUPS[:, None] == GROUPS), axis=-1)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_measures_do_not_depend_on_the_unit(unit):
    run = netsci.from_arrays(LAYERS * unit)
    assert netsci.communities(run.graph()).membership.tolist() == GROUPS.tolist()
    [row] = netsci.metrics(run).itertuples()
    correlations = [np.corrcoef(*heads.reshape(2, -1))[0, 1] for heads in LAYERS]
    assert row.head_similarity == pytest.approx(np.mean(correlations), abs=1e-5)
    expected = netsci.metrics(netsci.from_arrays(LAYERS)).select_dtypes(float)
    np.testing.assert_allclose([getattr(row, name) for name in expected], expected.iloc[0], atol=1e-3)


@pytest.mark.parametrize(("unit", "cause"), [(1e-20, "too small"), (1e-30, "too small"), (1e30, "too large")])
def test_a_product_past_single_precision_is_refused(monkeypatch, unit, cause):
    monkeypatch.setattr("netsci.core.blocks._LARGEST_DOUBLE_PRECISION", 0)
    run = netsci.from_arrays(LAYERS * unit)
    with pytest.raises(netsci.AttngraphError, match=cause):
        netsci.pagerank(run.graph())
    for graph in (run.graph(aggregate="rollout"), run.graph(layer=0)):
        assert netsci.communities(graph).membership.tolist() == GROUPS.tolist()


def test_layers_too_faint_for_the_search_have_no_communities():
    with pytest.raises(netsci.UndefinedError, match="cannot resolve"):
        netsci.layer_communities(netsci.from_arrays(LAYERS * 1e-30))
