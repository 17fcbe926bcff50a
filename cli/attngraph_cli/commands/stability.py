from .. import options
from ..output import Failures, check_output, deliver
from ..workers import workers


def stability(
    paths: options.RunPaths,
    as_seeds: options.AsSeeds = False,
    layer: options.Layer = None,
    sample: options.Sample = None,
    aggregate: options.Aggregate = "auto",
    form: options.Format = None,
    output: options.OutputFile = None,
    overwrite: options.Overwrite = False,
    memory: options.Memory = "2GB",
    jobs: options.Jobs = None,
) -> None:
    """Say whether each model's reference nodes, communities and graph hold from seed to seed."""
    import netsci
    from netsci.present.text.stability import render_stability

    form, failures, layers = options.table_format(form, output), Failures(), options.layer_range(layer)
    check_output(output, overwrite)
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
        deliver(render_stability(table, form), output, overwrite)
    failures.exit_if_any()
