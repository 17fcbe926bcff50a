from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from attngraph_store.support.atomic import require_writable
from attngraph_store.support.errors import UsageError

from .. import options
from .. import table_options as tables
from .. import training_options as training
from ..output import Failures, deliver, say, summarise
from ..workers import workers


def capture(
    dataset: Annotated[str, Argument(help=training.DATASETS)],
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder for the run files.")],
    variant: options.Variants = "sc,sl,dlb,dl,sat",
    layers: training.Layers = None,
    heads: training.Heads = None,
    seeds: options.Seeds = 1,
    epochs: training.Epochs = None,
    at_epochs: training.AtEpochs = None,
    direction: training.Direction = None,
    width: training.Width = None,
    dropout: training.Dropout = None,
    learning_rate: training.LearningRate = None,
    k: training.Depth = None,
    extractor: training.Extractor = None,
    gnn: training.Gnn = None,
    positions: training.Positions = None,
    position_width: training.PositionWidth = None,
    readout: training.Readout = None,
    batch_size: training.BatchSize = None,
    weight_decay: training.WeightDecay = None,
    warmup: training.Warmup = None,
    warmup_epochs: training.WarmupEpochs = None,
    schedule: training.Schedule = None,
    edge_width: training.EdgeWidth = None,
    split: training.Split = "test",
    nodes: training.Nodes = None,
    homophily: training.Homophily = None,
    graphs: training.Graphs = None,
    python: training.Python = False,
    exclude: training.Exclude = None,
    max_nodes: training.MaxNodes = None,
    id_column: tables.IdColumn = None,
    label_column: tables.LabelColumn = None,
    split_column: tables.SplitColumn = None,
    feature_columns: tables.FeatureColumns = None,
    edge_columns: tables.EdgeColumns = None,
    unlabelled: tables.Unlabelled = None,
    decimal: tables.Decimal = None,
    data_root: options.DataRoot = None,
    encoding: training.Encoding = "auto",
    device: options.Device = "cpu",
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Train again the runs that the folder holds.")
    ] = False,
) -> None:
    """Train models and save their attention, one file a run. Run it again to resume.

    Options that are not given follow the dataset's recipe. On one graph that is one layer and head of width
    128, 99 epochs, dropout 0.5 and a learning rate of 0.001.
    """
    given = _given(
        epochs=epochs, direction=direction, width=width, dropout=dropout, learning_rate=learning_rate
    )
    given |= _given(k=k, extractor=extractor, gnn=gnn, positions=positions, position_width=position_width)
    given |= _given(readout=readout, batch_size=batch_size, weight_decay=weight_decay, warmup=warmup)
    given |= _given(warmup_epochs=warmup_epochs, schedule=schedule, edge_width=edge_width)
    given |= {
        name: options.numbers(f"--{name}", text) for name, text in _given(layers=layers, heads=heads).items()
    }
    columns = _given(id_column=id_column, label_column=label_column, split_column=split_column)
    columns |= _given(feature_columns=feature_columns, edge_columns=edge_columns)
    columns |= _given(unlabelled=unlabelled, decimal=decimal)
    planted = _given(nodes=nodes, homophily=homophily)
    of_source = _given(exclude=exclude, max_nodes=max_nodes)
    if not output.exists():  # before any download. The sweep checks a folder that is there.
        require_writable(output)
    if python:
        data = _load_source(dataset, data_root, of_source, planted | columns | _given(graphs=graphs))
    elif of_source:
        raise UsageError("--exclude and --max-nodes go with --python")
    else:
        data = _load(dataset, data_root, planted, graphs, columns)

    import attention_capture

    configs = attention_capture.grid(options.words(variant), seeds=seeds, recipe=data.recipe, **given)
    if "sc" in options.words(variant) and given.get("heads", [1]) != [1]:
        say("sc has constant weights, so it runs with one head")
    for name in [name for name in given if not any(name in config.in_effect() for config in configs)]:
        say(f"warning: none of these models uses --{name.replace('_', '-')}")
    failures = Failures()
    with workers(jobs, scheduler) as executor:
        outcomes = attention_capture.sweep(
            data,
            configs,
            output,
            encoding=encoding,
            split=split,
            at_epochs=options.numbers("--at-epochs", at_epochs) if at_epochs else (),
            device=device,
            overwrite=overwrite,
            executor=executor,
        )
    deliver(summarise(outcomes, output, failures))
    failures.exit_if_any()


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _load_source(folder: str, data_root: Path | None, chosen: dict[str, Any], others: dict[str, Any]) -> Any:
    if others:
        raise UsageError(f"--{min(others).replace('_', '-')} does not apply to a folder of Python source")

    import attention_capture

    exclude = [name.strip() for name in chosen.pop("exclude", "").split(",")]
    return attention_capture.python_functions(folder, exclude=exclude, data_root=data_root, **chosen)


def _load(
    name: str, data_root: Path | None, planted: dict[str, Any], graphs: int | None, columns: dict[str, Any]
) -> Any:
    if planted and name.lower() != "planted":
        raise UsageError("--nodes and --homophily shape the planted dataset only")
    if graphs is not None and not name.startswith("generated-"):
        raise UsageError("--graphs sizes generated-cluster and generated-pattern only")
    if columns and (planted or graphs is not None):
        raise UsageError(f"--{min(columns).replace('_', '-')} does not apply: {name} is a built-in dataset")

    import attention_capture

    if graphs is not None:
        return attention_capture.generated_graphs(name.removeprefix("generated-"), graphs)
    return (
        attention_capture.planted_graph(**planted)
        if planted
        else attention_capture.load_dataset(name, data_root, **columns)
    )
