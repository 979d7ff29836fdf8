"""Checkpoints cross between the simulated GPU, the plain CPU and PyTorch's CUDA build."""

from pathlib import Path

import pytest
import torch

from samedevice import simulate

# Written by the CUDA build, with tools/cuda_recorder/record_checkpoint.py.
FROM_CUDA = Path(__file__).parent / "recorded" / "checkpoint.pt"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_one_saved_here_needs_map_location_on_a_cpu(tmp_path):
    with simulate():
        torch.save(torch.arange(3).cuda(), tmp_path / "state.pt")
    with pytest.raises(RuntimeError, match="Attempting to deserialize object on a CUDA device"):
        torch.load(tmp_path / "state.pt")
    assert torch.load(tmp_path / "state.pt", map_location="cpu").tolist() == [0, 1, 2]


@simulate(gpus=2)
def test_one_from_the_cuda_build_loads_here():
    state = torch.load(FROM_CUDA)
    assert (str(state["weight"].device), state["weight"].tolist()) == ("cuda:1", [0, 1, 2])
    torch.cuda.set_rng_state(state["rng"])
    assert torch.cuda.initial_seed() == 1234
    assert torch.equal(torch.cuda.get_rng_state(), state["rng"])
