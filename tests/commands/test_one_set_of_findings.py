"""Text and page say the same findings, and every function takes a run's path."""

import html
import re

import numpy as np
import pytest

import netsci

BLOCKS, UNIFORM = np.kron(np.eye(3), np.full((4, 4), 0.25)), np.full((12, 12), 1 / 12)


def text_of(page):
    return " ".join(html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]+>", " ", page)).split())


def test_the_page_has_each_sentence_of_the_text_on_the_layers(attngraph):
    sink = (UNIFORM + np.tile(np.eye(12)[5], (12, 1))) / 2
    path = netsci.from_arrays(
        [BLOCKS, UNIFORM, sink], node_names=[f"{n}, {n} | a: b" for n in range(12)]
    ).save("a.h5")
    text, page = " ".join(attngraph("report", path).out.split()), text_of(netsci.html_report(path))
    for sentence in (
        "so its measures hide what is in layers 0, 2. This report takes the mean of the layers.",
        "Reference nodes: layer 2 (5, 5 | a: b).",
        "Communities: layer 0 (modularity 0.667, prior 0).",
    ):
        assert sentence in text and sentence in page


def test_a_finding_says_how_many_samples_it_rests_on():
    motif = np.zeros((5, 12), bool)
    motif[:2, :3] = True
    run = netsci.import_attention([np.tile(UNIFORM, (5, 1, 1, 1))])
    run.input_graph.node_data["motif"] = motif.ravel()
    assert "the prior gives it 25%. That is from 2 of 5 samples." in text_of(netsci.html_report(run))


def test_both_say_when_reference_nodes_may_be_luck(attngraph):
    keys = np.array([11, 11, 11, 11, 11, *range(7)])
    path = netsci.from_arrays([0.99 * np.eye(12)[keys] + 0.01 / 12]).save("a.h5")
    assert netsci.metrics(path).reference_nodes[0] == 1
    for said in (attngraph("report", path).out, text_of(netsci.html_report(path))):
        assert "than luck could give it" in said


@pytest.mark.parametrize(
    "function",
    [
        lambda run: netsci.head_roles(run).to_csv(),
        lambda run: netsci.layer_profile(run).findings,
        lambda run: netsci.layer_communities(run, sample=0).tolist(),
        lambda run: netsci.persistence(run).by_layer.to_csv(),
        lambda run: netsci.routes(run, 0, 1, sample=0).to_csv(),
        lambda run: netsci.head_recovery(run, [np.eye(12, k=1)] * 4).heads.to_csv(),
        lambda run: netsci.contrast(run, [0, 0, 1, 1], only="self_loops").to_csv(),
    ],
)
def test_a_path_gives_what_its_run_gives(tmp_path, function):
    weights = np.random.default_rng(0).dirichlet(np.ones(12), (2, 4, 2, 12))
    path = netsci.import_attention(list(weights)).save(str(tmp_path / "a.h5"))
    assert path == tmp_path / "a.h5"
    assert function(str(path)) == function(path) == function(netsci.load(path))
    with pytest.raises(netsci.UsageError, match="give a run or the path of its file, not a ndarray"):
        function(weights)


def test_an_error_names_the_keyword_in_python_and_the_flag_in_a_command(attngraph):
    path = netsci.import_attention([np.tile(UNIFORM, (2, 1, 1, 1))]).save("a.h5")
    with pytest.raises(netsci.UsageError, match="choose one with `sample=`"):
        netsci.load(path).graph()
    assert "choose one with --sample" in attngraph("export", path, "-o", "a.graphml").err
