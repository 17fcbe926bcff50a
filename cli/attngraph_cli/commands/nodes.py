from typing import Any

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
    from netsci.tables.nodes import nodes_of_all_samples

    form = options.table_format(form, output)
    check_output(output, overwrite)
    loaded = netsci.load(run, memory=memory)
    choices: dict[str, Any] = {"layer": options.layer_range(layer), "head": head, "aggregate": aggregate}
    choices |= {"combine_heads": combine_heads, "residual": residual}
    if sample is None and loaded.samples > 1:
        table = nodes_of_all_samples(loaded, **choices)
    else:
        table = netsci.node_table(loaded.graph(sample=sample, **choices))
    deliver(render_table(table, form), output, overwrite)
