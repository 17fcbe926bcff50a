"""What the analysis makes of cross attention, and of the recorder's warnings."""

import numpy as np
import pytest
import torch
from own.layers import Calls, Written, heads_of
from torch import nn

import netsci
from netsci.catalog import FAMILIES


@pytest.fixture
def translation(recorded):
    """Layer 2 attends from 3 target nodes to 5 source nodes."""
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
    return recorded(
        model, lambda: model(3 * torch.randn(2, 5, 8), 3 * torch.randn(2, 3, 8)), labels=[0, 1, 0, 1, 1]
    )


def test_measures_that_need_the_same_nodes_are_null_on_cross_attention(translation):
    table = netsci.metrics(translation, by="layer", only=FAMILIES, permutations=2)
    meaningless = ["self_loop_mass", "top_pagerank", "spectral_gap", "modularity", "community_label_nmi"]
    assert table.loc[0, meaningless].notna().all() and table.loc[2, meaningless].isna().all()
    assert table.loc[2].filter(like="modularity").isna().all()
    assert "cross attention" in table.notes[2] and "cross attention" not in table.notes[0]
    for measure in (netsci.pagerank, netsci.self_loop_mass, netsci.communities, netsci.spectrum):
        with pytest.raises(netsci.UndefinedError, match="cross attention"):
            measure(translation.graph(layer=2, sample=0))


def test_the_other_measures_are_those_of_the_block_from_queries_to_keys(translation):
    heads = heads_of(translation, 2, sample=1)[:, 5:, :5].astype(float)
    block, row = heads.mean(0), netsci.metrics(translation, by="sample", layer=2).iloc[1]
    shares = block.sum(0) / 3
    expected = {
        "row_entropy": -(block * np.log(block)).sum(1).mean(),
        "row_entropy_prior": np.log(5),
        "gini": abs(shares[:, None] - shares).sum() / (2 * 5),
        "gini_prior": 0,
        "uniform_distance": abs(block - 1 / 5).sum(1).mean() / 2,
        "head_similarity": np.corrcoef(heads.reshape(2, -1))[0, 1],
        "top_node": shares.argmax(),
    }
    assert dict(row[list(expected)]) == pytest.approx(expected, abs=1e-5)
    assert row.pattern_prior == "uniform"


@pytest.mark.parametrize(
    "command",
    [
        "info",
        "report",
        "report --by head",
        "report --without-references --layer 2",
        "report --format html --layer 2",
        "nodes --layer 2 --sample 0",
        "export --layer 2 --sample 0 -o cross.graphml",
        "plot --layer 2 --sample 0 -o figures",
    ],
)
def test_every_command_takes_cross_attention(translation, attngraph, command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    name, *options = command.split()
    finished = attngraph(name, translation.path, *options)
    assert finished.status == 0, finished.err
    if name in ("info", "report"):
        assert "cross attention" in finished.out
    elif name == "nodes":
        assert "in_strength" in finished.out
    else:
        assert list(tmp_path.glob("cross.graphml" if name == "export" else "figures/*.*"))


@pytest.mark.parametrize(
    "command", ["info", "report", "report --by head", "report --format csv", "report --format html"]
)
def test_the_warnings_outlive_the_terminal(recorded, attngraph, command):
    middle = Calls(lambda _, x: (x @ x.mT).sigmoid() @ x)
    model = nn.Sequential(Written(), middle, Written())
    with pytest.warns(UserWarning):
        run = recorded(model, lambda: model(torch.randn(2, 6, 8)))
    name, *options = command.split()
    text = " ".join(attngraph(name, run.path, *options).out.split())
    assert "left out of the recording: 1 (it mixes nodes" in text
    assert "1 between layers 0 and 1" in text
