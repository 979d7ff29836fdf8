import pytest
import torch
from torch import nn

pytest.importorskip("matplotlib")
pytest.importorskip("ipywidgets")

from samedevice import simulate
from samedevice.display import attempt, table


def fail(error):
    raise error


def test_attempt_passes_arguments_and_is_true_on_success():
    calls = []
    outcome = attempt(lambda a, function: calls.append((a, function)), 1, function=2)
    assert (bool(outcome), repr(outcome), calls) == (True, "✓ works", [(1, 2)])


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (ValueError("first\nadvice"), "ValueError: first"),
        (RuntimeError("Errors:\n\tone. \n\ttwo."), "RuntimeError: Errors: one. two."),
        (StopIteration(), "StopIteration"),
        (
            NameError("Caught NameError.\nTraceback:\nNameError: no 'b'. Did you mean: 'a'?"),
            "Caught NameError. NameError: no 'b'",
        ),
    ],
)
def test_attempt_reports_an_error_on_one_line(error, line):
    outcome = attempt(fail, error)
    assert (bool(outcome), outcome.error) == (False, line)


def test_attempt_lets_an_interrupt_through():
    with pytest.raises(KeyboardInterrupt):
        attempt(fail, KeyboardInterrupt())


def test_attempt_finds_the_cause_inside_a_replica():
    class Fails(nn.Module):
        def forward(self, x):
            raise ValueError("the cause\nand advice")

    with simulate(gpus=2):
        outcome = attempt(nn.DataParallel(Fails()), torch.ones(2))
    assert outcome.error == "Caught ValueError in replica 0 on device 0. ValueError: the cause"


def test_table_aligns_ragged_rows_and_spells_out_booleans():
    shown = table(iter([{"name": "a", "ok": True}, {"name": "longer", "ok": False, "n": 1000}]))
    assert repr(shown).splitlines() == [
        "name    ok         n",
        "------  -----  -----",
        "a       ✓ yes",
        "longer  ✗ no   1,000",
    ]


def test_table_keeps_text_as_text():
    html = table([{"<b>": "<i>", "error": attempt(fail, ValueError("<u>"))}])._repr_html_()
    for tag in "biu":
        assert f"<{tag}>" not in html
        assert f"&lt;{tag}&gt;" in html


def test_table_colours_text_that_starts_with_a_tick_or_a_cross():
    def html(value):
        return table([{"a": value}])._repr_html_()

    assert html("✓ on cpu") == html(True).replace("yes", "on cpu")
    assert html("✗ garbage") == html(False).replace("✗ no", "✗ garbage")


def test_table_wraps_only_long_text():
    assert "nowrap" in table([{"a": "1.0 KiB"}])._repr_html_()
    assert "nowrap" not in table([{"a": attempt(fail, ValueError("a long story"))}])._repr_html_()
