from .. import options
from ..output import check_output, deliver


def nodes(
    run: options.RunPath,
    layer: options.Layer = None,
    head: options.Head = None,
    sample: options.Sample = None,
    aggregate: options.Aggregate = "product",
    combine_heads: options.CombineHeads = "mean",
    residual: options.Residual = 0.5,
    form: options.Format = None,
    output: options.OutputFile = None,
    overwrite: options.Overwrite = False,
    memory: options.Memory = "2GB",
) -> None:
    """List each node with its attributes, centrality and community."""
    import netsci
    from netsci.report.formats import render_table

    form = options.table_format(form, output)
    check_output(output, overwrite)
    graph = netsci.load(run, memory=memory).graph(
        layer=options.layer_range(layer),
        head=head,
        sample=sample,
        aggregate=aggregate,
        combine_heads=combine_heads,
        residual=residual,
    )
    deliver(render_table(netsci.node_table(graph), form), output, overwrite)
