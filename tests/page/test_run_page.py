"""The page on one run: what it says, and how its figures follow the selection."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from browsing import WIDTHS, bars, choose, click_at, figure, pixels_of, section
from playwright.sync_api import expect

import attention_capture as ac
import netsci
from examples import attention, planted_blocks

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
    expect(section(page, "What was found")).to_contain_text("Verified: test accuracy moves")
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


@pytest.mark.parametrize("width", WIDTHS)
def test_the_keyboard_alone_chooses_a_layer_a_node_and_a_head(opened, sentence, width):
    page = opened(sentence, width)
    for key in ("Tab", "End"):  # the last of the aggregates and layers
        page.keyboard.press(key)
    expect(figure(page, "view")).to_contain_text("Layer 1.")
    for key in ("Tab", "Tab", "Tab", "Escape", "ArrowRight", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert bars(page, "keys") == [("the", "35%"), ("mat", "35%"), ("itself", "30%")]
    page.locator(".grid [tabindex='0']").focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowUp"):
        page.keyboard.press(key)
    expect(figure(page, "view")).to_contain_text("Layer 0, head 1")
    assert bars(page, "keys")[0] == ("my", "70%")


def test_the_bars_keep_a_node_itself_and_count_ties(opened):
    weights = np.zeros((115, 115))
    weights[:, 66], weights[66, 86] = 1, 2.5e-8
    page = opened(netsci.html_report(netsci.from_arrays([weights], adjacency=weights)))
    assert bars(page, "keys") == [("itself", "100%"), ("86", "<0.001%")]
    own, other = (bar.bounding_box()["width"] for bar in page.locator("#bars-keys .bar").all())
    assert own > 100 and other < 1
    assert len(bars(page, "queries")) == 6
    expect(page.locator("#bars-queries")).to_contain_text("And 109 more at 100%")


def test_a_collapsed_product_opens_on_a_layer_that_shows_something(opened):
    blocks, _ = planted_blocks(24, 3, 4)
    page = opened(netsci.html_report(netsci.from_arrays([np.full((24, 24), 1 / 24), blocks])))
    assert page.input_value("#layer") == "1"
    expect(figure(page, "view")).to_contain_text("has collapsed")


def test_sorted_matrices_name_nodes_and_even_attention_is_not_black(opened):
    even = np.full((60, 60), 1 / 60)
    page = opened(netsci.html_report(netsci.from_arrays([even], adjacency=np.eye(60), labels=[1, 0] * 30)))
    choose(page, node="4", order="label")
    panel = figure(page, "matrices").locator(".panel").nth(1)
    assert panel.locator(".tick").all_text_contents() == ["4", "4"]
    cells, row = (panel.locator(name).bounding_box() for name in (".cells", ".chosen-row"))
    assert (row["y"] + row["height"] / 2 - cells["y"]) / cells["height"] == pytest.approx(32.5 / 60, abs=0.01)
    assert np.median(pixels_of(panel.locator(".cells")).max(axis=2)) > 200


def test_a_long_text_keeps_names_on_its_matrix_and_hover_gives_the_rest(opened):
    names = [f"w{number}" for number in range(80)]
    page = opened(netsci.html_report(netsci.from_arrays([shifted(1, 80)], node_names=names)))
    panel = figure(page, "matrices").locator(".panel").first
    assert len(set(panel.locator(".tick").all_text_contents()) & set(names)) >= 20
    click_at(page, panel.locator(".cells"), 44.5 / 80, 43.5 / 80)
    expect(page.locator("#tip")).to_have_text("w43 → w44: 70%")


def test_the_routes_are_those_of_the_library_and_a_step_leads_to_its_head(opened):
    layers = [[attention("asymmetric", 8, 2 * layer + head) for head in (0, 1)] for layer in range(3)]
    run = netsci.from_arrays(layers)
    page = opened(netsci.html_report(run))
    choose(page, node="2", key="5")
    routes = netsci.routes(run, 2, 5, aggregate="rollout").head(5)
    shares = [float(text[:-1]) / 100 for text in page.locator(".route td:first-child").all_text_contents()]
    assert shares == pytest.approx(routes.share.tolist(), rel=0.05)  # two digits
    steps = zip(routes.layers[0], routes.heads[0], strict=True)
    expected = [f"{layer}.{head}" for layer, head in steps if head != "residual"]
    buttons = page.locator(".route").first.locator("button")
    assert buttons.all_text_contents() == expected
    buttons.first.click()
    assert page.input_value("#head") == expected[0]


def test_influence_is_true_where_it_was_measured_and_else_fitted_with_its_error(opened, dl_file, tmp_path):
    path = shutil.copy(dl_file, tmp_path)
    results = netsci.verify(run := netsci.load(path), ac.rebuild(path), rows=8)
    page = opened(netsci.html_report(path))
    choose(page, node=str(results.rows[0]))
    expect(page.locator("#bars-influence h3")).to_have_text("True influence")
    other = min(set(range(60)) - set(results.rows))
    choose(page, node=str(other))
    expect(page.locator("#bars-influence h3")).to_contain_text("Fitted influence (error ")
    row = run.graph(aggregate="fitted").to_numpy()[other]
    assert float(bars(page, "influence")[0][1][:-1]) / 100 == pytest.approx(row.max() / row.sum(), rel=0.05)
    choose(page, layer="fitted of layers 0-1")
    expect(figure(page, "view")).to_contain_text("true influence on rows that its fit did not see")
    assert ("flow" in page.locator("#measure option").all_text_contents()) == results.attention_adds

    page = opened(netsci.html_report(path, aggregate="influence"))
    expect(figure(page, "view")).to_contain_text("influence on all nodes, and verify measured it for 8.")
    assert "true influence" not in page.locator("#layer option").all_text_contents()
