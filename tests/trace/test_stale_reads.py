"""`simulate(stale_reads=True)`: a missed wait shows, and correct code is unharmed."""

import pytest
import torch
from torch import nn

from samedevice import simulate

VALUES = [0.0, 1.0, 2.0]


@pytest.fixture
def g():
    with simulate(2, stale_reads=True):
        yield torch.arange(3.0, device="cuda")


@pytest.mark.parametrize(
    "wait",
    [
        *("torch.cuda.synchronize()", "torch.accelerator.synchronize()", "g.sum().item()"),
        *("torch.cuda.current_stream().synchronize()", "g.cpu()", "torch.ones(1).cuda()"),
        *("event.synchronize()", "event.query()", "torch.cuda.current_stream().query()"),
    ],
)
def test_garbage_until_the_next_wait(g, wait):
    host = g.to("cpu", non_blocking=True)
    event = torch.cuda.current_stream().record_event()
    g.add_(1)
    assert host.isnan().all()
    exec(wait, {"torch": torch, "g": g, "event": event})
    assert host.tolist() == VALUES


def test_only_the_part_being_written_is_garbage(g):
    host = torch.zeros(3, 2, dtype=torch.int64, pin_memory=True)
    host[:, 1].copy_(g, non_blocking=True)
    assert host.tolist() == [[0, -1]] * 3
    torch.cuda.synchronize()
    assert host.tolist() == [[0, 0], [0, 1], [0, 2]]


def test_memory_that_is_not_pinned_is_never_stale(g):
    assert torch.empty(3).copy_(g, non_blocking=True).tolist() == VALUES


@pytest.mark.parametrize("non_blocking", [False, True])
def test_the_gpu_reads_it_in_stream_order(g, non_blocking):
    def pending(x):
        return x.to("cpu", non_blocking=True)

    assert pending(g).cuda(non_blocking=non_blocking).tolist() == VALUES
    assert torch.empty_like(g).copy_(pending(g), non_blocking).tolist() == VALUES
    assert g[pending(g.long())].tolist() == VALUES


def test_gradients_are_unharmed(g):
    x = torch.ones(4, 3, requires_grad=True)
    model = nn.Linear(3, 1).cuda()
    output = nn.DataParallel(model)(x).to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    output.sum().backward()
    assert x.grad.tolist() == model.weight.tolist() * 4
    assert model.weight.grad.tolist() == [[4.0] * 3]


def test_it_is_off_by_default_and_ends_with_its_simulation():
    with simulate():
        g = torch.arange(3.0, device="cuda")
        with simulate(stale_reads=True), torch.inference_mode():
            inner = g.to("cpu", non_blocking=True)
            assert inner.isnan().all()
        assert inner.tolist() == g.to("cpu", non_blocking=True).tolist() == VALUES
    with simulate(stale_reads=True):
        last = torch.arange(3.0, device="cuda").to("cpu", non_blocking=True)
    assert last.tolist() == VALUES
