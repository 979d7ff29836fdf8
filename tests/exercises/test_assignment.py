"""`samedevice assignment` and `samedevice course`."""

from pathlib import Path

import pytest
from exercises.commands import edit, load, samedevice, sources, write_solution
from exercises.sheets import SOLUTIONS

SOURCE = Path("source/week1")


@pytest.fixture(autouse=True)
def an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_takes_the_courses_sheets_and_the_instructors_own(capsys):
    write_solution(Path("private/quiz.ipynb"))
    assert samedevice("assignment", "week1", "1", SOLUTIONS[2].stem, "private/quiz.ipynb") == 0
    assert "quiz.ipynb: added, 2 points" in capsys.readouterr().out
    assert len(list(SOURCE.iterdir())) == 3
    assert load(SOURCE / SOLUTIONS[0].name) == load(SOLUTIONS[0])
    assert load(SOURCE / "quiz.ipynb")["cells"][-1]["metadata"]["nbgrader"]["grade"]


def test_a_variant_is_kept_and_labelled_anew():
    samedevice("assignment", "week1", "01")
    variant = SOURCE / SOLUTIONS[0].name
    edit(variant, "4 points", "9 points")
    edited = sources(variant)
    assert samedevice("assignment", "week1", "01") == 0
    assert sources(variant) == edited
    assert b'"points": 9' in variant.read_bytes()


def test_an_instructors_configuration_is_left_alone(capsys):
    Path("nbgrader_config.py").write_text("# mine")
    assert samedevice("assignment", "week1", "01") == 0
    assert Path("nbgrader_config.py").read_text() == "# mine"
    assert "code_stub" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["week1"], "has no sheets"),
        (["week1", "01", "11"], "no sheet '11'"),
        (["week1", "private/01.ipynb"], "no file"),
        (["../week1", "01"], "cannot name an assignment"),
        (["01", "02"], "name comes first"),
        (["week1", SOLUTIONS[0].parents[1] / "exercises" / SOLUTIONS[0].name], "BEGIN SOLUTION"),
    ],
)
def test_bad_arguments_get_a_message_and_nothing_is_written(arguments, says, capsys):
    assert samedevice("assignment", *arguments) == 1
    assert says in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_the_learners_bundle_has_the_sheets_and_no_solution():
    assert samedevice("course", "bundle") == 0
    assert len(list(Path("bundle/exercises").glob("*.ipynb"))) == len(SOLUTIONS)
    assert not [path for path in Path().rglob("*.ipynb") if b"BEGIN SOLUTION" in path.read_bytes()]
    assert samedevice("course", "bundle", "--solutions") == 0
    assert samedevice("sheets", "--check", "--folder", "bundle") == 0


def test_a_bundle_that_cannot_be_written_gets_a_message(capsys):
    Path("bundle").touch()
    assert samedevice("course", "bundle") == 1
    assert "a file is in the way" in capsys.readouterr().err
