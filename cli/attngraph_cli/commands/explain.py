from pathlib import Path
from typing import Annotated

from typer import Option

from attngraph_store.support.errors import UsageError, require_choice

from .. import options
from ..output import check_output, deliver, say

_FIGURES = (".png", ".pdf", ".svg")


def explain(
    path: options.RunPath,
    nodes: Annotated[
        str | None,
        Option(
            metavar="N,...", help="Whose predictions are explained, by index or by name. By default, all."
        ),
    ] = None,
    target: Annotated[
        str | None,
        Option("--target", "--class", metavar="CLASS", help="Explain this class, and not the predicted one."),
    ] = None,
    closed: Annotated[
        str, Option(metavar="zero|mean", help="What a closed edge carries: nothing, or the mean value.")
    ] = "zero",
    share: Annotated[
        float | None,
        Option(
            "--share", "--circuit", metavar="SHARE", help="Also find the circuit that restores this share."
        ),
    ] = None,
    sample: Annotated[int | None, Option(metavar="S", help="The sample whose circuit is found.")] = None,
    align: Annotated[
        str | None,
        Option(metavar="position|end|ATTRIBUTE", help="Find one circuit for all samples, aligned by this."),
    ] = None,
    save: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="Write the circuit as .graphml, .gexf or .csv, or draw it as .png, .pdf or .svg. "
            "It may be given many times.",
        ),
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            metavar="N", min=1, help="Gradients to average. By default, enough for the effects to add up."
        ),
    ] = None,
    most_edges: Annotated[
        int | None, Option(metavar="N", min=1, help="Edges to keep of each sample.")
    ] = None,
    top: Annotated[int, Option(metavar="N", min=1, help="Rows to show of each table.")] = 8,
    folder: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            "--folder",
            metavar="DIR",
            help="Keep the effects here, beside a link to the run.",
        ),
    ] = None,
    device: options.Device = "cpu",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an earlier explanation, and files that exist.")
    ] = False,
) -> None:
    """Find which attention edges made a prediction. It needs torch.

    It rebuilds the model, and gives each edge its signed effect on a class's lead over the others. The
    effects are kept beside the run, and are used again if the same is asked.
    """
    import attention_capture
    import netsci
    from netsci.causal.circuit_search import check_circuit
    from netsci.causal.explain import is_explained
    from netsci.present.figures.figures import save_figure
    from netsci.runs.results.beside import EFFECTS_FILE, link_run

    if share is None and (sample is not None or align is not None or save):
        raise UsageError(
            "--sample, --align and --save are for a circuit: give --circuit too, as in --circuit 0.8"
        )
    for file in save or ():
        require_choice("file type", file.suffix.lower(), (".graphml", ".gexf", ".csv", *_FIGURES))
        check_output(file, overwrite)
    run = netsci.load(path)
    if share is not None:  # before an earlier explanation is replaced
        check_circuit(run, share, sample, align)
    if folder is not None:
        run = netsci.load(path := link_run(path, folder / path.name))
    model, chosen = attention_capture.rebuild(path, device=device), _nodes(nodes)
    is_default = steps is None and most_edges is None
    if is_default and not overwrite and is_explained(run, model, target, chosen, closed):
        say(f"{EFFECTS_FILE.path(path)} holds these effects already")
    else:
        asked = {
            "target": target,
            "nodes": chosen,
            "closed": closed,
            "steps": steps,
            "most_edges": most_edges,
        }
        netsci.explain(run, model, **asked, overwrite=overwrite)  # type: ignore[arg-type]
        say(f"wrote {EFFECTS_FILE.path(path)}")
    deliver(run.explanation.render("text", top))
    if share is not None:
        circuit = netsci.find_circuit(run, model, share=share, sample=sample, align=align)
        deliver(f"\n{circuit!r}")
        for file in save or ():
            if file.suffix.lower() in _FIGURES:
                save_figure(netsci.plot_circuit(circuit), file, overwrite=overwrite)
            else:
                circuit.export(file, overwrite=overwrite)
            say(f"wrote {file}")


def _nodes(text: str | None) -> list[int] | list[str] | None:
    if text is None:
        return None
    words = [word.strip() for word in text.split(",")]
    return [int(word) for word in words] if all(word.isdecimal() for word in words) else words
