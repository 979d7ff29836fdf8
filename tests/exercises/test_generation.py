"""`samedevice sheets`."""

import json
from pathlib import Path

import pytest
from exercises.commands import ANSWER, edit, load, samedevice, sources, write_solution

SOLUTION, SHEET = Path("solutions/01_first.ipynb"), Path("exercises/01_first.ipynb")


@pytest.fixture(autouse=True)
def a_folder_with_one_solution(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_solution(SOLUTION)


def test_keeps_the_starter_and_drops_solution_hidden_tests_and_outputs():
    assert samedevice("sheets") == 0
    assert sources(SHEET)[2:] == ["x = 1  # starter", "assert x != 1"]
    assert b"secret" not in SHEET.read_bytes()


def test_labels_the_solution_for_nbgrader_and_changes_nothing_else_in_it():
    before = load(SOLUTION)
    samedevice("sheets")
    after = load(SOLUTION)
    labels = [cell["metadata"].pop("nbgrader", {}) for cell in after["cells"]]
    assert [label.get("grade_id") for label in labels] == [
        "given-0-1",
        None,
        "answer-1-1",
        "check-1",
    ]
    assert labels[-1]["points"] == 2
    assert after == before


def test_check_writes_nothing_and_fails_until_the_sheet_is_current():
    solution = SOLUTION.read_bytes()
    assert samedevice("sheets", "--check") == 1
    assert not SHEET.exists()
    assert SOLUTION.read_bytes() == solution
    samedevice("sheets")
    assert samedevice("sheets", "--check") == 0
    edit(SOLUTION, "2 points", "3 points")
    assert samedevice("sheets", "--check") == 1
    assert samedevice("sheets") == 0
    assert load(SHEET)["cells"][-1]["metadata"]["nbgrader"]["points"] == 3


@pytest.mark.parametrize("solution_changes", [False, True])
@pytest.mark.parametrize("work", [("x = 1", "x = 2"), ("Repair", "My notes"), ('"cells"', "?")])
def test_a_learners_work_is_replaced_only_on_request(work, solution_changes, capsys):
    samedevice("sheets")
    edit(SHEET, *work)
    worked = SHEET.read_bytes()
    if solution_changes:
        edit(SOLUTION, "starter", "better starter")
    assert samedevice("sheets") == 1
    assert "--force" in capsys.readouterr().out
    assert SHEET.read_bytes() == worked
    assert samedevice("sheets", "--force") == 0
    assert samedevice("sheets", "--check") == 0


def test_running_and_saving_a_sheet_is_not_work():
    samedevice("sheets")
    sheet = load(SHEET)
    sheet["cells"][0]["execution_count"] = 1
    sheet["cells"][-1]["metadata"]["nbgrader"]["points"] = 2  # JavaScript's 2.0
    sheet["cells"].append(sheet["cells"][0] | {"source": [], "metadata": {}, "id": "new"})
    SHEET.write_bytes(json.dumps(sheet, indent=2).replace("\n", "\r\n").encode("utf-8-sig"))
    edit(SOLUTION, "starter", "better starter")
    assert samedevice("sheets") == 0
    assert "better starter" in sources(SHEET)[2]


def test_force_resets_only_the_named_sheet():
    write_solution(Path("solutions/02_second.ipynb"))
    samedevice("sheets")
    for sheet in Path("exercises").iterdir():
        edit(sheet, "x = 1", "x = 2")
    assert samedevice("sheets", "--force", "2") == 0
    assert [sources(sheet)[2][:5] for sheet in sorted(SHEET.parent.iterdir())] == ["x = 2", "x = 1"]


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ({"answer": ANSWER.replace("### END SOLUTION", "")}, "no `END SOLUTION`"),
        ({"answer": ANSWER.replace("### BEGIN SOLUTION", "")}, "out of place"),
        ({"answer": ANSWER.lower()}, "not a marker"),
        ({"check": "### BEGIN HIDDEN TEST\nsecret\n### END HIDDEN TEST"}, "not a marker"),
        ({"answer": "x = 'secret'"}, "needs a cell with"),
        ({"check": ""}, "a check"),
        ({"heading": "## 1 · Repair"}, "2 points"),
        ({"heading": "Repair"}, "before the first heading"),
    ],
)
def test_a_malformed_solution_is_named_and_nothing_is_written(fault, says, capsys):
    write_solution(Path("solutions/02_second.ipynb"), **fault)
    assert samedevice("sheets") == 1
    error = capsys.readouterr().err
    assert "02_second" in error
    assert says in error
    assert not SHEET.parent.exists()


@pytest.mark.parametrize(
    ("arguments", "says"), [(["07"], "It has: 01_first"), (["--folder", "nowhere"], "no solutions")]
)
def test_bad_arguments_get_a_message(arguments, says, capsys):
    assert samedevice("sheets", *arguments) == 1
    assert says in capsys.readouterr().err
