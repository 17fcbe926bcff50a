"""Figures on a text, an image or a molecule, and of communities through the layers."""

import sys
from pathlib import Path

import numpy as np
import pictured
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image
from scipy.spatial.distance import pdist

import attention_capture as ac
import netsci
from examples import graph_of, planted_blocks
from netsci.present.figures.native.crowding import uncrowded

WORDS = ["the", "$cat^$", "sat", "down"]


def panels(figure):
    """By their titles. All of the figure must lie within its page."""
    FigureCanvasAgg(figure).draw()
    drawn, page = figure.get_tightbbox(), figure.bbox_inches
    assert page.contains(drawn.x0, drawn.y0) and page.contains(drawn.x1, drawn.y1)
    titled = {axes.get_title("left") or axes.get_title(): axes for axes in figure.axes}
    return {title: axes for title, axes in titled.items() if title}


def colour_at(axes, x, y):
    pixels = np.asarray(axes.figure.canvas.buffer_rgba())[::-1, :, :3]
    across, up = axes.transData.transform((x, y)).astype(int)
    return pixels[up, across].astype(int)


def words_of(axes):
    return {text.get_text(): text.get_position() for text in axes.texts}


def atoms_of(axes):
    return np.asarray(axes.collections[2].get_offsets())


def test_a_word_s_arc_and_shade_go_to_the_word_that_it_attends_to():
    graph = graph_of(np.eye(4)[[0, 0, 0, 1]], node_names=WORDS, mask="causal")
    drawn = panels(netsci.plot("text", graph, node="down"))
    words = words_of(own := drawn["Attention"])
    assert [*words] == ["the", "$cat^$", "100%", "sat", "down"]
    [arc] = own.collections[0].get_paths()
    assert arc.vertices[[0, -1], 0].tolist() == [words["down"][0], words["$cat^$"][0]]
    assert np.argmin([sum(box.get_facecolor()) for box in own.patches]) == 1
    assert [text.get_text() for text in drawn["Prior"].texts].count("25%") == 4


def test_a_translation_has_a_line_under_its_source(tmp_path):
    graph = pictured.translation(tmp_path / "run.h5").graph(layer=2)
    axes = panels(netsci.plot("text", graph))["Attention"]
    lines = [y for _, y in words_of(axes).values()]
    assert len(set(lines[:4])) == len(set(lines[4:])) == 1 and lines[0] < lines[4]
    arcs = axes.collections[0].get_paths()
    assert len(arcs) == 3 * 4 and all(arc.vertices[0, 1] > arc.vertices[-1, 1] for arc in arcs)


def test_a_long_text_is_wrapped_and_its_matrix_keeps_names():
    names = [f"word{number}" for number in range(150)]
    graph = graph_of(np.eye(150), node_names=names)
    assert [*words_of(panels(netsci.plot("text", graph))["Attention"])] == names
    ticks = [tick.get_text() for tick in netsci.plot("attention", graph).axes[0].get_yticklabels()]
    assert len(ticks) > 20 and set(ticks) < set(names)


def test_even_attention_is_not_black():
    [axes] = panels(netsci.plot("attention", graph_of(np.full((50, 50), 0.02)))).values()
    assert colour_at(axes, 25, 25).max() > 150


def test_the_attended_patch_is_brightest_and_marked_as_a_reference():
    graph = pictured.patches().graph()
    drawn = panels(netsci.plot("image", graph, image=pictured.photo()))
    assert colour_at(drawn["Input"], 0.5, 1.5).tolist() == [255, 0, 0]
    cells = [[colour_at(drawn["Attention"], x + 0.5, y + 0.5).sum() for x in range(4)] for y in range(3)]
    assert np.unravel_index(np.argmax(cells), (3, 4)) == (1, 2)
    drawn = panels(netsci.plot("image", graph, image=pictured.photo(), show="references"))
    assert [mark.get_xy() for mark in drawn["Attention: 1 marked get 61%"].patches] == [(2, 1)]


def test_a_recording_keeps_each_sample_s_image_and_its_influence_is_drawn(tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=(30, 40), patch_size=10, **sizes)
    model = transformers.ViTForImageClassification(config).eval()
    first = torch.tensor(pictured.photo()).permute(2, 0, 1) / 127.5 - 1
    pixels = torch.stack([first, first.flip(-1)])
    with ac.record(model) as recording:
        model(pixels)
    with pytest.raises(netsci.UsageError, match="one picture for each of the 2 samples"):
        recording.save(tmp_path / "run.h5", images=first)
    run = netsci.load(recording.save(tmp_path / "run.h5", images=pixels))
    netsci.verify(run, recording.replay(logits=lambda output: output.logits))
    drawn = panels(netsci.plot("image", run.graph(sample=1)))
    assert [*drawn] == ["Input", "Attention", "Prior", "True influence on the prediction"]
    assert colour_at(drawn["Input"], 0.5, 1.5).tolist() == [0, 0, 255]


def test_a_ring_is_a_regular_hexagon_and_bonds_have_their_order(tmp_path):
    axes = panels(netsci.plot("molecule", pictured.molecule(tmp_path / "run.h5").graph()))["Attention"]
    solid = np.array(axes.collections[0].get_segments())
    assert len(solid) == pictured.ORDERS.sum()
    np.testing.assert_allclose(np.hypot(*(solid[:, 0] - solid[:, 1]).T), 1, atol=0.02)
    distances = pdist(atoms_of(axes))
    assert np.isclose(distances, 3**0.5, atol=0.02).sum() == 6 + 2  # across the ring, and from the nitrile


def test_without_rdkit_a_molecule_is_drawn_and_the_extra_is_named(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    axes = panels(netsci.plot("molecule", pictured.molecule(tmp_path / "run.h5").graph()))["Attention"]
    assert pdist(atoms_of(axes)).min() > 0.6 and "[molecules]" in caplog.text


def test_atoms_that_lie_on_each_other_are_parted_and_the_others_stay():
    places = np.array([[0, 0], [1, 0], [2, 0], [1, 1], [1, 1.0], [5, 5], [5, 5]])
    moved = uncrowded(places, np.array([[0, 1], [1, 2], [1, 3], [1, 4]]))
    assert pdist(moved).min() > 0.65
    np.testing.assert_array_equal(moved[:3], places[:3])


def test_any_graph_is_drawn_at_its_own_coordinates(tmp_path):
    places = {"lon": [0, 10, 0], "lat": [0, 0, 30]}
    graph = graph_of(np.eye(3), node_names=["a", "b", "c"], node_data=places)
    (tmp_path / "places.csv").write_text("name,x,y\nc,0,30\na,0,0\nb,10,0\n")
    for coordinates in ("lon,lat", tmp_path / "places.csv", np.transpose([*places.values()])):
        words = words_of(panels(netsci.plot("molecule", graph, coordinates=coordinates))["Attention"])
        assert np.subtract([words["b"], words["c"]], words["a"]).tolist() == [[1, 0], [0, 3]]


def test_the_alluvial_figure_shows_two_planted_groups_become_three():
    layers = [planted_blocks(60, groups, 6)[0] for groups in (2, 3)]
    drawn = panels(netsci.plot("alluvial", netsci.from_arrays(layers).graph()))

    def blocks(title):
        return [round(block.get_center()[0]) for block in drawn[title].patches]

    assert blocks("Attention") == [0, 0, 1, 1, 1] and blocks("Prior") == [0, 1]
    heights = np.array([block.get_height() for block in drawn["Attention"].patches])
    np.testing.assert_allclose(heights / heights[0], np.array([30, 30, 20, 20, 20]) / 30)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("text", {"node": "the"}, "several nodes are 'the': give one of the numbers 0, 2"),
        ("text", {"show": "sinks"}, "thing to show"),
        ("image", {}, "no patches of an image"),
        ("molecule", {"coordinates": [[0, 0]]}, r"the shape \(3, 2\)"),
        ("molecule", {"coordinates": "lon,lat"}, "no file, nor two of the node attributes"),
        ("alluvial", {}, "only one layer"),
    ],
)
def test_a_figure_that_cannot_be_drawn_says_why(kind, options, message):
    with pytest.raises(netsci.AttngraphError, match=message):
        netsci.plot(kind, graph_of(np.eye(3), node_names=["the", "cat", "the"]), **options)


@pytest.mark.parametrize(("form", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_the_command_writes_each_format(attngraph, form, start):
    pictured.patches().save("run.h5")
    Image.fromarray(pictured.photo()).save("photo.png")
    command = ["plot", "run.h5", "--kind", "image", "--node", 3, "--format", form, "-o", "figures"]
    refused = attngraph(*command, "--image", "run.h5")
    assert refused.status != 0 and "the image must be a picture's file" in refused.err
    assert attngraph(*command, "--image", "photo.png").status == 0
    assert Path(f"figures/image.{form}").read_bytes().startswith(start)
