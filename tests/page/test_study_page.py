"""The page on a study."""

from itertools import pairwise

import pytest
from browsing import WIDTHS, figure, least_text_height, section
from playwright.sync_api import expect

import netsci


@pytest.fixture(scope="module")
def html(study):
    return netsci.html_report(study)


def names_in(page):
    return [name.split()[0] for name in page.locator(".sortable td:first-child").all_text_contents()]


def test_a_study_sorts_by_any_column(opened, study, html):
    page = opened(html)
    masses = netsci.metrics(study, by="config", only="self_loops").set_index("variant").self_loop_mass
    for descending in (True, False):
        page.get_by_role("button", name="self_loop_mass").click()
        assert masses[names_in(page)].round(3).tolist() == sorted(masses.round(3), reverse=descending)
    page.select_option("#measure", label="modularity")
    expect(section(page, "Side by side")).to_contain_text("How separate the communities are")
    assert section(page, "Matrices").locator("canvas").count() == 5


def test_both_accuracies_are_given_and_told_apart(opened, study, html):
    page = opened(html)
    expect(section(page, "Configurations")).to_contain_text("that of the last epoch")
    column = page.locator(".sortable th").all_text_contents().index("test_accuracy_best_val")
    shown = page.locator(f".sortable td:nth-child({column + 1})").all_text_contents()
    best = netsci.metrics(study, only="self_loops").groupby("variant").test_accuracy_best_val.mean()
    assert [text[:5] for text in shown] == [f"{value:.3f}" for value in best[names_in(page)]]


@pytest.mark.parametrize("width", WIDTHS)
def test_names_stay_in_sight_and_axis_labels_stay_apart(opened, html, width):
    page = opened(html, width)
    page.locator(".table").evaluate("table => table.scrollTo(2000, 0)")
    name = page.locator(".sortable td").first.bounding_box()
    assert 0 <= name["x"] < 30 and name["width"] > 50
    for measure in ("test_score", "nonneighbor_ratio", "spectral_gap"):
        page.select_option("#measure", measure)
        ticks = [tick.bounding_box() for tick in figure(page, "sideBySide").locator(".tick").all()]
        assert ticks and all(one["x"] + one["width"] + 4 < other["x"] for one, other in pairwise(ticks))
        assert least_text_height(page) >= 10


def test_the_table_has_every_family_that_was_asked_for(opened, study):
    page = opened(netsci.html_report(study, only="centrality,communities,self_loops"))
    assert {"gini", "community_label_nmi"} <= set(page.locator(".sortable th").all_text_contents())
