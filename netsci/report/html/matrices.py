"""The adjacency, the attention and its prior, side by side."""

from ...core.graph import Graph
from ...export.pictures import WeightScale, picture
from ...export.raster import MOST_CELLS, Raster, largest_weights
from .orders import Orders
from .pictures import colour_bar, matrix
from .section import Chart, Section, chosen


def matrices(graph: Graph, orders: Orders) -> Section:
    rasters = orders.rasters(MOST_CELLS)
    attention, prior = (largest_weights(each, rasters) for each in (graph, graph.prior))
    scale = WeightScale.of([*attention, *prior], graph.size)

    def panel(title: str, urls: list[str], *legend: Chart) -> Chart:
        table = {"order": range(len(urls)), "url": urls, "reach": [raster.reach for raster in rasters]}
        over = [*orders.borders(), *legend]
        return matrix(title, table, chosen(orders.control), over=over, **orders.axis) | {
            "params": orders.params
        }

    panels = [
        panel("Attention", [*map(scale.draw, attention)]),
        panel(
            "Prior: mask and bias alone",
            [*map(scale.draw, prior)],
            colour_bar(scale, weight_title(rasters[0])),
        ),
    ]
    if graph.has_input_graph:
        shades = [raster.shade(raster.count(graph.adjacency())) for raster in rasters]
        panels.insert(0, panel("Adjacency", [picture(shade, "Greys") for shade in shades]))
    text = "Row i shows where node i's attention goes, so a dark column is a node that many attend to."
    if rasters[0].width > 1:
        text += f" A cell covers {rasters[0].width} by {rasters[0].width} nodes."
    return Section("The matrix", [f"{text} White is zero."], controls=[orders.control], charts=panels)


def weight_title(raster: Raster) -> str:
    return "weight" if raster.width == 1 else "largest weight in a cell"
