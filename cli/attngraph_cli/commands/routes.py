from typing import Annotated

from typer import Option

from .. import options
from ..output import Destination, gives_table


@gives_table
def routes(
    destination: Destination,
    run: options.RunPath,
    query: Annotated[str, Option(metavar="NODE", help="The node that attends: its index, or else its name.")],
    key: Annotated[str, Option(metavar="NODE", help="The node that is attended to.")],
    count: Annotated[int, Option(metavar="N", help="How many routes.")] = 5,
    sample: options.Sample = None,
    align: options.Align = None,
    layer: options.Layer = None,
    aggregate: Annotated[
        str,
        Option(
            metavar="rollout|fitted|effect",
            help="Whose layers. Run verify first for fitted, and explain for effect.",
        ),
    ] = "rollout",
    residual: options.Residual = 0.5,
    memory: options.Memory = "2GB",
) -> None:
    """Show how a key reaches a query: the heaviest paths through the layers."""
    import netsci
    from netsci.present.text.routes import render_routes

    query_node, key_node = (int(text) if text.isdecimal() else text for text in (query, key))
    table = netsci.routes(
        options.aligned(netsci.load(run, memory=memory), align, sample),
        query_node,
        key_node,
        count,
        sample,
        layer=options.layer_range(layer),
        aggregate=aggregate,
        residual=residual,
    )
    destination.give(render_routes(table, destination.form, aggregate))
