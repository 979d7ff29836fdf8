"""Lessons keep their files out of the learner's folder."""

import os
from pathlib import Path

import pytest

import samedevice
from samedevice.course import run_python

LESSON = """
from pathlib import Path
from samedevice.course import use_scratch_folder

use_scratch_folder("mine")
Path("mine/work.txt").write_text("kept")
use_scratch_folder("mine")
print(Path("mine/work.txt").read_text(), Path.cwd(), sep="\\n")
"""


def test_the_scratch_folder_survives_a_rerun_and_is_gone_at_exit(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(samedevice.__file__).parents[1]))
    (tmp_path / "lesson.py").write_text(LESSON)
    text, folder = run_python("lesson.py", folder=tmp_path).splitlines()
    assert text == "kept"
    assert not os.path.exists(folder)
    assert os.listdir(tmp_path) == ["lesson.py"]


def test_a_failure_shows_what_the_process_printed(tmp_path):
    (tmp_path / "fails.py").write_text("print('so far'); raise SystemExit('no further')")
    with pytest.raises(RuntimeError, match=r"(?s)exit code 1.*so far.*no further"):
        run_python("fails.py", folder=tmp_path)
    assert run_python("fails.py", folder=tmp_path, allow=(1,)) == "so far\n"
