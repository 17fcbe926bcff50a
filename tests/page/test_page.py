"""The HTML report in headless Chromium."""

import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import attention_capture as ac
import netsci
from examples import graph_set

NAMES = ["<script>alert(1)", "</script><b>", "__proto__", "{{ 7 * 7 }}", "'\"]+x", "<img src=//a.invalid>"]


@pytest.fixture(scope="module")
def browser():
    if (path := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens some HTML. Afterwards it must have logged nothing, asked for nothing and raised no dialog."""
    page, events = browser.new_page(viewport={"width": 1366, "height": 768}, offline=True), []
    page.on("console", lambda message: events.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or events.append(request.url))
    for kind in ("pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))

    def open_html(html):
        (tmp_path / "page.html").write_text(html, "utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector("body[data-drawn]", timeout=60_000)
        assert page.evaluate("document.documentElement.scrollWidth") <= 1366
        return page

    yield open_html
    page.close()
    assert events == []


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def picture_in(part):
    return part.locator("svg image").last.evaluate("image => image.href.baseVal")


def test_the_controls_of_a_run(opened, dl_file, tmp_path):
    path = shutil.copy(dl_file, tmp_path)
    netsci.verify(run := netsci.load(path), ac.rebuild(path), rows=4)
    page = opened(netsci.html_report(path))
    expect(section(page, "What was found")).to_contain_text("Replacing attention by its prior moves")
    expect(section(page, "Do the predictions")).to_contain_text("silence layer 1, head 0")
    heads = section(page, "Layers and heads")
    first = picture_in(heads)
    page.select_option("#measure", label="gini")
    gini = netsci.concentration(run.graph(layer=1, head=0)).gini
    heads.locator("svg text", has_text=f"{gini:.3f}").click()
    expect(heads.locator("figure").last).to_contain_text("layer 1, head 0")
    assert picture_in(heads) != first
    page.select_option("#order", label="label")
    borders = section(page, "The matrix").locator("figure").first.locator(".mark-rule.role-mark line")
    expect(borders).to_have_count(8)


def test_names_stay_text_and_a_node_shows_its_partners(opened):
    weights = 0.3 * np.eye(6) + 0.7 * np.roll(np.eye(6), 1, axis=1)
    run = netsci.from_arrays([weights], adjacency=np.eye(6, k=1), node_names=NAMES, labels=NAMES[:2] * 3)
    page = opened(netsci.html_report(run))
    assert page.locator("#node option").all_text_contents() == NAMES
    network = section(page, "The network")
    for node in range(6):
        page.select_option("#node", index=node)
        expect(network).to_contain_text(f"{NAMES[node]} attends to")
        partners = network.locator("[aria-label^='Y-axis'] .role-axis-label text")
        expect(partners).to_have_text([NAMES[(node + 1) % 6], NAMES[node - 1]])
    network.locator(".mark-rect.role-mark path").first.click()
    expect(page.locator("#node")).to_have_value("0")
    expect(page.locator("#vg-tooltip-element")).to_contain_text("share")
    assert page.locator("b, img").count() == 0


def test_a_study_sorts_by_any_column(opened, study):
    page = opened(netsci.html_report(study))
    masses = netsci.metrics(study, by="config", only="self_loops").set_index("variant").self_loop_mass
    for descending in (True, False):
        page.get_by_role("button", name="self_loop_mass").click()
        shown = masses[page.locator(".sortable td:nth-child(2)").all_text_contents()].round(3).tolist()
        assert shown == sorted(masses.round(3), reverse=descending)
    page.select_option("#measure", label="modularity")
    expect(section(page, "Side by side")).to_contain_text("how separate the communities are")
    assert section(page, "Matrices").locator("svg image").count() == 5


def test_molecules_and_sentences_have_a_choice_of_sample(opened, tmp_path):
    data = ac.GraphSet.from_pyg("toy", graph_set())
    config = ac.Config(variant="sat", readout="cls", layers=2, width=8, epochs=1)
    page = opened(netsci.html_report(ac.capture(data, config, tmp_path, split="all"), sample=1))
    atoms = section(page, "Samples").locator(".mark-symbol.role-mark path")
    expect(atoms).to_have_count(6)
    page.select_option("#sample", index=2)
    expect(atoms).to_have_count(11)
    page = opened(netsci.html_report(netsci.from_arrays([np.eye(6)[[0] * 6]], node_names=NAMES)))
    tokens = section(page, "Samples").locator(".mark-rect.role-mark path")
    fills = [token.get_attribute("fill") for token in tokens.all()]
    assert fills[0] != fills[1] and len(set(fills[1:])) == 1
    page.select_option("#view", label="the prior")
    expect(tokens.first).not_to_have_attribute("fill", fills[0])


def test_the_page_gives_the_command_that_makes_it_again(attngraph, opened, dl_file):
    options = [
        "--aggregate",
        "rollout",
        "--layer",
        "0-1",
        "--without-references",
        "--only",
        "self_loops,spectra",
    ]
    assert attngraph("report", dl_file, *options, "-o", "first.html").status == 0
    command = opened(Path("first.html").read_text("utf-8")).locator("pre").text_content()
    assert attngraph(*shlex.split(command)[1:]).status == 0
    assert Path("report.html").read_bytes() == Path("first.html").read_bytes()


def test_notebook_reprs_escape_names(dl_file):
    run = netsci.from_arrays([np.eye(2)], node_data={"<b>": [1, 2]})
    assert "&lt;b&gt;" in run._repr_html_()
    assert "data:image/png" in netsci.load(dl_file).graph()._repr_html_()
