"""Slips in the arrays that users hand over in Python."""

import numpy as np
import pytest
from scipy import sparse, special

import netsci

LOGITS = np.random.default_rng(0).random((2, 6, 6)) + 4 * np.eye(6)[0]
WEIGHTS = special.softmax(LOGITS, axis=-1)


@pytest.mark.parametrize(
    ("layer", "warning"),
    [
        (WEIGHTS, ""),
        (WEIGHTS.mT, "the queries seem to be the columns"),
        (sparse.csr_array(WEIGHTS[0].T), "the queries seem to be the columns"),
        (LOGITS, "for logits, apply a softmax first"),
        (np.zeros((6, 6)), "every weight is 0"),
        (np.tri(6) / np.arange(1, 7)[:, None], 'pass mask="causal"'),
    ],
)
def test_from_arrays_warns_and_keeps_the_weights(caplog, layer, warning):
    run = netsci.from_arrays([layer])
    assert warning in caplog.text and len(caplog.records) == bool(warning)
    given = layer.toarray() if sparse.issparse(layer) else layer.reshape(-1, 6, 6)[0]
    np.testing.assert_allclose(run.graph(layer=0, head=0).to_numpy(), given, rtol=1e-6)


@pytest.mark.parametrize("read", [netsci.from_arrays, netsci.import_attention])
@pytest.mark.parametrize("returned", [(), None, (None, None)])
def test_what_hugging_face_returns_without_eager_attention(read, returned):
    with pytest.raises(netsci.AttngraphError, match=r"attn_implementation='eager'.*record"):
        read(returned)


def test_a_models_output_without_its_attention():
    with pytest.raises(netsci.AttngraphError, match="attn_implementation='eager'"):
        netsci.import_attention({"last_hidden_state": np.zeros((1, 5, 8)), "attentions": ()})


@pytest.mark.parametrize("heads", [1, 2, 5])
def test_dgls_weights_have_a_last_axis_of_one(heads):
    edges, weights = np.array([[0, 1, 2, 2, 0], [1, 2, 0, 1, 0]]), np.array([0.25, 1, 0.4, 0.75, 0.6])
    attention = np.tile(weights[:, None, None], (1, heads, 1))
    run = netsci.import_attention({"edge_index": edges, "attention": attention})
    assert run.heads == (heads,)
    np.testing.assert_allclose(run.graph().to_numpy(), [[0.6, 0, 0.4], [0.25, 0, 0.75], [0, 1, 0]], rtol=1e-6)


def test_dgls_weights_without_their_edges_are_refused():
    with pytest.raises(netsci.AttngraphError, match="edge_index"):
        netsci.import_attention(np.full((5, 1, 1), 0.5))
