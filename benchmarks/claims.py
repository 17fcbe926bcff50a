"""What the checks say of three claims of the Attention Graphs paper."""

import attention_capture
import netsci

from .measuring import show

SEEDS = {"cornell": 10, "texas": 10, "wisconsin": 10, "cora": 3, "chameleon": 3}
ROWS = 8  # of true influence, which this table does not use

# Each line's measure, and the baseline that stands beside it.
LINES = {
    "dlb": [
        ("recovery_f1", "recovery_f1_prior"),
        ("knockout_prior_change", None),
        ("knockout_all_heads_change", None),
    ],
    "dl": [
        ("reference_nodes", None),
        ("reference_share", None),
        ("reference_train_share", "train_share"),
        ("reference_overlap", "reference_overlap_chance"),
        ("knockout_layer_references_change", "knockout_layer_random_change"),
        ("knockout_prior_change", None),
    ],
}


def run(folder):
    columns = {dataset: _column(folder / "claims", dataset, seeds) for dataset, seeds in SEEDS.items()}
    rows = [[line, *(column[line] for column in columns.values())] for line in columns["texas"]]
    show("2L2H models, as means over seeds", ["", *SEEDS], rows)


def _column(folder, dataset, seeds):
    paths, column = {}, {}
    for variant, lines in LINES.items():
        configs = attention_capture.grid([variant], layers=[2], heads=[2], seeds=seeds)
        paths[variant] = [each.path for each in attention_capture.sweep(dataset, configs, folder)]
        for path in paths[variant]:
            netsci.verify(path, attention_capture.rebuild(path), rows=ROWS, overwrite=True)
        families = "centrality,recovery,patterns,references,knockouts"
        means = dict(netsci.stability(paths[variant]).iloc[0])
        means |= dict(netsci.metrics(paths[variant], by="config", only=families).iloc[0])
        for measure, baseline in lines:
            beside = "" if baseline is None else f" ({means[baseline]:.3f})"
            column[f"{variant}: {measure}"] = f"{means[measure]:.3f}{beside}"
    found = netsci.compare(paths["dlb"], paths["dl"], only="self_loops")
    accuracy = found.differences.set_index("measure").loc["test_score"]
    column["accuracy, DL minus DLB"] = "{difference:+.3f} ({low:+.3f} to {high:+.3f})".format(**accuracy)
    column["distance (within DLB, DL)"] = "{:.2f} ({:.2f}, {:.2f})".format(found.between, *found.within)
    column["its p"] = f"{found.distance_p:.3f}"
    return column
