import io
import json
import shutil
import subprocess
import sys

import igraph
import numpy as np
import pandas as pd
import pytest

import netsci

QUICK = ["planted", "--nodes", 40, "--epochs", 3, "-o", "runs"]


def test_capture_report_and_export_make_one_chain(attngraph, tmp_path):
    captured = attngraph(
        "capture", *QUICK, "--variant", "sc,dl", "--layers", "1,2", "--heads", 2, "--seeds", 2
    )
    assert (captured.status, captured.out) == (0, "runs: 8 trained\n")
    report = attngraph("report", "runs", "--by", "config", "--format", "json", "--jobs", 1)
    rows = [(row["variant"], row["layers"], row["heads"], row["runs"]) for row in json.loads(report.out)]
    assert rows == [("dl", 1, 2, 2), ("dl", 2, 2, 2), ("sc", 1, 1, 2), ("sc", 2, 1, 2)]
    run = "runs/planted-n40-dl-2L2H-seed1.h5"
    exported = attngraph("export", run, "-o", "graph.graphml", "--layer", 1, "--head", 0)
    assert (exported.status, exported.out) == (0, "")
    assert "100% of the attention" in exported.err
    nodes = pd.read_csv(
        io.StringIO(attngraph("nodes", run, "--layer", 1, "--head", 0, "--format", "csv").out)
    )
    np.testing.assert_allclose(
        igraph.read("graph.graphml").pagerank(weights="weight"), nodes.pagerank, atol=1e-9
    )


def test_the_demo_trains_all_five_models_and_structure_helps(attngraph):
    done = attngraph("demo")
    rows = [line.split() for line in done.out.splitlines() if line.startswith("planted")]
    accuracy = {row[1]: float(row[3]) for row in rows}
    assert max(map(len, done.out.splitlines())) <= 100
    assert (done.status, [*accuracy]) == (0, ["sc", "sl", "dlb", "dl", "sat"])
    assert 0.4 < accuracy.pop("dl") < min(accuracy.values())  # chance is 0.25, and DL sees no edge


def test_json_and_csv_hold_the_same_table(attngraph, study):
    as_json, as_csv = (
        attngraph("report", study, "--format", form, "--jobs", 1).out for form in ("json", "csv")
    )
    records, table = json.loads(as_json, parse_constant=pytest.fail), pd.read_csv(io.StringIO(as_csv))
    assert [*records[0]] == [*table]
    numbers = table.select_dtypes("number").dropna(axis=1, how="all").columns
    np.testing.assert_allclose(pd.DataFrame(records)[numbers].astype(float), table[numbers])


def test_the_text_report_fits_a_screen_and_shows_values_beside_their_priors(attngraph, dl_file):
    lines = attngraph("report", dl_file).out.splitlines()
    assert lines.index("Each layer alone, with its prior in parentheses.") <= 42
    assert len(lines) <= 50
    assert max(len(line) for line in lines if str(dl_file) not in line) <= 100
    [ratio] = [line.split()[1:3] for line in lines if line.startswith("nonneighbor_ratio")]
    assert ratio == [f"{netsci.nonneighbor_ratio(netsci.load(dl_file).graph()):.3f}", "1.000"]


def test_names_stay_text_in_the_terminal_in_markdown_and_in_spreadsheets(attngraph):
    netsci.from_arrays([[[1, 0], [1, 0]]], node_names=["=a|[b]\x1b[2J", "NA"]).save("run.h5")
    assert "=a|[b]\\x1b[2J" in attngraph("report", "run.h5").out
    assert r"=a\|\[b\]\\x1b\[2J" in attngraph("nodes", "run.h5", "--format", "markdown").out
    assert "0,'=a|[b]" in attngraph("nodes", "run.h5", "--format", "csv").out


def test_rows_and_notes_name_their_files_and_the_options_are_recorded(attngraph):
    netsci.from_arrays([np.eye(2)], mask="causal").save("masked.h5")
    netsci.from_arrays([np.eye(2)] * 2).save("plain.h5")
    options = [
        "report",
        ".",
        "--only",
        "self_loops",
        "--aggregate",
        "rollout",
        "--residual",
        0.9,
        "--jobs",
        1,
    ]
    text = attngraph(*options).out
    assert "\nmasked.h5  1L1H" in text
    assert "Note on plain.h5 2L1H: no mask was given" in text
    assert "identity at weight 0.9" in text
    assert json.loads(attngraph(*options, "--format", "json").out)[0]["residual"] == 0.9


def test_plot_writes_the_kinds_that_apply_and_names_the_rest(attngraph, study, tmp_path):
    done = attngraph(
        "plot", *study.glob("*-sc-*"), "--average-seeds", "-o", "figures", "--kind", "hops,heads"
    )
    assert (done.status, [path.name for path in (tmp_path / "figures").iterdir()]) == (1, ["hops.png"])
    assert "no heads figure: there is only one head" in done.err


def test_one_bad_file_is_named_and_the_rest_are_reported(attngraph, dl_file, tmp_path):
    shutil.copy(dl_file, tmp_path)
    (tmp_path / "notes.h5").write_text("not a run")
    done = attngraph("report", ".", "--format", "json", "--jobs", 2)
    assert (done.status, len(json.loads(done.out))) == (1, 1)
    assert done.err == "error: notes.h5 is not an attngraph run: it is not an HDF5 file\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["report", "missing.h5"], 1, "cannot read missing.h5"),
        (["report", "."], 1, "holds no run files"),
        (["info", __file__], 1, "not an attngraph run"),
        (["report", "RUN", "--layer", 2], 2, "layers are 0 to 1"),
        (["report", "RUN", "--only", "magic"], 2, "unknown family"),
        (["report", "RUN", "--memory", "lots"], 2, "not a size"),
        (["report", "RUN", "-o", "run.h5", "--format", "csv"], 2, "named like a run file"),
        (["report", "RUN", "-o", "report.xlsx"], 2, "no format goes by the suffix"),
        (["report", "RUN", "--layer", "1-0"], 2, "rising range"),
        (["report", "STUDY", "--residual", 2], 2, "between 0 and 1"),
        (["report", "STUDY", "--odds-ratio", 0], 2, "at least 1"),
        (["export", "RUN", "-o", "graph.graphml", "--layer", 5], 2, "layers are 0 to 1"),
        (["export", "RUN", "-o", "graph.dot"], 2, "unknown file type"),
        (["export", "RUN", "-o", "graph.csv", "--keep", "some"], 2, "top:K"),
        (["capture", "nowhere", "-o", "runs"], 2, "unknown dataset"),
        (["capture", *QUICK, "--variant", "gat"], 2, "unknown variant"),
        (["capture", *QUICK, "--heads", 3], 2, "3 heads do not divide"),
        (["capture", *QUICK, "--device", "abacus"], 2, "cannot be used"),
        (["capture", *QUICK, "--variant", "dl", "--learning-rate", 1e30], 1, "diverged"),
        (["reproduce", "-o", "out", "--layers", 3], 2, "choose from 1, 2"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(attngraph, dl_file, tmp_path, arguments, status, message):
    done = attngraph(*({"RUN": dl_file, "STUDY": dl_file.parent}.get(word, word) for word in arguments))
    [line] = done.err.splitlines()
    assert (done.status, line.startswith("error: "), message in line) == (status, True, True)
    assert not list(tmp_path.iterdir())


def run_without(modules, *arguments, cwd=None):
    """The command in a process where importing any of the modules fails."""
    script = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    script += "from attngraph_cli.main import main; main()"
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, cwd=cwd)


def test_help_and_info_import_nothing_heavy(dl_file):
    heavy = ["torch", "matplotlib", "igraph", "pandas"]
    assert "reproduce" in run_without([*heavy, "numpy"], "--help").stdout
    assert "2 heads, dense, uniform prior" in run_without(heavy, "info", dl_file, "--check").stdout


def test_a_text_report_does_not_wait_for_pandas(dl_file):
    assert "self_loop_mass" in run_without(["pandas"], "report", dl_file).stdout


def test_analysis_needs_no_torch_and_training_names_its_extra(dl_file, tmp_path):
    torch = ["torch", "torch_geometric"]
    for command in (["report"], ["export", "-o", "g.gexf"], ["plot", "--kind", "hops", "-o", "."]):
        assert run_without(torch, *command, dl_file, cwd=tmp_path).returncode == 0
    refused = run_without(torch, "demo", cwd=tmp_path)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "'capture' extra" in refused.stderr
