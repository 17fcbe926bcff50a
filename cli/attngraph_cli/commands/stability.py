from .. import options
from ..output import Destination, Failures, gives_table
from ..workers import workers


@gives_table
def stability(
    destination: Destination,
    paths: options.RunPaths,
    as_seeds: options.AsSeeds = False,
    layer: options.Layer = None,
    sample: options.Sample = None,
    aggregate: options.Aggregate = "auto",
    memory: options.Memory = "2GB",
    jobs: options.Jobs = None,
) -> None:
    """Say whether each model's reference nodes, communities and graph hold from seed to seed."""
    import netsci
    from netsci.present.text.stability import render_stability

    failures, layers = Failures(), options.layer_range(layer)
    with workers(jobs, None) as executor:
        table = netsci.stability(
            paths,
            as_seeds=as_seeds,
            layer=layers,
            aggregate=aggregate,
            sample=sample,
            memory=memory,
            executor=executor,
            on_error=failures.add,
        )
    if len(table):
        destination.give(render_stability(table, destination.form))
    failures.exit_if_any()
