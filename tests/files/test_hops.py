import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

from attngraph_store.matrices.hops import Hops


def expected_hops(adjacency):
    return np.nan_to_num(shortest_path(adjacency, unweighted=True), posinf=-1)


@pytest.mark.parametrize(("size", "degree"), [(1, 0), (9, 0), (70, 1.2), (600, 2), (130, 45)])
def test_distances_equal_scipy(size, degree):
    rng = np.random.default_rng(0)
    adjacency = sparse.csr_array(rng.random((size, size)) < degree / size)
    hops, expected, rows = Hops(adjacency), expected_hops(adjacency), rng.integers(size, size=20)
    hops.cache_bytes = 0
    np.testing.assert_array_equal(hops.rows(slice(None)), expected)
    np.testing.assert_array_equal(hops.rows(slice(size // 2, size)), expected[size // 2 :])
    np.testing.assert_array_equal(hops.rows(rows), expected[rows])


@pytest.mark.parametrize("length", [125, 126, 127, 128, 300])
def test_long_paths_do_not_overflow(length):
    path = sparse.csr_array(np.eye(length + 1, k=1))
    assert Hops(path).rows(slice(0, 2)).tolist() == [[*range(length + 1)], [*range(-1, length)]]
