"""DDP on two real processes, each with one simulated GPU."""

import copy
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from samedevice import simulate

OPTIONS = [{}, {"gradient_as_bucket_view": True}, {"static_graph": True}]


def train(model, batches, reduce):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch in batches:
        optimizer.zero_grad()
        reduce(model(batch).square()).backward()
        optimizer.step()
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def worker(rank, store, sent):
    assert sent.device == torch.device("cuda:1")
    torch.cuda.set_device(rank)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2)
        dist.new_group(backend="nccl")
    assert sum("over gloo" in str(warning.message) for warning in said) == 1
    assert dist.get_backend() == "nccl"

    torch.manual_seed(0)
    model, batches = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)), torch.rand(3, 4, 3)
    expected = train(copy.deepcopy(model), batches, torch.mean)
    for options in OPTIONS:
        ddp = DistributedDataParallel(copy.deepcopy(model).cuda(), device_ids=[rank], **options)
        weights = train(ddp, batches.chunk(2, dim=1)[rank], torch.mean)
        assert weights.device == next(ddp.parameters()).grad.device == torch.device("cuda", rank)
        assert torch.allclose(weights.cpu(), expected, atol=1e-6)

    total, ranks = torch.ones(1).cuda(), [None, None]
    dist.all_reduce(total)
    dist.all_gather_object(ranks, rank)
    dist.barrier(device_ids=[rank])
    assert (total.is_cuda, total.item(), ranks) == (True, 2, [0, 1])
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
        dist.all_reduce(torch.ones(1))
    with pytest.raises(NotImplementedError, match="SyncBatchNorm cannot be simulated"):
        nn.SyncBatchNorm(3).cuda()(batches[0].cuda())
    dist.destroy_process_group()


@pytest.mark.slow
@simulate(gpus=2)
def test_ddp_equals_one_process_on_the_joined_batch(tmp_path):
    from simulator.test_distributed import worker  # under a name that a child can import

    torch.multiprocessing.spawn(worker, (tmp_path / "store", torch.ones(1).cuda(1)), nprocs=2)
