"""Sets of functions from folders of Python source."""

import logging

import numpy as np
import pytest

import netsci
from attention_capture import python_functions
from attention_capture.builtin.datasets.python_source import subtokens_of
from attngraph_store.support.errors import UsageError

COUNTDOWN = '''
class Timer:
    async def countDown(self, n):
        """countDown from n."""
        return self.countDown(n - 1, "countDown")
'''


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    for number in range(12):
        (folder / f"module{number}.py").write_text(
            f"{COUNTDOWN}\ndef get_only{number}():\n    only{number}\n"
        )
    return folder


def load(source, **options):
    return python_functions(source, data_root=source.parent / "data", **options)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("parseHTTPHeader", "parse http header"),
        ("__init__", "init"),
        ("b64_toUTF8", "b64 to utf8"),
        ("_", ""),
    ],
)
def test_names_split_into_subtokens(name, expected):
    assert subtokens_of(name) == expected


def test_a_function_is_its_tree_with_its_name_hidden_everywhere(source):
    data = load(source)
    nodes = data.node_data_of(np.arange(data.offsets[1]))
    assert list(zip(nodes["name"], nodes["parent"], strict=True)) == [
        *[("AsyncFunctionDef _mask_", -1), ("arguments", 0), ("arg self", 1), ("arg n", 1), ("Return", 0)],
        *[("Call", 4), ("Attribute _mask_", 5), ("Name self", 6), ("BinOp", 5), ("Name n", 8), ("Sub", 8)],
        *[("Constant 1", 8), ("Constant _mask_", 5)],
    ]
    assert data.features[np.arange(13)][:, 2].tolist() == [0, 1, 2, 2, 1, 2, 3, 4, 3, 4, 4, 4, 3]
    edges, _, rows = data.edges_of(np.array([0]))
    onward = edges[:, (data.edge_features[rows] == [1, 0]).all(axis=1)]
    assert onward.tolist() == [[0, 2, 3, 6, 7, 9, 11], [2, 3, 6, 7, 9, 11, 12]]
    assert (data.names.texts[0], data.sample_data_of([0])["origin"][0]) == ("count down", "module0.py:3")


def test_files_are_split_whole_and_vocabularies_come_from_the_training_files(source):
    data = load(source)
    parts = data.split(0)
    assert parts[::2].tolist() == parts[1::2].tolist() == data.split(1)[::2].tolist()
    assert [(parts == part).sum() for part in ("train", "val", "test")] == [20, 2, 2]
    for sample in range(1, 24, 2):
        own, is_known = data.names.texts[sample].split()[1], parts[sample] == "train"
        assert (own in data.names.vocabulary) == is_known
        last = data.node_data_of(data.offsets[[sample + 1]] - 1)["name"][0]
        assert last == (f"Name {own}" if is_known else "Name ?")


def test_what_is_left_out_is_said_and_nothing_is_run(source, caplog):
    (source / "old.py").write_text("print 'two'")
    (source / "latin.py").write_bytes(b"# coding: latin-1\r\nraise SystemExit\r\ndef caf\xe9(): pass\r\n")
    (source / "marked.py").write_bytes(b"\xef\xbb\xbfdef outer():\n    def inner(): '\\d'\n")
    (source / "long.py").write_text(f"def long(): return {list(range(50))}")
    for skipped in (".hidden", "env", "site-packages", "tests"):
        (source / skipped).mkdir()
        (source / skipped / "a.py").write_text("def skipped(): pass")
    (source / "env/pyvenv.cfg").touch()
    with caplog.at_level(logging.INFO, "attngraph"):
        data = load(source, exclude=["test*", "module?.py"], max_nodes=40)
    assert set(data.names.texts) == {"café", "outer", "count down", "get only10", "get only11"}
    assert "1 file that Python cannot parse, such as old.py" in caplog.text
    assert "1 function of over 40 nodes" in caplog.text
    with pytest.raises(UsageError, match="has 2 files with functions"):
        load(source, exclude=["module*", "tests"], max_nodes=40)
    with pytest.raises(UsageError, match="not a folder"):
        load(source / "old.py")


def test_the_command_trains_on_a_folder_and_compares_with_a_constant_guess(source, attngraph, tmp_path):
    options = (
        "--variant",
        "sat",
        "--layers",
        1,
        "--width",
        8,
        "--epochs",
        1,
        "--data-root",
        tmp_path / "data",
    )
    attngraph("capture", source, "--python", "--exclude", "module0.py", *options, "-o", tmp_path / "runs")
    run = netsci.load(tmp_path / "runs/my-project-functions-sat-1L4H-seed0.h5")
    # "count down get" scores 4/5 on "count down" and 2/5 on "get only7".
    assert run.provenance["scores"]["test_f1_constant"] == pytest.approx(0.6)
    assert run.graph(sample=0).node_names[:2].tolist() == ["AsyncFunctionDef _mask_", "arguments"]
