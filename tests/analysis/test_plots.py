import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy import sparse

import netsci
from examples import attention, graph_of
from netsci.present.figures.figures import KINDS


def rendered(figure):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[::-1, :, :3].mean(axis=2)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_a_labelled_panel_for_each_run_within_the_figure(study, kind):
    graphs = [netsci.load(study / f"planted-n60-{name}-2L2H-seed0.h5").graph() for name in ("sl", "dl")]
    figure = netsci.plot(kind, graphs)
    rendered(figure)
    titles = [axes.get_title() for axes in figure.axes]
    assert titles[-2:] == ["planted-n60 SL 2L2H, seed 0", "planted-n60 DL 2L2H, seed 0"]
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in figure.axes)
    drawn, page = figure.get_tightbbox(), figure.bbox_inches
    assert page.contains(drawn.x0, drawn.y0) and page.contains(drawn.x1, drawn.y1)


@pytest.mark.parametrize("kind", ["matrices", "attention"])
def test_one_column_and_the_diagonal_stay_visible_among_thousands(kind):
    size = 3000
    column = sparse.csr_array((np.ones(size), (np.arange(size), np.full(size, 2001))), (size, size))
    weights = (column + sparse.eye_array(size)) / 2
    figure = netsci.plot(kind, netsci.from_arrays([weights], adjacency=column).graph())
    pixels, axes = rendered(figure), figure.axes[-1]

    def darkest_near(key, query):
        x, y = axes.transData.transform((key, query)).round().astype(int)
        return pixels[y - 2 : y + 3, x - 2 : x + 3].min()

    for query in range(100, size, 200):
        assert darkest_near(2001, query) < 100
        assert darkest_near(query, query) < 100
    assert darkest_near(500, 2500) > 240


def test_the_pair_panel_counts_every_pair_and_shows_their_correlation():
    heads = [attention("asymmetric"), attention("causal")]
    [axes] = netsci.plot("heads", netsci.from_arrays([heads]).graph()).axes
    assert axes.images[0].get_array().sum() == 24 * 25 / 2
    assert (
        axes.get_xlabel().splitlines()[1]
        == f"r of raw weights = {np.corrcoef(np.reshape(heads, (2, -1)))[0, 1]:.2f}"
    )


def test_a_figure_that_does_not_apply_says_why():
    with pytest.raises(netsci.UndefinedError, match="no input graph"):
        netsci.plot("hops", graph_of(np.eye(3)))
