from pathlib import Path
from typing import Annotated

from typer import Option

from .. import options
from ..output import say


def export(
    run: options.RunPath,
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE", help="A .graphml, .gexf, .csv, .npy or .npz file.")
    ],
    keep: Annotated[
        str,
        Option(
            metavar="RULE",
            help="all, top:K or mass:SHARE of each row, min:WEIGHT, or quasi (the quasi-adjacency).",
        ),
    ] = "all",
    reverse: Annotated[
        bool, Option("--reverse", help="Point edges from key to query, as information flows.")
    ] = False,
    prior: Annotated[bool, Option("--prior", help="Export what the mask and bias alone would give.")] = False,
    layer: options.Layer = None,
    head: options.Head = None,
    sample: options.Sample = None,
    aggregate: options.Aggregate = "product",
    combine_heads: options.CombineHeads = "mean",
    residual: options.Residual = 0.5,
    overwrite: options.Overwrite = False,
    memory: options.Memory = "2GB",
) -> None:
    """Write an attention graph for igraph, Gephi or NumPy."""
    import netsci

    graph = netsci.load(run, memory=memory).graph(
        layer=options.layer_range(layer),
        head=head,
        sample=sample,
        aggregate=aggregate,
        combine_heads=combine_heads,
        residual=residual,
    )
    mass = (graph.prior if prior else graph).export(output, keep=keep, reverse=reverse, overwrite=overwrite)
    say(f"wrote {output}" + (f" with {mass:.0%} of the attention" if keep == "all" else ""))
