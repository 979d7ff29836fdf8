"""A device error keeps CUDA's message, ends at the user's line, and explains itself."""

import re
import sys
import traceback

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from samedevice import simulate

pytestmark = pytest.mark.usefixtures("two_gpus")


def note_of(work):
    with pytest.raises((RuntimeError, TypeError)) as error:
        work()
    assert "samedevice" not in str(error.value)
    (note,) = error.value.__notes__
    return note


class Head(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.scale = torch.ones(3)  # the stray
        self.layers = [nn.Linear(3, 3)]
        self.use = use

    def forward(self, x):
        if self.use == "scale":
            return x * self.scale[None]
        if self.use == "derived":
            return x * (self.scale + 1)
        if self.use == "list":
            return self.layers[0](x)
        projection = nn.Linear(3, 3)
        return projection(x)


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("scale", ["`model.0.scale` is on cpu", "# the stray", 'register_buffer("scale"']),
        ("derived", ["seems to come from `self.scale`", "# the stray", "register_buffer"]),
        ("list", ["`model.0.layers[0].weight`", "nn.ModuleList"]),
        ("new", ["`projection.weight`", "projection = nn.Linear(3, 3)", "in `__init__`"]),
    ],
)
def test_a_stray_in_a_model(use, expected):
    model = nn.Sequential(Head(use)).cuda()
    note = note_of(lambda: model(torch.ones(3).cuda()))
    assert [words for words in expected if words not in note] == []


def test_a_model_that_was_never_moved():
    model = nn.Linear(3, 3)
    assert "move the model" in note_of(lambda: model(torch.ones(3).cuda()))


def test_a_variable_and_the_line_that_moved_it():
    labels = torch.tensor([0], device="cuda").cpu()
    line = sys._getframe().f_lineno - 1
    note = note_of(lambda: F.cross_entropy(torch.ones(1, 2).cuda(), labels))
    assert "`labels` is on cpu" in note
    assert re.search(rf"moved at .*test_notes\.py:{line}: labels = ", note)


def test_an_entry_of_a_batch():
    batch = {"image": torch.ones(3)}
    note = note_of(lambda: torch.ones(3).cuda() + batch["image"])
    assert "`batch['image']`" in note
    assert "to_device" in note


def test_optimizer_state_that_was_left_behind():
    layer = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(torch.ones(2)).sum().backward()
    optimizer.step()
    layer.cuda()
    note = note_of(lambda: optimizer.step())
    assert "`optimizer.state[0]['exp_avg']`" in note
    assert "move the model first" in note


def test_numpy():
    scores = torch.ones(2).cuda()
    assert ".cpu().numpy()" in note_of(lambda: scores.numpy())


def test_notes_can_be_turned_off():
    with simulate(explain=False), pytest.raises(RuntimeError) as error:
        torch.ones(2).cuda() + torch.ones(2)
    assert not hasattr(error.value, "__notes__")


@pytest.mark.parametrize("other", [lambda: torch.ones(2), lambda: torch.ones(3).cuda()])
def test_the_traceback_ends_at_the_users_line(other):
    with pytest.raises(RuntimeError) as error:
        torch.ones(2).cuda() + other()
    files = [frame.filename for frame in traceback.extract_tb(error.tb)]
    assert files[0] == __file__
    assert len(files) == 1 or (sys.version_info < (3, 11) and len(files) == 2)
    assert error.value.__context__ is None
