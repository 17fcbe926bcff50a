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
        (LOGITS, "for logits, apply a softmax first"),
        (np.zeros((6, 6)), "every weight is 0"),
    ],
)
def test_from_arrays_warns_and_keeps_the_weights(caplog, layer, warning):
    run = netsci.from_arrays([layer])
    assert warning in caplog.text and len(caplog.records) == bool(warning)
    np.testing.assert_allclose(run.graph(layer=0, head=0).to_numpy(), layer.reshape(-1, 6, 6)[0], rtol=1e-6)


@pytest.mark.parametrize("read", [netsci.from_arrays, netsci.import_attention])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_transposed_weights_are_refused_until_the_user_decides(read, form):
    layer = form(WEIGHTS[0].T)
    with pytest.raises(netsci.AttngraphError, match="the queries seem to be the columns"):
        read([layer])
    with pytest.raises(netsci.AttngraphError, match="columns of layer 1 sum to 1"):
        read([form(WEIGHTS[0]), layer])
    np.testing.assert_allclose(read([layer], transpose=True).graph().to_numpy(), WEIGHTS[0], rtol=1e-6)
    np.testing.assert_allclose(read([layer], transpose=False).graph().to_numpy(), WEIGHTS[0].T, rtol=1e-6)


@pytest.mark.parametrize("read", [netsci.from_arrays, netsci.import_attention])
@pytest.mark.parametrize("prompt", [1, 4])
def test_the_steps_of_generate_are_refused(read, prompt):
    shapes = [(prompt, prompt), (1, prompt + 1), (1, prompt + 2)]
    steps = tuple((np.full((1, 2, *shape), 1 / shape[1]),) * 2 for shape in shapes)
    with pytest.raises(netsci.AttngraphError, match="a step at a time"):
        read(steps)


@pytest.mark.parametrize("read", [netsci.from_arrays, netsci.import_attention])
@pytest.mark.parametrize("shape", [(70_000, 2, 2), (1, 30_000_000, 30_000_000)])
def test_limits_are_refused_before_any_weight_is_read(read, shape):
    with pytest.raises(netsci.AttngraphError, match="the limits are"):
        read([np.broadcast_to(np.nan, shape)])


def test_paths_in_python(tmp_path):
    paths = [str(tmp_path / f"{number}.npy") for number in range(2)]
    for path, weights in zip(paths, WEIGHTS, strict=True):
        np.save(path, weights)
    np.testing.assert_allclose(
        netsci.import_attention(paths).graph(layer=1).to_numpy(), WEIGHTS[1], rtol=1e-6
    )
    with pytest.raises(netsci.AttngraphError, match=r"torch\.load\('attention.pt'"):
        netsci.import_attention("attention.pt")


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
