"""Tables fit 100 columns, with their headings whole."""

from netsci.formats.page import Page


def test_a_wide_study_folds_and_loses_no_value():
    names = [f"a_long_measure_{number}" for number in range(8)]
    headings = ["dataset", "variant", "", *(name.replace("g_", "g_\n") for name in names)]
    rows = [["texas", variant, "", *(f"{variant}{n}" for n in range(8))] for variant in ("sl", "dl")]
    lines = Page(headings, rows).text().splitlines()
    assert max(map(len, lines)) <= 100
    assert [line.split() for line in lines if "-" not in line] == [
        ["dataset", "variant", *names[:4]],
        ["texas", "sl", "sl0", "sl1", "sl2", "sl3"],
        ["texas", "dl", "dl0", "dl1", "dl2", "dl3"],
        [],
        ["variant", *names[4:]],
        ["sl", "sl4", "sl5", "sl6", "sl7"],
        ["dl", "dl4", "dl5", "dl6", "dl7"],
    ]


def test_prose_in_the_last_column_goes_on_under_itself():
    lines = Page(["measure", "what it is"], [["x" * 60, "some words " * 5]]).text().splitlines()
    assert lines[2:] == ["x" * 60 + "  " + "some words " * 3 + "some", " " * 64 + "words some words"]
