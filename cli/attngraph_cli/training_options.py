"""The options of `capture`. None stands for what the dataset's recipe says."""

from typing import Annotated

from typer import Option

DATASETS = (
    "One graph: planted, cora, citeseer, cornell, texas, wisconsin, chameleon, squirrel, minesweeper, "
    "tolokers, questions, roman-empire, amazon-ratings. Many: mutagenicity, mutag, zinc, pattern, cluster, "
    "generated-pattern, generated-cluster, ogbg-ppa, ogbg-code2, and OGB's molecules, such as "
    "ogbg-molbace. Or your own: a folder with nodes.csv and edges.csv, a .graphml or an .npz."
)

Layers = Annotated[str | None, Option(metavar="N,...", help="Numbers of layers.")]
Heads = Annotated[str | None, Option(metavar="N,...", help="Numbers of heads. SC always has one.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Passes over the data. 0 saves the untrained model.")]
AtEpochs = Annotated[str | None, Option(metavar="N,...", help="Save these epochs too, each as a run.")]
Direction = Annotated[
    str | None, Option(metavar="out|in|both", help="Which edges lead to a node's neighbors; out by default.")
]
Width = Annotated[int | None, Option(metavar="N", help="The size of a node's state.")]
Dropout = Annotated[float | None, Option(metavar="RATE", help="On states and on attention weights.")]
LearningRate = Annotated[float | None, Option(metavar="RATE", help="For Adam.")]
Depth = Annotated[
    int | None, Option("--k", metavar="K", help="SAT's extractor depth. 0 is a plain Transformer.")
]
Extractor = Annotated[str | None, Option(metavar="subtree|subgraph", help="SAT's structure extractor.")]
Gnn = Annotated[
    str | None,
    Option(metavar="gcn|sage|gin|gine|pna|gcne", help="SAT's base GNN. --variant gnn trains it alone."),
]
Positions = Annotated[
    str | None, Option(metavar="none|rwpe|laplacian", help="The absolute encoding of sat and gnn.")
]
PositionWidth = Annotated[int | None, Option(metavar="N", help="Its number of steps or eigenvectors.")]
Readout = Annotated[
    str | None, Option(metavar="mean|sum|cls", help="How a graph's nodes make its prediction.")
]
BatchSize = Annotated[int | None, Option(metavar="N", help="Graphs in a batch.")]
WeightDecay = Annotated[float | None, Option(metavar="RATE", help="For AdamW, on a set of graphs.")]
Warmup = Annotated[
    int | None,
    Option(
        metavar="STEPS",
        help="The learning rate rises this long and then decays; with 0 and no cosine, it is constant.",
    ),
]
WarmupEpochs = Annotated[int | None, Option(metavar="N", help="The warm-up in epochs, in place of --warmup.")]
Schedule = Annotated[
    str | None, Option(metavar="inverse-sqrt|cosine", help="How the learning rate decays after the warm-up.")
]
EdgeWidth = Annotated[int | None, Option(metavar="N", help="The size of the embedded edge features.")]
Split = Annotated[
    str,
    Option(
        metavar="train|val|test|all",
        help="Of a set of graphs, whose attention is saved. test:1000 saves a random 1000 of them.",
    ),
]
Python = Annotated[
    bool, Option("--python", help="DATASET is a folder of Python source: name each function from its tree.")
]
Exclude = Annotated[
    str | None,
    Option(metavar="NAME,...", help="With --python, files and folders to leave out. * matches any text."),
]
MaxNodes = Annotated[
    int | None, Option(metavar="N", min=1, help="With --python, the largest tree to keep, 1000 by default.")
]
Nodes = Annotated[int | None, Option(metavar="N", help="The size of the planted graph, 300 by default.")]
Homophily = Annotated[float | None, Option(metavar="SHARE", help="Of the planted graph, 0.8 by default.")]
Graphs = Annotated[
    int | None, Option(metavar="N", min=10, help="The size of a generated set, 1200 by default.")
]
Encoding = Annotated[
    str,
    Option(
        metavar="auto|dense|factored", help="For DL, DLB and SAT on one graph. auto is dense up to 200 MB."
    ),
]
