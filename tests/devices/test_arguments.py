"""Tensors on a GPU and in half precision are taken wherever arrays are."""

import numpy as np
import pytest
import torch
from devices.situations import DEVICE, made

import netsci

pytestmark = pytest.mark.usefixtures("without_float64")

WEIGHTS = np.array([[0.5, 0.25, 0.25], [0.125, 0.75, 0.125], [0.25, 0.5, 0.25]])  # exact in any precision


def half(values):
    return torch.tensor(values, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)


def test_from_arrays():
    run = netsci.from_arrays(
        [half([WEIGHTS.tolist()]), [half(WEIGHTS.tolist())]],
        adjacency=half([[0, 1, 0], [0, 0, 1], [0, 0, 0]]),
        labels=torch.tensor([1, 0, 1], device=DEVICE),
        node_names=torch.tensor([7, 8, 9], device=DEVICE),
        node_data={"charge": half([0.5, -1, 2])},
    )
    np.testing.assert_array_equal(run.graph(aggregate="product").to_numpy(), WEIGHTS @ WEIGHTS)
    columns = {name: column.tolist() for name, column in run.input_graph.node_data.items()}
    assert columns == {"label": [1, 0, 1], "charge": [0.5, -1, 2], "name": ["7", "8", "9"]}
    assert run.input_graph.edges.tolist() == [[0, 1], [1, 2]]


def test_import_attention():
    padded = np.pad(WEIGHTS, (0, 1)).tolist()
    run = netsci.import_attention((half([[padded]] * 2),), padding=half([[1, 1, 1, 0]] * 2))
    np.testing.assert_array_equal(run.graph(sample=1).to_numpy(), WEIGHTS)


def test_the_options_of_save(tmp_path):
    subject = made("gat").to(DEVICE, torch.bfloat16)
    run, _ = subject.recorded(
        tmp_path / "run.h5",
        edge_index=[subject.inputs["edge_index"]],
        batch=torch.zeros(12, dtype=torch.long, device=DEVICE),
        labels=half([0, 1] * 6),
        node_data={"charge": half(range(12)), "listed": [list(half(range(12)))]},
        edge_data={"length": half(range(40))},
        sample_data={"score": half([0.5])},
        meta={"rate": half(0.25)},
    )
    graph = run.input_graph
    assert graph.node_data["charge"].tolist() == graph.node_data["listed"].tolist() == list(range(12))
    assert graph.node_data["label"].tolist() == [0, 1] * 6
    assert graph.edge_data["length"].tolist() == list(range(40))
    assert graph.sample_data["score"].tolist() == [0.5]


@pytest.mark.filterwarnings("ignore:nodes are named by token id")
def test_a_mask_and_a_target_for_each_sample(tmp_path):
    subject = made("llama").to(DEVICE, torch.bfloat16)
    mask = subject.inputs["attention_mask"].bfloat16()
    run, _ = subject.recorded(tmp_path / "run.h5", attention_mask=mask, labels=half([0.5, 2]))
    assert run.input_graph.sample_sizes.tolist() == [6, 4]
    assert run.input_graph.sample_data["target"].tolist() == [0.5, 2]
