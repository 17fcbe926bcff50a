"""What a recorded run knows of its nodes and samples."""

import base64
import gzip
import re

import numpy as np
import pytest
import torch
import transformers
from own.architectures.of_transformers import from_config
from own.layers import Calls, Written, close
from torch import nn

import netsci
from attention_capture import AttngraphError

PADDING = torch.tensor([[0, 0, 0, 0], [0, 0, 1, 1]]).bool()


@pytest.fixture
def annotated(recorded):
    """Two passes, each over samples of 4 and of 2 nodes."""
    layer, x = nn.MultiheadAttention(8, 2, batch_first=True), torch.randn(2, 4, 8)
    return lambda **options: recorded(layer, lambda: [layer(x, x, x, PADDING) for _ in range(2)], **options)


@pytest.mark.parametrize(
    "motif",
    [
        [True, False, False, False, False, True] * 2,
        [[True, False, False, False], [False, True]] * 2,
        torch.tensor([[1, 0, 0, 0], [0, 1, 1, 1]] * 2).bool(),
    ],
)
def test_node_data_comes_flat_by_sample_or_padded(annotated, motif):
    graph = annotated(node_data={"motif": motif}).graph(sample=3)
    assert graph.node_data["motif"].tolist() == [False, True]
    assert netsci.motif_recovery(graph).node_share == 0.5


@pytest.mark.parametrize(
    "target", [[1, 0, 0, 1], [torch.tensor([1, 0]), torch.tensor([0, 1])], np.eye(2).reshape(4, 1)]
)
def test_sample_data_comes_flat_or_by_pass_and_chooses_samples(annotated, target):
    run = annotated(sample_data={"target": target, "source": list("abcd")})
    table = netsci.metrics(run, by="sample", only="self_loops", where={"target": 1})
    assert (list(table["sample"]), list(table.sample_source)) == ([0, 3], ["a", "d"])


def test_a_marked_extra_token_is_the_readout(annotated):
    graph = annotated(extra_tokens=[[0, 1, 0, 0], [0, 1]] * 2).graph(sample=0)
    row = graph.to_numpy()[1, [0, 2, 3]]
    close(netsci.readout_attention(graph)[[0, 2, 3]], row / row.sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"node_data": {"motif": [1, 0]}}, r"node_data\['motif'\] needs a value for each of the 12 nodes"),
        ({"node_data": {"motif": 3}}, "each of the 12 nodes"),
        ({"node_data": [1] * 12}, "must map the names"),
        ({"node_data": {"sequence": [1] * 12}}, "'sequence' is set by the recorder"),
        ({"sample_data": {"target": [1, 0]}}, "each of the 4 samples, and has 2"),
        ({"extra_tokens": range(12)}, "true or false"),
        ({"labels": {"user": [1]}}, "node type 'user'"),
    ],
)
def test_annotations_that_do_not_fit_are_refused(annotated, options, message):
    with pytest.raises(AttngraphError, match=message):
        annotated(**options)


def test_cls_registers_and_the_grid_of_a_vision_transformer(recorded):
    model, images = from_config("dinov2_with_registers", num_register_tokens=2), torch.randn(1, 3, 16, 24)
    graph = recorded(model, lambda: model(images), node_data={"motif": np.arange(6) == 4}).graph(layer=1)
    nodes = {name: column.tolist() for name, column in graph.node_data.items()}
    assert nodes["token_role"] == ["cls", "register", "register"] + [""] * 6
    assert (nodes["patch_row"][3:], nodes["patch_column"][3:]) == ([0, 0, 0, 1, 1, 1], [0, 1, 2] * 2)
    assert nodes["motif"].index(True) == 7
    row = graph.to_numpy()[0, 3:]
    close(netsci.readout_attention(graph)[3:], row / row.sum())


@pytest.mark.parametrize(
    "cut",
    [
        lambda images: nn.functional.unfold(images, 2, stride=2).mT,
        lambda images: images.view(2, 2, 2, 2, 3, 2).permute(0, 2, 4, 3, 5, 1).reshape(2, 6, 8),
    ],
)
def test_patches_that_the_model_cuts_itself_have_their_grid_and_registers_are_no_readout(recorded, cut):
    def forward(self, images):
        return self.layer(torch.cat([self.embed(cut(images)), self.registers.expand(2, 1, 8)], 1))

    model = Calls(forward, embed=nn.Linear(8, 8), registers=nn.Parameter(torch.randn(8)), layer=Written())
    graph = recorded(model, lambda: model(torch.randn(2, 2, 4, 6))).graph(sample=1)
    assert graph.node_data["patch_column"].tolist() == [0, 1, 2, 0, 1, 2, -1]
    received = model.layer.own[1].mean(0).sum(0)[:6]
    close(netsci.readout_attention(graph)[:6], received / received.sum())


def test_pictures_show_tokens_as_text_and_names_stay_as_in_the_vocabulary(recorded):
    spelling = ["A", "ĠcafÃ©", "Ã", "¼", "Ċ"]  # ü is two tokens
    tokenizer = transformers.GPT2Tokenizer(
        vocab={token: id_ for id_, token in enumerate(spelling)}, merges=[]
    )
    model = from_config("gpt2")
    run = recorded(model, lambda: model(torch.arange(5)[None]), reading={"tokenizer": tokenizer})
    assert run.graph().node_names.tolist() == spelling
    assert run.graph().node_data["text"].tolist() == ["A", "café", "ü", "ü", "↵"]
    [packed] = re.findall('class="sample">(.*?)<', netsci.html_report(run))
    shown = gzip.decompress(base64.b64decode(packed)).decode()
    assert '["A","café","ü","ü","↵"]' in shown
