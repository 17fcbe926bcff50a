"""Samples laid over each other, against means taken by hand."""

import numpy as np
import pytest
from scipy import sparse

import examples
import netsci
from attngraph_store.matrices.matrix import SparseMatrix, densify
from attngraph_store.matrices.samples import packed_squares
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record

TEXTS = ["the cat sat", "the old dog also ran", "a bird"]
ROLES = ["", "noun", "verb", "", "", "noun", "", "verb", "", "noun"]
BOUNDS = np.array([0, 3, 8, 10])
WEIGHTS = [[examples.attention("causal", size, seed=head) for head in range(2)] for size in (3, 5, 2)]


def sentences(is_sparse=False, **more):
    node_data = {"name": np.array(" ".join(TEXTS).split(), object), "role": np.array(ROLES, object), **more}
    graph = InputGraph(10, node_data=node_data, offsets=BOUNDS, sample_data={"target": np.array([0, 0, 1])})
    heads = packed_squares(np.concatenate([np.ravel(each) for each in WEIGHTS]), BOUNDS, 2)
    if is_sparse:
        heads = [SparseMatrix.from_scipy(sparse.block_diag(each)) for each in zip(*WEIGHTS, strict=True)]
    return netsci.Run(Record(graph, [Layer("only", heads, Prior("causal"))]))


def mean_by_hand(matrices, labels, places):
    def entry(query, key):
        return np.mean(
            [
                matrix[own == query][:, own == key].sum(axis=1).mean()
                for matrix, own in zip(matrices, np.split(np.array(labels), BOUNDS[1:-1]), strict=True)
                if query in own
            ]
        )

    return [[entry(query, key) for key in places] for query in places]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("by", "labels", "places"),
    [
        ("role", ROLES, ["", "noun", "verb"]),
        ("position", [0, 1, 2, 0, 1, 2, 3, 4, 0, 1], range(5)),
        ("end", [2, 3, 4, 0, 1, 2, 3, 4, 3, 4], range(5)),
    ],
)
def test_attention_and_prior_are_summed_over_keys_and_averaged_over_queries(is_sparse, by, labels, places):
    graph = netsci.average_samples(sentences(is_sparse), by).graph(layer=0, head=1)
    causal = [examples.normalised(np.tri(size)) for size in (3, 5, 2)]
    assert np.allclose(graph.to_numpy(), mean_by_hand([each[1] for each in WEIGHTS], labels, places))
    assert np.allclose(graph.prior.to_numpy(), mean_by_hand(causal, labels, places))
    assert np.allclose(graph.to_numpy().sum(axis=1), 1)


def test_places_keep_what_the_chosen_samples_share_and_the_average_can_be_saved(tmp_path):
    run = sentences(is_noun=np.array(ROLES) == "noun")
    by_role = netsci.load(netsci.average_samples(run, "role").save(tmp_path / "mean.h5"))
    assert by_role.graph().node_names.tolist() == ["(other)", "noun", "verb"]
    assert by_role.graph().node_data["is_noun"].tolist() == [False, True, False]
    some = netsci.average_samples(run, where={"target": 0})
    assert some.graph().node_names.tolist() == ["the", "#1", "#2", "also", "ran"]
    assert "is_noun" not in some.graph().node_data and some.provenance["averaged_samples"] == 2
    assert netsci.average_samples(run, where={"target": 1}).size == 2


def test_the_edges_stay_only_if_every_sample_has_them():
    def mean(edges):
        graph = InputGraph(4, np.array(edges), offsets=np.array([0, 2, 4]))
        layer = Layer("only", packed_squares(np.full(8, 0.5), graph.offsets, 1))
        return netsci.average_samples(netsci.Run(Record(graph, [layer]))).graph()

    assert densify(mean([[0, 2], [1, 3]]).adjacency()).tolist() == [[False, True], [False, False]]
    assert not mean([[0, 3], [1, 2]]).has_input_graph


def test_the_commands_take_the_average_in_place_of_a_sample(attngraph):
    path = sentences().save("run.h5")
    assert attngraph("export", path, "--align", "role", "-o", "mean.npy").status == 0
    expected = mean_by_hand([np.mean(each, axis=0) for each in WEIGHTS], ROLES, ["", "noun", "verb"])
    assert np.allclose(np.load("mean.npy"), expected)
    for command in (["nodes"], ["routes", "--query", "verb", "--key", "noun"]):
        assert "verb" in attngraph(*command, path, "--align", "role").out
    assert attngraph("layers", path, "--align", "end").status == 0
    assert "position, end, name, role, and not by 'rol'" in attngraph("nodes", path, "--align", "rol").err
    assert "give one of them" in attngraph("nodes", path, "--align", "role", "--sample", 0).err
