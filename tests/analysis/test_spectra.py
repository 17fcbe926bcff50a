import networkx as nx
import numpy as np
import pytest

import netsci
from examples import attention, chain, graph_of, planted_blocks


def moduli(weights):
    return np.sort(np.abs(np.linalg.eigvals(chain(weights))))[::-1]


def laplacian_values(weights):
    return np.linalg.eigvalsh(
        nx.normalized_laplacian_matrix(nx.from_numpy_array(weights + weights.T)).toarray()
    )


def test_small_spectra_equal_numpy_and_networkx(case):
    singular = np.linalg.svd(chain(case.weights), compute_uv=False)
    everything = netsci.spectrum(case.graph, count=None)
    np.testing.assert_allclose(np.abs(everything.eigenvalues), moduli(case.weights), atol=1e-6)
    assert everything.eigenvalues.sum() == pytest.approx(np.trace(chain(case.weights)))
    assert netsci.spectrum(case.graph).gap == pytest.approx(1 - moduli(case.weights)[1], abs=1e-9)
    np.testing.assert_allclose(netsci.singular_values(case.graph), singular[:10])
    assert netsci.stable_rank(case.graph) == pytest.approx((singular**2).sum() / singular[0] ** 2)
    np.testing.assert_allclose(
        netsci.laplacian_spectrum(case.graph), laplacian_values(case.weights)[:10], atol=1e-9
    )


def nearly_closed(size, groups, leak):
    weights, membership = planted_blocks(size, groups, 0)
    return weights * np.where(membership[:, None] == membership, 1, leak)


HARD = {
    "clustered in a disc": attention("asymmetric", 400),
    "repeated": np.kron(np.eye(4) + 0.01, attention("asymmetric", 100)),
    "reducible": attention("disconnected", 1000),
    "empty rows": attention("empty rows", 400),
    "causal": attention("causal", 400),
    "crowded at one": nearly_closed(400, 40, 1e-7),
    "crowded below one": nearly_closed(400, 40, 1e-4),
    "a few at one": nearly_closed(400, 5, 1e-9),
    "periodic": np.kron(np.roll(np.eye(8), 1, axis=1), attention("asymmetric", 50)),
    "a cycle": np.roll(np.eye(400), 1, axis=1),
    "rank one": np.tile(attention("asymmetric", 400)[0], (400, 1)),
}


@pytest.mark.parametrize("name", HARD)
def test_the_iterative_solver_equals_dense_eigenvalues_where_arpack_fails(name):
    found = netsci.spectrum(graph_of(HARD[name])).eigenvalues
    np.testing.assert_allclose(np.abs(found), moduli(HARD[name])[:10], atol=1e-4)


@pytest.mark.parametrize("leak", [1e-8, 3e-7, 1e-6, 1e-5, 1])
def test_components_of_the_input_graph_stand_for_eigenvalues_only_if_attention_stays_in_them(leak):
    weights, membership = nearly_closed(400, 40, leak), planted_blocks(400, 40, 0)[1]
    found = netsci.spectrum(graph_of(weights, adjacency=membership[:, None] == membership)).eigenvalues
    np.testing.assert_allclose(np.abs(found), moduli(weights)[:10], atol=1e-4)


@pytest.mark.parametrize("name", ["repeated", "empty rows", "crowded at one"])
def test_iterative_symmetric_spectra_equal_dense_ones(name):
    graph, singular = graph_of(HARD[name]), np.linalg.svd(chain(HARD[name]), compute_uv=False)
    np.testing.assert_allclose(netsci.singular_values(graph), singular[:10], atol=1e-6)
    assert netsci.stable_rank(graph) == pytest.approx((singular**2).sum() / singular[0] ** 2, rel=1e-5)
    np.testing.assert_allclose(netsci.laplacian_spectrum(graph), laplacian_values(HARD[name])[:10], atol=1e-4)


def test_a_causal_matrix_has_its_diagonal_for_eigenvalues():
    found = netsci.spectrum(graph_of(np.tril(np.ones((500, 500))))).eigenvalues
    np.testing.assert_allclose(found, 1 / np.arange(1, 11))


def test_values_that_did_not_converge_are_not_reported(monkeypatch):
    monkeypatch.setattr("netsci.measures.solvers.krylov.MOST_PASSES", 10)
    with pytest.raises(netsci.UndefinedError, match="did not converge"):
        netsci.spectrum(graph_of(np.roll(np.eye(1500), 1, axis=1), as_sparse=True, memory="10MB"))
