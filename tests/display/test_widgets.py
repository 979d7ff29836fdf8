import pytest

pytest.importorskip("matplotlib")
pytest.importorskip("ipywidgets")

import ipywidgets
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from samedevice.display import explore, progress, table


@pytest.fixture
def shell(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_controls_start_at_the_defaults_and_rerun_the_function():
    calls = []

    def note(kind, size=3, loud=True):
        calls.append((kind, size, loud))

    controls = explore(note, kind={"one": 1, "two": 2}, size=(0, 4, 1), loud=False).controls
    controls["kind"].label = "two"
    controls["size"].value = 0
    assert calls == [(1, 3, True), (2, 3, True), (2, 0, True)]


def test_a_ready_made_widget_keeps_its_value():
    explorer = explore(lambda n=1: print(n), n=ipywidgets.IntText(7))
    assert explorer.output.outputs[0]["text"] == "7\n"


def test_each_run_replaces_what_was_printed_and_returned(shell):
    def show(word):
        for _ in progress([1]):
            print(word)
        return table([{"word": word}])

    explorer = explore(show, word=["old", "new"])
    explorer.controls["word"].value = "new"
    printed, returned = explorer.output.outputs
    assert printed["text"] == "new\n"
    assert ">new</td>" in returned["data"]["text/html"]


def test_an_error_is_shown_and_the_controls_go_on_working():
    explorer = explore(lambda n: print(1 / n), n=[0, 2])
    assert "ZeroDivisionError" in explorer.output.outputs[0]["text"]
    explorer.controls["n"].value = 2
    assert explorer.output.outputs[0]["text"] == "0.5\n"


@pytest.mark.parametrize(
    ("choices", "message"), [({"n": None}, "No control fits n=None"), ({"m": [1]}, "argument")]
)
def test_choices_that_do_not_fit_are_refused(choices, message):
    with pytest.raises(TypeError, match=message):
        explore(lambda n: None, **choices)


def test_progress_is_silent_outside_a_notebook(capsys):
    assert list(progress("abc")) == ["a", "b", "c"]
    assert capsys.readouterr().out == ""


def test_progress_counts_finished_items(shell):
    with capture_output() as captured:
        items = progress("abc")
        assert [next(items), next(items)] == ["a", "b"]
    [view] = captured.outputs[0].data.values()
    bar = ipywidgets.widget_serialization["from_json"](f"IPY_MODEL_{view['model_id']}", None)
    assert (bar.value, bar.max) == (1, 3)
    assert (list(items), bar.value) == (["c"], 3)
