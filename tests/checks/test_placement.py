import gc
import re
import weakref

import pytest
import torch
from checks.models import MovesItsOwn, Net, X
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_sequence

from samedevice import assert_on_device, device_of, placement, simulate, to_device


def every_kind():
    model = Net(
        saved={"mean": torch.ones(3)},
        unsaved={"kernel": torch.ones(3)},
        plain=torch.ones(3),
        layers=[nn.Linear(1, 1)],
        own=MovesItsOwn(),
    )
    model.alias = model.mean
    model.fc.bias.requires_grad_(False)
    return model


def stepped(optimizer_class=torch.optim.Adam, device="cpu"):
    model = Net().to(device)
    optimizer = optimizer_class(model.parameters())
    model(X.to(device)).sum().backward()
    optimizer.step()
    return model, optimizer


def test_the_columns_predict_what_pytorch_does():
    model = every_kind()
    table = placement(model)
    with simulate():
        moved = {row.path for row in placement(model.cuda()) if row.device.type == "cuda"}
    trainable = {name for name, p in model.named_parameters() if p.requires_grad}
    assert len(table) == 10
    assert {row.path for row in table if row.moved} == moved
    assert {row.path for row in table if row.saved} == set(model.state_dict())
    assert {row.path for row in table if row.trained} == trainable


def test_the_text():
    with simulate():
        table = placement(Net(scale=torch.ones(512, dtype=torch.int64)).cuda())
    assert str(table).splitlines() == [
        "Net: 2 tensors on cuda:0 (48 B), 1 tensor on cpu (4.0 KiB)",
        "path       kind             device  shape   dtype      bytes  moved?  saved?  trained?",
        "---------  ---------------  ------  ------  -------  -------  ------  ------  --------",
        "fc.weight  parameter        cuda:0  (3, 3)  float32     36 B  yes     yes     yes",
        "fc.bias    parameter        cuda:0  (3,)    float32     12 B  yes     yes     yes",
        "scale      plain attribute  cpu     (512,)  int64    4.0 KiB  NO      no      no",
    ]


def test_the_html_survives_an_untrusted_notebook_and_keeps_text_as_text():
    with simulate(gpus=2):
        batch = {"<script>": X, "a": X.cuda(0), "b": X.cuda(1)}
        html = placement(batch)._repr_html_()
    assert "<script>" not in html and "&lt;script&gt;" in html
    assert not re.search(r"<style|var\(|<svg|[;\"]color:", html)
    colours = {name: rgb for rgb, name in re.findall(r"color:rgba\(([^)]*)\)[^>]*>(c[^<]*)<", html)}
    assert set(colours) == {"cpu", "cuda:0", "cuda:1"} and len(set(colours.values())) == 3


def test_a_tied_weight_counts_once():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    table = placement(model)
    assert [row.path for row in table] == ["0.weight", "1.weight"]
    assert table.bytes_by_device == {torch.device("cpu"): 16}
    assert "`1.weight` is the same tensor as `0.weight`" in str(table)


def test_a_long_table_still_shows_the_stray():
    model = nn.Sequential(*(nn.Linear(1, 1) for _ in range(50)))
    model[49].stray = torch.ones(1)
    assert "49.stray" in str(placement(model)) and "41 more rows" in str(placement(model))


def test_unusual_tensors():
    table = placement([nn.LazyLinear(2, bias=False), torch.eye(100).to_sparse(), X.to("meta")])
    assert [(row.shape, row.bytes) for row in table] == [
        (None, 0),
        ((100, 100), 2000),
        ((4, 3), 48),
    ]
    assert str(placement({})) == "dict: no tensors"
    with pytest.raises(KeyError, match="no tensor at 'x'"):
        table["x"]


def test_a_table_keeps_no_tensor_alive():
    tensor = torch.ones(1)
    reference, table = weakref.ref(tensor), placement(tensor)
    del tensor
    gc.collect()
    assert reference() is None and len(table) == 1


def test_every_offender_is_named():
    with simulate(), pytest.raises(AssertionError) as error:
        assert_on_device(every_kind().cuda(), "cuda")
    named = set(re.findall(r"  (\S+) is on cpu", str(error.value)))
    assert named == {"plain", "layers[0].weight", "layers[0].bias", "alias", "own.forgotten"}


def test_a_device_without_an_index_accepts_any_gpu():
    with simulate(gpus=2):
        batch = {"a": X.cuda(0), "b": X.cuda(1)}
        assert_on_device(batch, "cuda")
        assert_on_device(batch["b"], 1)
        with pytest.raises(AssertionError, match=r"\['b'\] is on cuda:1"):
            assert_on_device(batch, "cuda:0")
        with pytest.raises(ValueError, match=r"(?s)2 devices.*\['a'\] is on cuda:0"):
            device_of(batch)


def test_no_tensors_means_no_device():
    with pytest.raises(ValueError, match="ReLU holds no tensors"):
        device_of(nn.ReLU())


@pytest.mark.parametrize("name", ["Adam", "NAdam", "ASGD", "RMSprop", "Adagrad", "Adafactor"])
def test_an_optimizers_host_scalars_do_not_count(name):
    with simulate():
        _, optimizer = stepped(getattr(torch.optim, name), "cuda")
        assert device_of(optimizer) == torch.device("cuda:0")


def test_optimizer_state_left_behind():
    with simulate():
        model, optimizer = stepped()
        model.cuda()
        with pytest.raises(AssertionError, match=r"state\[1\]\['exp_avg'\] is on cpu"):
            assert_on_device(optimizer, "cuda")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_what_pytorch_leaves_behind_by_design_does_not_count():
    layers = [nn.utils.weight_norm(nn.LSTM(2, 2), "weight_hh_l0"), nn.GRU(2, 2)]
    layers += [nn.utils.spectral_norm(nn.Linear(2, 2)), prune.identity(nn.Linear(2, 2), "bias")]
    with simulate():
        batch = [nn.Sequential(*layers).cuda(), to_device(pack_sequence([X]), "cuda")]
        assert device_of(batch) == torch.device("cuda:0")
