import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from attngraph_store.support.atomic import require_place
from attngraph_store.support.errors import UsageError

from .. import options, torch_files
from .. import table_options as tables
from ..output import say


def import_(
    tensors: Annotated[
        list[Path],
        Argument(
            metavar="TENSORS...", help="A .npy, .npz, .h5, .safetensors or .pt file, or one for each layer."
        ),
    ],
    output: Annotated[Path, Option("-o", "--output", metavar="RUN.h5", help="The run file to write.")],
    edges: Annotated[
        Path | None, Option(metavar="FILE", help="The input graph: a table with source and target.")
    ] = None,
    nodes: Annotated[
        Path | None,
        Option(metavar="FILE", help="A table with id and perhaps label, in the attention's order."),
    ] = None,
    mask: Annotated[
        str | None,
        Option(
            metavar="causal|graph|zeros|none",
            help="The pairs that the model allowed. By default, what the heads' shared zeros show.",
        ),
    ] = None,
    direction: Annotated[
        str | None,
        Option(
            metavar="out|in|both", help="Which edges lead to a node's neighbors: out, or in for PyG's pairs."
        ),
    ] = None,
    key: Annotated[
        str | None,
        Option(
            "--key",
            "--keys",
            metavar="NAME,...",
            help="The arrays that are the layers, in order. * matches any text.",
        ),
    ] = None,
    axes: Annotated[
        str | None,
        Option(metavar="AXIS,...", help="The axes before query and key, of layer, batch and head."),
    ] = None,
    padding: Annotated[
        str, Option(metavar="auto|none|FILE", help="A batch's attention mask, with 0 for padding.")
    ] = "auto",
    transpose: Annotated[
        bool | None, Option("--transpose/--no-transpose", help="Whether the queries are the columns.")
    ] = None,
    softmax: Annotated[bool, Option("--softmax", help="The values are logits.")] = False,
    nan_as_zero: Annotated[bool, Option("--nan-as-zero", help="Read NaN as no attention.")] = False,
    id_column: tables.IdColumn = None,
    label_column: tables.LabelColumn = None,
    split_column: tables.SplitColumn = None,
    edge_columns: tables.EdgeColumns = None,
    unlabelled: tables.Unlabelled = None,
    decimal: tables.Decimal = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="What the model is called.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The seed that it was trained with.")] = None,
    epoch: Annotated[int | None, Option(metavar="N", help="The epoch or step that it had reached.")] = None,
    meta: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="Another of its settings, which becomes a column: a number or boolean if it reads as one "
            "in JSON, and else text. Repeat for more.",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make a run file of attention that another program saved."""
    import netsci

    if output.suffix != ".h5":
        raise UsageError(f"a run file's name ends in .h5, and {output} does not")
    if output.resolve() in [path.resolve() for path in tensors]:
        raise UsageError(f"{output} is what is being imported: choose another name")
    require_place(output, overwrite=overwrite)
    sources = {str(path.with_suffix("")): _readable(path) for path in tensors}
    if len(sources) < len(tensors):
        raise UsageError("two of the files have the same name")
    run = netsci.import_attention(
        sources if len(sources) > 1 else sources.popitem()[1],
        edges=edges,
        nodes=nodes,
        mask=mask,
        direction=direction,
        keys=None if key is None else [name.strip() for name in key.split(",")],
        axes=None
        if axes is None
        else [word.removesuffix("es").removesuffix("s") for word in options.words(axes)],
        padding=padding if padding in ("auto", "none") else _readable(Path(padding)),
        transpose=transpose,
        softmax=softmax,
        nan_as_zero=nan_as_zero,
        id_column=id_column,
        label_column=label_column,
        split_column=split_column,
        edge_columns=edge_columns,
        unlabelled=unlabelled,
        decimal=decimal,
        name=name,
        seed=seed,
        epoch=epoch,
        meta=_settings(meta) if meta else None,
    )
    run.save(output, overwrite=overwrite)
    samples = f" in {run.samples} samples" if run.samples > 1 else ""
    say(f"wrote {output}: {run.size} nodes{samples}, heads by layer {list(run.heads)}")


def _settings(pairs: list[str]) -> dict[str, Any]:
    """A value that reads as JSON is a number, true, false or null. Any other is text."""
    settings = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or key in settings:
            raise UsageError(f"--meta takes KEY=VALUE, once for each key, not {pair!r}")
        try:
            settings[key] = json.loads(text)
        except ValueError:
            settings[key] = text
    return settings


def _readable(path: Path) -> Any:
    """netsci reads every type of file but torch's."""
    return torch_files.load_tensors(path) if path.suffix.lower() in torch_files.SUFFIXES else path
