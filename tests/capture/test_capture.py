import h5py
import numpy as np
import pytest
import torch
from scipy import special

import netsci
from attention_capture import AttngraphError, Config, capture, planted_graph
from attention_capture.builtin.training.one_graph import build_model, train
from attngraph_store.hdf5.reader import read_record

SMALL = planted_graph(60)


def quick(variant, **options):
    return Config(
        **{"variant": variant, "layers": 2, "heads": 1 if variant == "sc" else 2, "epochs": 8} | options
    )


@pytest.mark.parametrize("variant", ["sl-2L2H", "dlb-2L2H", "dl-2L2H"])
def test_the_saved_attention_and_weights_give_the_saved_predictions(study, variant):
    """A forward pass in NumPy that takes its attention from the file."""
    path = study / f"planted-n60-{variant}-seed0.h5"
    record, run = read_record(path), netsci.load(path)

    def linear(name, states):
        return (
            states @ record.arrays[f"weights/{name}.weight"][...].T
            + record.arrays[f"weights/{name}.bias"][...]
        )

    states = (
        SMALL.features @ record.arrays["weights/embed.weight"][...] + record.arrays["weights/embed.bias"][...]
    )
    if variant.startswith("dl-"):
        states += linear("embed.positions", record.arrays["positional_encoding"][...])
    for layer in range(2):
        values = np.split(linear(f"layers.{layer}.value", states), 2, axis=1)
        mixed = np.hstack([run.graph(layer=layer, head=h).to_numpy() @ values[h] for h in range(2)])
        states = states + np.maximum(0, linear(f"layers.{layer}.output", mixed))
    predictions, nodes = linear("classify", states).argmax(axis=1), record.graph.node_data
    np.testing.assert_array_equal(predictions, nodes["prediction"])
    accuracy = (predictions == nodes["label"])[nodes["split"] == "test"].mean()
    assert run.provenance["scores"]["test_accuracy"] == accuracy


@pytest.mark.parametrize("variant", ["sc", "sl", "dlb", "dl", "sat"])
def test_the_best_validation_score_is_that_of_a_training_stopped_there(variant):
    long = train(quick(variant, epochs=40, learning_rate=0.02, width=16), SMALL)
    best = long.scores["best_val_epoch"]
    short = train(quick(variant, epochs=best, learning_rate=0.02, width=16), SMALL)
    assert best < 40
    assert short.scores["val_accuracy"] == long.curve["val_accuracy"].max()
    assert (long.curve["val_accuracy"][: best - 1] < short.scores["val_accuracy"]).all()
    assert short.scores["test_accuracy"] == long.scores["test_accuracy_best_val"]


@pytest.mark.parametrize("variant", ["dlb", "dl", "sat"])
def test_factored_files_give_the_dense_values(tmp_path, variant):
    dense, factored = (
        capture(SMALL, quick(variant), tmp_path / e, encoding=e) for e in ("dense", "factored")
    )
    with h5py.File(dense) as file:
        expected = file["layers/1/weights"][1]
    np.testing.assert_allclose(netsci.load(factored).graph(layer=1, head=1).to_numpy(), expected, atol=1e-5)


def test_the_untrained_prior_of_dlb_is_the_softmax_of_ten_over_hops(tmp_path):
    path = np.array([[0, 1, 2], [1, 2, 3]])
    dataset = type(SMALL)("path", np.eye(4), np.array([0, 1, 0, 1]), path)
    for direction, row in (("out", [-10, 0, 10, 5]), ("in", [10, 0, -10, -10]), ("both", [10, 0, 10, 5])):
        file = capture(dataset, quick("dlb", epochs=0, direction=direction), tmp_path / direction)
        np.testing.assert_allclose(netsci.load(file).graph(layer=0).prior.to_numpy()[1], special.softmax(row))


def test_a_seed_decides_the_run_and_leaves_the_callers_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (train(quick("dl", seed=seed), planted_graph(60)).weights for seed in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert not np.allclose(first["classify.weight"], other["classify.weight"])
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("variant", ["sc", "sl", "dlb", "dl", "sat"])
def test_a_model_keeps_its_tensors_on_its_device(variant):
    """With another default device, a tensor made without naming one breaks the pass, as it would on a GPU."""
    model = build_model(quick(variant), SMALL)
    scope = model.scope(np.arange(10))
    with torch.device("meta"):
        model.train()(model.opening(), scope).sum().backward()
    assert all(parameter.grad.is_cpu and parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_diverged_training_leaves_no_file(tmp_path):
    with pytest.raises(AttngraphError, match=r"diverged.*`learning_rate=`"):
        capture(SMALL, quick("dl", learning_rate=1e30), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("homophily", [0, 0.3, 1])
def test_the_planted_graph_has_the_homophily_asked_for(homophily):
    dataset = planted_graph(2000, homophily=homophily)
    assert np.equal(*dataset.labels[dataset.edges]).mean() == pytest.approx(homophily, abs=0.02)


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_training_works_where_gradients_are_off(tmp_path, mode):
    config = Config(variant="sl", epochs=2, width=8)
    with getattr(torch, mode)():
        off = capture(planted_graph(40), config, tmp_path / "off")
    on = capture(planted_graph(40), config, tmp_path / "on")
    np.testing.assert_array_equal(*(netsci.load(path).graph().to_numpy() for path in (off, on)))
