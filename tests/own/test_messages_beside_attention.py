"""A report says when its graph leaves out the messages that a model passes beside attention."""

import pytest
import torch
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import GATConv, GCNConv, GPSConv

import attention_capture
import netsci

SAID = "the model also passes messages beside attention, and this graph leaves those out"


@pytest.mark.parametrize(
    ("make", "passes_messages"),
    [
        (lambda: GPSConv(34, GCNConv(34, 34), heads=2), True),
        (lambda: GPSConv(34, GATConv(34, 34), heads=2), False),
        (lambda: GPSConv(34, None, heads=2), False),
        (lambda: GATConv(34, 4), False),
    ],
)
def test_a_recorded_model(tmp_path, make, passes_messages):
    club, model = KarateClub()[0], make().eval()
    with torch.no_grad(), attention_capture.record(model) as recording:
        model(club.x, club.edge_index)
    table = netsci.metrics(recording.save(tmp_path / "run.h5"), only="self_loops")
    assert all((SAID in notes) == passes_messages for notes in table.notes)


@pytest.mark.parametrize(
    ("options", "passes_messages"),
    [({"variant": "sat"}, True), ({"variant": "sat", "k": 0}, False), ({"variant": "dl"}, False)],
)
def test_a_built_in_model(tmp_path, options, passes_messages):
    config = attention_capture.Config(layers=1, heads=1, epochs=1, **options)
    path = attention_capture.capture(attention_capture.planted_graph(), config, tmp_path / "run.h5")
    assert (SAID in netsci.metrics(path, only="self_loops").notes[0]) == passes_messages
