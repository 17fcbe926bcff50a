"""Train a model, open its attention in igraph, find communities there, and draw them.

Run it as `python examples/from_capture_to_igraph.py`. It writes example-runs/ and attention.png.
"""

import random

import igraph
from matplotlib import colormaps
from matplotlib.figure import Figure

import attention_capture
import netsci

data = attention_capture.planted_graph(120, homophily=0.9)
[outcome] = attention_capture.sweep(data, attention_capture.grid(["dlb"], layers=[2]), "example-runs")

# From here on, no torch is needed.
attention = netsci.load(outcome.path).graph()
figure = Figure((10, 5), 150, layout="constrained")
for axes, graph in zip(figure.subplots(1, 2), (attention, attention.prior), strict=True):
    random.seed(0)  # igraph draws from Python's generator
    network = graph.to_igraph(keep="top:5").simplify(combine_edges="first")  # without self-loops
    undirected = network.as_undirected(combine_edges={"weight": "sum"})
    groups = undirected.community_multilevel(weights="weight")
    scores = netsci.score_partition(graph, groups)
    title = f"{network['weights']}: {scores.count} communities, NMI with the labels {scores.label_nmi:.2f}"
    print(title)
    igraph.plot(
        undirected,
        target=axes,
        layout=undirected.layout_fruchterman_reingold(weights="weight"),
        vertex_color=[colormaps["tab10"](group) for group in groups.membership],
        vertex_size=[150 * rank**0.5 for rank in network.pagerank(weights="weight")],
        vertex_label_size=5,  # igraph writes the attribute `label`, which is the class
        vertex_frame_width=0.3,
        edge_color="#bbbbbb",
        edge_width=0.4,
    )
    axes.set_title(title)
figure.savefig("attention.png")
