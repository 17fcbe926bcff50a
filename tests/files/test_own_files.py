"""Commands that are run again replace their own files, and no others."""

import pytest

from attngraph_store.support.errors import AttngraphError
from attngraph_store.support.own_files import replacing_own


def write(folder, text, *, overwrite=False):
    with replacing_own(folder, ["page"], overwrite=overwrite):
        (folder / "page").write_text(text)


def test_a_file_is_ours_until_the_user_changes_it(tmp_path):
    write(tmp_path, "first")
    write(tmp_path, "second")
    (tmp_path / "page").write_text("edited")
    with pytest.raises(AttngraphError, match="exists already"):
        write(tmp_path, "third")
    with pytest.raises(KeyboardInterrupt), replacing_own(tmp_path, ["page"], overwrite=True):
        raise KeyboardInterrupt
    with pytest.raises(AttngraphError, match="exists already"):
        write(tmp_path, "third")
    write(tmp_path, "edited", overwrite=True)
    write(tmp_path, "third")
    assert (tmp_path / "page").read_text() == "third"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("demo", "report.html"),
        ("demo", "study.html"),
        ("reproduce", "reproduction.md"),
        ("reproduce", "tables/recovery_f1.csv"),
        ("reproduce", "figures/heads-2L2H.png"),
    ],
)
def test_a_users_file_stops_the_command_before_its_work(attngraph, tmp_path, command, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    done = attngraph(command, "-o", ".")
    assert (done.status, f"{name} exists already" in done.err) == (1, True)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]
