"""The mask that imported attention's zeros show, and zeros that show none."""

import numpy as np
import pytest
from scipy import sparse, special

import netsci

SIZE = 48
BACK = np.subtract.outer(np.arange(SIZE), np.arange(SIZE))  # how far the key is behind the query
EDGES = np.random.default_rng(1).random((SIZE, SIZE)) < 0.1
MASKS = {
    "none": np.ones((SIZE, SIZE), bool),
    "causal": BACK >= 0,
    "causal window": (BACK >= 0) & (BACK < 12),
    "window": abs(BACK) <= 8,
    "window and first token": (BACK >= 0) & ((BACK < 6) | (np.arange(SIZE) == 0)),
    "prefix": (BACK >= 0) | (np.arange(SIZE) < 10),
    "directed graph": EDGES | (BACK == 0),
    "graph without loops": EDGES & (BACK != 0),
    "undirected graph": EDGES | EDGES.T | (BACK == 0),
}
READERS = [netsci.from_arrays, lambda layers, **options: netsci.import_attention(np.array(layers), **options)]


def masked(allowed, heads=3, spread=1.0, seed=0, kind=np.float32, lift=0):
    logits = spread * np.random.default_rng(seed).normal(size=(heads, SIZE, SIZE)) + lift
    return (allowed * special.softmax(np.where(allowed, logits, -1e9), axis=-1)).astype(kind)


def assert_masks(run, *masks, sample=None):
    for layer, allowed in enumerate(masks):
        even = allowed / np.maximum(1, allowed.sum(axis=1, keepdims=True))
        np.testing.assert_allclose(run.graph(layer=layer, sample=sample).prior.to_numpy(), even, rtol=1e-6)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("spread", [0, 3])
def test_each_layer_has_its_own_mask_and_a_file_keeps_it(tmp_path, read, spread):
    read([masked(allowed, spread=spread) for allowed in MASKS.values()]).save(tmp_path / "run.h5")
    assert_masks(netsci.load(tmp_path / "run.h5"), *MASKS.values())


@pytest.mark.parametrize("name", MASKS)
def test_attention_without_content_is_its_own_baseline(name):
    row = netsci.metrics(netsci.from_arrays([masked(MASKS[name], spread=0)] * 2)).iloc[0]
    assert row["reference_nodes"] == 0
    assert ("the attention's zeros show" in row["notes"]) == (name != "none")
    assert row["self_loop_mass"] == pytest.approx(row["self_loop_mass_prior"], abs=1e-6)


@pytest.mark.parametrize("name", ["causal", "causal window", "window and first token"])
def test_a_padded_batch(tmp_path, name):
    allowed, real = MASKS[name], np.arange(SIZE) < np.array([[SIZE], [20]])
    batch = np.stack([masked(allowed & line) for line in real])
    netsci.import_attention([batch], padding=real).save(tmp_path / "run.h5")
    run = netsci.load(tmp_path / "run.h5")
    assert_masks(run, allowed, sample=0)
    assert_masks(run, allowed[:20, :20], sample=1)
    assert netsci.metrics(run)["reference_nodes"][0] == 0


@pytest.mark.parametrize(("kind", "spread"), [(np.float16, 4), (np.float16, 8), (np.float32, 40)])
@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.parametrize("name", ["none", "causal", "causal window", "window"])
def test_underflow_is_no_mask_and_hides_none(name, heads, kind, spread):
    weights = masked(MASKS[name], heads, spread, kind=kind)
    assert not weights[:, MASKS[name]].all()
    assert_masks(netsci.from_arrays([weights]), MASKS[name])


@pytest.mark.parametrize("lift", [16, 19, 500])
def test_a_sink_that_leaves_only_zeros_is_still_found(lift):
    weights = masked(MASKS["none"], kind=np.float16, lift=lift * (np.arange(SIZE) == 7))
    run = netsci.from_arrays([weights])
    assert_masks(run, MASKS["none"])
    assert netsci.reference_nodes(run.graph()).tolist() == [7]


def test_a_saturated_layer_takes_the_mask_of_the_others():
    on_first = np.eye(SIZE)[[0] * SIZE]
    assert_masks(netsci.from_arrays([masked(MASKS["causal"]), on_first]), MASKS["causal"], MASKS["causal"])


@pytest.mark.parametrize(
    "layer",
    [
        np.eye(SIZE),
        np.eye(SIZE)[[0] * SIZE],
        np.kron(np.eye(4), np.full((12, 12), 1 / 12)),
        sparse.csr_array(0.25 * np.roll(np.eye(SIZE), 1, axis=1) + 0.75 * np.eye(SIZE)[[5] * SIZE]),
        np.stack([np.eye(SIZE, k=step) for step in (-1, 0, 1)]),
        masked(MASKS["none"], spread=3).round(2),
    ],
)
def test_zeros_written_by_hand_or_by_rounding_are_no_mask(layer):
    assert_masks(netsci.from_arrays([layer]), MASKS["none"])


def test_a_single_head_needs_other_evidence():
    allowed = MASKS["directed graph"]
    first, second = (masked(allowed, heads=1, seed=seed) for seed in range(2))
    assert_masks(netsci.from_arrays([first]), MASKS["none"])
    assert_masks(netsci.from_arrays([first, second]), allowed, allowed)
    assert_masks(netsci.from_arrays([first], adjacency=EDGES), allowed)
    assert_masks(netsci.from_arrays([masked(allowed, spread=200)], adjacency=EDGES), allowed)
    for name in ("causal", "window", "undirected graph"):
        [head] = masked(MASKS[name], heads=1)
        assert_masks(netsci.from_arrays([head, [head, np.eye(SIZE)]]), MASKS[name], MASKS[name])
        assert_masks(netsci.from_arrays([head]), MASKS[name])


@pytest.mark.parametrize("read", READERS)
def test_a_stated_mask_decides(read):
    assert_masks(read([masked(MASKS["window"])], mask="none"), MASKS["none"])
    assert_masks(read([masked(MASKS["causal window"])], mask="causal"), MASKS["causal"])
    assert_masks(read([masked(MASKS["directed graph"], heads=1)], mask="zeros"), MASKS["directed graph"])
