"""`samedevice doctor`."""

import json
import subprocess
import sys

import pytest
from exercises.commands import samedevice

from samedevice.course import _doctor


def only(monkeypatch, *names):
    monkeypatch.setattr(_doctor, "TRIALS", [each for each in _doctor.TRIALS if each[0] in names])


@pytest.mark.slow
def test_this_machine_is_ready(tmp_path):
    command = [sys.executable, "-m", "samedevice", "doctor"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="ascii")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.count("\nok ") == len(_doctor.TRIALS)
    assert not list(tmp_path.iterdir())


def test_a_missing_library_is_named_and_the_other_trials_still_run(monkeypatch, capsys):
    only(monkeypatch, "Notebook libraries", "Folder")
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    assert samedevice("doctor") == 1
    report = capsys.readouterr().out
    assert "FAILED  Notebook libraries" in report
    assert "needs ipywidgets" in report
    assert "ok      Folder" in report
    assert "Not ready" in report


@pytest.mark.slow
def test_a_kernel_of_another_python_is_found(tmp_path, monkeypatch, capsys):
    launch = "import sys, ipykernel.kernelapp as k; k.launch_new_instance()"
    elsewhere = "--IPKernelApp.exec_lines=import sys; sys.prefix = 'elsewhere'"
    argv = [sys.executable, "-c", launch, "-f", "{connection_file}", elsewhere]
    (tmp_path / "kernels" / "python3").mkdir(parents=True)
    spec = {"argv": argv, "display_name": "Other", "language": "python"}
    (tmp_path / "kernels" / "python3" / "kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    only(monkeypatch, "Jupyter kernel")
    assert samedevice("doctor") == 1
    assert "it runs the Python in elsewhere" in capsys.readouterr().out
