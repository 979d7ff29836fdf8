"""The capstone's progress check and CI tests, tried on the lesson's own project."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from lessons.notebooks import FOLDER, cells_of

import samedevice
from samedevice.course import check_project, load_project, run_python

LESSON = FOLDER / "10_capstone.ipynb"
LIST = "[nn.Linear(width, width) for _ in range(2)]"
POSITION = "torch.linspace(-1, 1, 8).view(8, 1)"
ONE_LEVEL = "{k: v.to(device) if torch.is_tensor(v) else v for k, v in batch.items()}"
GATE = "gate = nn.Linear(rows.shape[-1], 1).to(rows.device)"
MEAN = "self.mean = torch.zeros(8, 8)"
INIT = "super().__init__()"
NEXT_LINE = "\n        "

# Written differently from the worked repair wherever there is another sound way.
REPAIRS = {
    1: [(LIST, f"nn.Sequential(*{LIST})")],
    2: [("linspace(-1, 1, 8)", "linspace(-1, 1, 8, device=images.device)")],
    3: [("else v for", "else move(v, device) if isinstance(v, dict) else v for")],
    4: [("save(model.state_dict()", "save({k: v.cpu() for k, v in model.state_dict().items()}")],
    5: [(GATE, "gate = self.gate"), (INIT, f"{INIT}{NEXT_LINE}self.gate = nn.Linear(width, 1)")],
    6: [(MEAN, "self.mean = nn.Buffer(torch.zeros(8, 8))")],
    7: [("loss.item()", "loss.detach()"), ("total / steps", "float(total / steps)")],
    8: [('reduction="sum")', 'reduction="sum").detach()')],
}
FALSE_REPAIRS = {
    "move the layers in forward": (1, [("block(rows)", "block.to(rows.device)(rows)")]),
    "a tuple of layers": (1, [(LIST, f"tuple({LIST})")]),
    "upload on every call": (2, [(POSITION, f"{POSITION}.to(images.device)")]),
    "a plain attribute": (
        2,
        [(POSITION, "self.position"), (INIT, f"{INIT}{NEXT_LINE}self.position = {POSITION}")],
    ),
    "move nothing": (3, [(ONE_LEVEL, "batch")]),
    "map to the GPU": (4, [("torch.load(path)", "torch.load(path, map_location='cuda')")]),
    "load nothing": (4, [("model.load_state_dict(torch.load(path))", "pass")]),
    "register anew on every call": (5, [("gate = nn", "gate = self.gate = nn")]),
    "seed the layer": (5, [(GATE, f"torch.manual_seed(0){NEXT_LINE}{GATE}")]),
    "a non-persistent buffer": (
        6,
        [(MEAN, "self.mean = nn.Buffer(torch.zeros(8, 8), persistent=False)")],
    ),
    "a parameter": (
        6,
        [(MEAN, "self.mean = nn.Parameter(torch.zeros(8, 8))"), ("mean.copy_", "mean.data.copy_")],
    ),
    "never calibrate": (6, [("self.mean.copy_(images.mean(dim=0))", "pass")]),
    "float for item": (7, [("loss.item()", "float(loss.detach())")]),
    "report no loss": (7, [("loss.item()", "0")]),
    "keep the graph": (7, [("loss.item()", "loss")]),
    "move the loss to the host": (8, [('reduction="sum")', 'reduction="sum").cpu()')]),
    "keep only the last loss": (8, [("total += F", "total = F")]),
}


@pytest.fixture(scope="module")
def lesson_files():
    cells = [cell.source for cell in cells_of(LESSON, "code")]
    saved = [cell.partition("\n") for cell in cells if cell.startswith("%%writefile ")]
    return {magic.split()[1]: text + "\n" for magic, _, text in saved}


@pytest.fixture
def project(lesson_files, tmp_path):
    """Write the learner's project with these edits, each of which must apply exactly once."""

    def write(*edits):
        files = {name: lesson_files[f"mine/{name}"] for name in ["data.py", "model.py", "train.py"]}
        for old, new in edits:
            assert sum(text.count(old) for text in files.values()) == 1, old
            files = {name: text.replace(old, new) for name, text in files.items()}
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return tmp_path

    return write


def all_but(number):
    return [edit for other, edits in REPAIRS.items() if other != number for edit in edits]


def test_the_starter_has_every_fault_and_the_check_names_none(project):
    progress = check_project(project())
    assert progress.remaining == tuple(REPAIRS)
    assert "8 of 8 faults remain: 4 loud, 4 silent" in repr(progress)
    assert "forward" not in repr(progress)
    assert progress._repr_html_().count("<details>") == 3 * 8


def test_repairs_unlike_the_worked_one_count(project):
    progress = check_project(project(*all_but(None)))
    assert progress.remaining == ()
    assert "a layer made in forward" in repr(progress)
    assert "<details>" not in progress._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("number", REPAIRS)
def test_a_repair_counts_whether_it_comes_first_or_last(project, number):
    others = tuple(other for other in REPAIRS if other != number)
    assert check_project(project(*REPAIRS[number])).remaining == others
    assert check_project(project(*all_but(number))).remaining == (number,)


@pytest.mark.slow
@pytest.mark.parametrize("name", FALSE_REPAIRS)
def test_a_false_repair_does_not_count(project, name):
    number, edits = FALSE_REPAIRS[name]
    assert check_project(project(*all_but(number), *edits)).remaining == (number,)


def run_in_ci(folder, tests):
    (folder / "test_devices.py").write_text(tests)
    package = Path(samedevice.__file__).parent
    shutil.copytree(package, folder / "device_tools", dirs_exist_ok=True)
    command = "-m pytest -qx --color=no --disable-plugin-autoload"
    return run_python(command, folder=folder, allow=(0, 1)).splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("number", REPAIRS)
def test_the_lessons_ci_tests_catch_each_fault_by_itself(project, lesson_files, number):
    assert "1 failed" in run_in_ci(project(*all_but(number)), lesson_files["test_devices.py"])


@pytest.mark.slow
def test_the_suggested_fifth_test_catches_what_the_four_miss(project, lesson_files):
    prose = "".join(cell.source for cell in cells_of(LESSON, "markdown"))
    tests = lesson_files["test_devices.py"] + prose.split("```python")[1].split("```")[0]
    number, edits = FALSE_REPAIRS["a parameter"]
    assert "1 failed, 4 passed" in run_in_ci(project(*all_but(number), *edits), tests)
    assert "5 passed" in run_in_ci(project(*all_but(None)), tests)


def test_a_typing_error_speaks_for_itself(project):
    with pytest.raises(AttributeError, match="embedd"):
        check_project(project(("self.embed(", "self.embedd(")))


def test_the_check_leaves_the_random_state_alone(project):
    before = torch.get_rng_state()
    check_project(project())
    assert torch.equal(torch.get_rng_state(), before)


def test_loading_sees_each_edit_and_leaves_no_trace(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "model", mine := object())
    path = list(sys.path)
    for width in [16, 24]:
        folder = project(("width=32", f"width={width}"))
        assert load_project(folder).Reader().embed.out_features == width
    assert sys.modules["model"] is mine and "train" not in sys.modules and sys.path == path
    assert sorted(file.name for file in folder.iterdir()) == ["data.py", "model.py", "train.py"]


def test_a_missing_file_or_function_is_named(project, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no data\.py.*%%writefile"):
        load_project(tmp_path / "absent")
    with pytest.raises(ImportError, match=r"train\.py no longer defines evaluate"):
        load_project(project(("def evaluate", "def test")))
