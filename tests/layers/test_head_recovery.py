import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.metrics import average_precision_score

import examples
import netsci


def many(weights):
    """A run of (samples, heads, n, n) in one layer."""
    return netsci.import_attention([np.float32(weights)], axes=["batch", "head"], padding="none")


@pytest.mark.parametrize("shape", examples.SHAPES)
def test_it_agrees_with_the_recovery_of_the_input_graph(shape):
    weights = np.round(examples.attention(shape), 2)  # with ties and zeros
    run = netsci.from_arrays([weights], adjacency=examples.adjacency())
    [head] = netsci.head_recovery(netsci.from_arrays([weights]), examples.adjacency()).heads.itertuples()
    own, prior = (netsci.structure_recovery(g, loops=False) for g in (run.graph(), run.graph().prior))
    expected = own.f1, own.average_precision, prior.f1, prior.average_precision
    assert (head.f1, head.average_precision, head.f1_prior, head.average_precision_prior) == pytest.approx(
        expected
    )
    assert netsci.head_recovery(run).heads["f1"][0] == head.f1


def test_symmetrising_and_the_correction_match_scikit_learn():
    weights, truth = examples.attention("asymmetric"), examples.adjacency()
    both = weights + weights.T
    corrected = both - np.outer(both.mean(axis=1), both.mean(axis=0)) / both.mean()
    pairs = np.triu_indices(24, 3)
    found = netsci.head_recovery(
        netsci.from_arrays([weights]), truth, symmetrise=True, apc=True, min_separation=3
    )
    expected = average_precision_score((truth | truth.T)[pairs], corrected[pairs])
    assert found.heads["average_precision"][0] == pytest.approx(expected)
    assert found.heads["f1_prior"][0] == pytest.approx(found.chance)


def test_the_correction_uncovers_contacts_beneath_sinks():
    contacts = np.roll(np.eye(20), 10, axis=1)
    run = netsci.from_arrays([0.2 * contacts + 0.8 * np.tile(np.arange(20) < 2, (20, 1)) / 2])
    plain, corrected = (
        netsci.head_recovery(run, contacts, symmetrise=True, apc=apc) for apc in (False, True)
    )
    assert plain.heads["f1"][0] < 0.5 and corrected.heads["f1"][0] == 1


def test_every_form_of_truth_and_a_truth_without_the_extra_tokens():
    truth = np.roll(np.eye(5), 1, axis=1)
    weights = np.pad(0.1 * truth, (1, 0)) + 0.9 * np.eye(6)[0]
    run = netsci.from_arrays([weights], node_data={"extra_token": np.arange(6) == 0})
    pairs = np.argwhere(truth)
    forms = [
        *(truth, truth.tolist(), [truth], {0: truth}, sparse.csr_array(truth), np.pad(truth, (1, 0))),
        igraph.Graph(pairs.tolist(), directed=True),
        nx.DiGraph((pairs + 1).tolist()),
        pd.DataFrame(pairs + 1, columns=["source", "target"]),
    ]
    assert [netsci.head_recovery(run, form).heads["f1"][0] for form in forms] == [1] * len(forms)
    with pytest.raises(netsci.UsageError, match="6 nodes, or 5 without"):
        netsci.head_recovery(run, np.eye(4))
    assert np.isnan(netsci.head_recovery(run, truth).held_out)


def test_a_head_picked_by_luck_scores_chance_on_other_samples_and_a_planted_one_does_not(attngraph):
    rng = np.random.default_rng(0)
    truths, logits = rng.random((20, 8, 8)) < 0.2, rng.normal(size=(20, 100, 8, 8))
    noise = netsci.head_recovery(many(special.softmax(logits, axis=-1)), truths)
    assert noise.held_out_low < noise.chance < noise.held_out_high
    assert noise.heads["f1"].max() > noise.chance + 0.06 > noise.held_out

    logits[:, 7] += 20 * truths
    run = many(special.softmax(logits[:, :9], axis=-1))
    planted = netsci.head_recovery(run, truths)
    assert planted.best == (0, 7) and planted.held_out == pytest.approx(planted.heads["f1"][7])
    assert netsci.head_recovery(run, truths[3], sample=3).samples == 1
    with pytest.raises(netsci.UsageError, match="say which"):
        netsci.head_recovery(run, truths[3])

    run.save("run.h5")
    pd.DataFrame(np.argwhere(truths), columns=["sample", "source", "target"]).to_csv("true.csv", index=False)
    shown = attngraph("recover", "run.h5", "--truth", "true.csv").out
    assert "layer 0, head 7" in shown and f"scores {planted.held_out:.3f}" in shown
