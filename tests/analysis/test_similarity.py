import numpy as np
import pytest

import netsci
from examples import SHAPES, attention, graph_of


def correlation(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1]


@pytest.mark.parametrize("as_sparse", [False, True])
def test_similarity_equals_numpy(as_sparse):
    matrices = [attention(shape) for shape in SHAPES]
    found = netsci.similarity([graph_of(weights, as_sparse=as_sparse, memory=9000) for weights in matrices])
    np.testing.assert_allclose(found, np.corrcoef([weights.ravel() for weights in matrices]))


def test_the_columns_are_means_over_pairs_of_heads_and_of_layers():
    a, b, c, d, e = (attention(shape) for shape in SHAPES)
    run = netsci.from_arrays([[a, b], [c, d, e]])
    within = [correlation(*pair) for pair in ((a, b), (c, d), (c, e), (d, e))]
    row = netsci.metrics(run, only="similarity").iloc[0]
    assert row.head_similarity == pytest.approx(np.average(within))
    assert row.layer_similarity == pytest.approx(correlation(a + b, c + d + e))
    by_head = netsci.metrics(run, by="head", only="similarity").head_similarity
    assert by_head[[0, 2]].tolist() == pytest.approx([within[0], np.mean(within[1:3])])


def test_constant_weights_have_no_correlation():
    assert np.isnan(netsci.similarity([graph_of(np.full((7, 7), 1 / 7)), graph_of(np.eye(7))])[0, 1])
