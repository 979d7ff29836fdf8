import dataclasses
import functools
import logging
from collections import UserDict, deque, namedtuple
from types import MappingProxyType, SimpleNamespace

import pytest
import torch
from checks.models import Box, Net
from torch import nn

from samedevice._tensors import Kind, find_tensors


@dataclasses.dataclass(slots=True)
class Slotted:
    x: object


def paths(obj, root=""):
    return [found.path for found in find_tensors(obj, root)]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda t: t,
        lambda t: [0, (t,)],
        lambda t: {"it's": {(1, "a"): t}},
        lambda t: deque([UserDict(x=t)]),
        lambda t: MappingProxyType({3: SimpleNamespace(x=t)}),
        lambda t: namedtuple("Pair", "x y")(1, Slotted(Box(t))),
        lambda t: functools.partial(torch.add, other=t),
        lambda t: Box(t).__init__,
        lambda t: lambda x=t: x,
    ],
)
def test_a_path_is_an_expression_that_reaches_the_tensor(wrap):
    tensor = torch.ones(1)
    obj = wrap(tensor)
    (path,) = paths(obj, "obj")
    assert eval(path, {"obj": obj}) is tensor


def test_registered_tensors_have_their_state_dict_names():
    model = nn.Sequential(nn.TransformerEncoderLayer(4, 2), nn.LSTM(4, 4), nn.BatchNorm1d(4))
    assert paths(model) == list(model.state_dict())


def test_a_registered_name_wins_over_an_earlier_reference():
    model = Net()
    model.shortcuts = [layer := nn.Linear(1, 1, bias=False)]
    model.fc.inner = layer
    assert paths(model) == ["fc.weight", "fc.bias", "fc.inner.weight"]


def test_sets_keys_closures_and_class_attributes():
    hidden = torch.ones(1)

    class Shared(Net):
        table = torch.ones(2)

    model = Shared(lambda self, y: y + hidden, bag={torch.ones(3)}, keyed={torch.ones(4): 1})
    found = {f.path: len(f.tensor) for f in find_tensors(model) if f.kind is Kind.ATTRIBUTE}
    assert found == {"step.<closure hidden>": 1, "table": 2, "bag{...}": 3, "keyed.keys()[0]": 4}


def test_cycles_and_great_depth():
    innermost = outer = [torch.ones(1)]
    for _ in range(3000):
        outer = [outer]
    innermost.append(outer)
    assert paths(outer) == ["[0]" * 3001]


def test_no_code_of_the_users_runs():
    class Touchy:
        def __getattribute__(self, name):
            raise AssertionError(name)

    touchy = Touchy()
    touchy.x = torch.ones(1)
    assert paths([touchy]) == ["[0].x"]


def test_the_search_stops_at_what_is_no_part_of_a_model():
    logger = logging.Logger("private")
    logger.tensor = torch.ones(1)
    data = torch.utils.data.TensorDataset(torch.ones(1))
    assert paths(Net(log=logger, data=data, library=torch)) == ["fc.weight", "fc.bias"]
    assert paths(data) == ["tensors[0]"]
