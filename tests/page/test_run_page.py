"""The page on one run: what it says, and how its figures follow the selection."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from browsing import WIDTHS, bars, choose, click_at, figure, section
from playwright.sync_api import expect

import attention_capture as ac
import netsci
from examples import graph_set

NAMES = ["<script>alert(1)", "</script><b>", "__proto__", "{{ 7 * 7 }}", "'\"]+x", "<img src=//a.invalid>"]
WORDS = ["the", "cat", "sat", "on", "my", "mat"]


def shifted(by, size=6, own=0.3):
    """Each node gives `own` to itself, and the rest to the node `by` places on."""
    return own * np.eye(size) + (1 - own) * np.roll(np.eye(size), by, axis=1)


@pytest.fixture(scope="module")
def sentence():
    """Head h of layer l looks 2 * l + h + 1 words on."""
    layers = [[shifted(1), shifted(2)], [shifted(3), shifted(4)]]
    return netsci.html_report(netsci.from_arrays(layers, node_names=WORDS))


def test_a_verified_run_has_its_results_heads_and_orders(opened, dl_file, tmp_path):
    path = shutil.copy(dl_file, tmp_path)
    netsci.verify(run := netsci.load(path), ac.rebuild(path), rows=4)
    page = opened(netsci.html_report(path))
    expect(section(page, "What was found")).to_contain_text("Replacing attention by its prior moves")
    expect(section(page, "Do the predictions")).to_contain_text("silence layer 1, head 0")
    page.select_option("#measure", label="gini")
    gini = netsci.concentration(run.graph(layer=1, head=0)).gini
    cell = page.locator(".grid [data-view='1.0']")
    expect(cell).to_contain_text(f"{gini:.3f}")
    cell.click()
    expect(figure(page, "view")).to_contain_text("Layer 1, head 0")
    page.select_option("#order", label="label")
    expect(figure(page, "matrices").locator(".panel").first.locator(".border")).to_have_count(4)


@pytest.mark.parametrize("width", WIDTHS)
def test_a_click_on_a_word_and_on_a_head_drives_every_figure(opened, sentence, width):
    page = opened(sentence, width)
    page.locator(".grid [data-view='1.0']").click()
    page.locator(".tokens").first.get_by_text("cat").click()
    assert bars(page, "keys") == [("my", "70%"), ("itself", "30%")]
    page.locator(".grid [data-view='0.1']").click()
    assert bars(page, "keys") == [("on", "70%"), ("itself", "30%")]
    assert bars(page, "queries") == [("mat", "70%"), ("itself", "30%")]
    assert [page.input_value(name) for name in ("#layer", "#head", "#node")] == ["0", "0.1", "1"]
    expect(page.locator(".tokens").first.get_by_text("on")).to_have_attribute("data-tip", "on: 70%")
    for matrix in figure(page, "matrices").locator(".panel").all():
        cells, row = (matrix.locator(name).bounding_box() for name in (".cells", ".chosen-row"))
        assert row["y"] - cells["y"] == pytest.approx(cells["height"] / 6, abs=3)
    click_at(page, figure(page, "matrices").locator(".cells").first, 4.5 / 6, 2.5 / 6)
    assert bars(page, "keys") == [("my", "70%"), ("itself", "30%")]
    expect(page.locator("#tip")).to_have_text("sat → my: 70%")


def test_whole_layers_and_aggregates_can_be_chosen(opened, sentence):
    page = opened(sentence)
    choose(page, layer="layer 1", node="the")
    assert bars(page, "keys") == [("on", "35%"), ("my", "35%"), ("itself", "30%")]
    choose(page, layer="mean of layers 0-1")
    assert dict(bars(page, "keys")).keys() == {"itself", "cat", "sat", "on", "my"}
    choose(page, layer="product of layers 0-1")
    assert dict(bars(page, "keys"))["itself"] == "21%"  # it stays twice, or goes 4 + 2: 0.3² + 0.35²


def test_names_stay_text_and_a_bar_leads_to_its_node(opened):
    run = netsci.from_arrays([shifted(1)], adjacency=np.eye(6, k=1), node_names=NAMES, labels=NAMES[:2] * 3)
    page = opened(netsci.html_report(run))
    assert page.locator("#node option").all_text_contents() == ["all nodes", *NAMES]
    for node in range(6):
        page.select_option("#node", str(node))
        expect(page.locator("#bars-keys h3")).to_have_text(f"{NAMES[node]} attends to")
        assert bars(page, "keys")[0] == (NAMES[(node + 1) % 6], "70%")
        assert bars(page, "queries")[0] == (NAMES[node - 1], "70%")
    page.locator("#bars-keys button").first.click()
    expect(page.locator("#node")).to_have_value("0")
    expect(page.locator("#tip")).to_contain_text("prior")
    assert page.locator("b, img").count() == 0


def test_a_study_sorts_by_any_column(opened, study):
    page = opened(netsci.html_report(study))
    masses = netsci.metrics(study, by="config", only="self_loops").set_index("variant").self_loop_mass
    for descending in (True, False):
        page.get_by_role("button", name="self_loop_mass").click()
        names = [name.split()[0] for name in page.locator(".sortable td:first-child").all_text_contents()]
        assert masses[names].round(3).tolist() == sorted(masses.round(3), reverse=descending)
    page.select_option("#measure", label="modularity")
    expect(section(page, "Side by side")).to_contain_text("How separate the communities are")
    assert section(page, "Matrices").locator("canvas").count() == 5


def test_molecules_have_a_choice_of_sample(opened, tmp_path):
    data = ac.GraphSet.from_pyg("toy", graph_set())
    config = ac.Config(variant="sat", readout="cls", layers=2, width=8, epochs=1)
    page = opened(netsci.html_report(ac.capture(data, config, tmp_path, split="all"), sample=1))
    atoms = figure(page, "space").locator("svg").first.locator("[data-node]")
    expect(atoms).to_have_count(6)
    page.select_option("#sample", index=2)
    expect(atoms).to_have_count(11)


def test_tokens_are_shaded_by_attention_and_by_the_prior(opened):
    page = opened(netsci.html_report(netsci.from_arrays([np.eye(6)[[0] * 6]], node_names=NAMES)))
    own, prior = (
        [token.get_attribute("style") for token in page.locator(".tokens").nth(place).locator("span").all()]
        for place in (0, 1)
    )
    assert own[0] != own[1] and len(set(own[1:])) == 1
    assert len(set(prior)) == 1 and prior[0] != own[0]


def test_the_page_gives_the_command_that_makes_it_again(attngraph, opened, dl_file):
    options = shlex.split("--aggregate rollout --layer 0-1 --without-references --only self_loops,spectra")
    assert attngraph("report", dl_file, *options, "--max-size", "2MB", "-o", "first.html").status == 0
    command = section(opened(Path("first.html").read_text("utf-8")), "Provenance").locator("pre")
    assert attngraph(*shlex.split(command.text_content())[1:]).status == 0
    assert Path("report.html").read_bytes() == Path("first.html").read_bytes()


def test_notebook_reprs_escape_names(dl_file):
    run = netsci.from_arrays([np.eye(2)], node_data={"<b>": [1, 2]})
    assert "&lt;b&gt;" in run._repr_html_()
    assert "data:image/png" in netsci.load(dl_file).graph()._repr_html_()
