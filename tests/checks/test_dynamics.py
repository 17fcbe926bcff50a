import json

import numpy as np

import netsci

QUICK = ["capture", "planted", "--nodes", 40, "--variant", "dl", "--seeds", 2]


def test_epochs_are_runs_of_one_training_and_are_never_pooled(attngraph, tmp_path):
    assert attngraph(*QUICK, "--epochs", 6, "--at-epochs", "0,3", "-o", "staged").out == "staged: 6 trained\n"
    for epochs, suffix in ((3, "-epoch3"), (6, "")):
        attngraph(*QUICK, "--epochs", epochs, "-o", epochs)
        name = "planted-n40-dl-1L1H-seed1"
        staged, direct = (
            netsci.load(path).graph() for path in (f"staged/{name}{suffix}.h5", f"{epochs}/{name}.h5")
        )
        np.testing.assert_array_equal(staged.to_numpy(), direct.to_numpy())
    assert not list(tmp_path.glob("staged/.*"))
    rows = json.loads(attngraph("report", "staged", "--by", "config", "--format", "json", "--jobs", 1).out)
    assert [(row["epoch"], row["runs"]) for row in rows] == [(0, 2), (3, 2), (6, 2)]
    assert list(netsci.stability("staged").runs) == [2, 2, 2]
    [line, *_] = netsci.plot_dynamics(netsci.metrics("staged", by="config")).axes[0].lines
    assert line.get_xydata().tolist() == [[row["epoch"], row["test_score"]] for row in rows]
    assert attngraph("plot", "staged", "--kind", "dynamics", "-o", ".").status == 0
    assert "raise --epochs" in attngraph(*QUICK, "--epochs", 6, "--at-epochs", 7, "-o", "other").err
