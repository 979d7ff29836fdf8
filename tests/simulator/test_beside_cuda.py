"""Simulating where CUDA is present, on real GPUs or on the recorder's do-nothing runtime."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

WITH_STUB = Path(__file__).parents[2] / "tools" / "cuda_recorder" / "with-stub"
HEADER = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include", "cuda_runtime_api.h")

# It relies on copies alone outside the simulation, since the stub runs no kernels.
PROGRAM = """
import sys, torch
from samedevice import simulate
real = torch.arange(3.0).cuda() if sys.argv[1] == "started" else torch.arange(3.0)
count = torch.cuda.device_count()
with simulate(gpus=5):
    simulated = real.to("cuda:4").requires_grad_()
    with torch.autocast("cuda"):
        (simulated @ simulated).backward()
    assert simulated.grad.tolist() == [0, 2, 4] and simulated.grad.device.index == 4
    assert real.cpu().tolist() == [0, 1, 2]
    layer = torch.nn.DataParallel(torch.nn.Linear(3, 1).cuda())
    layer(torch.ones(5, 3)).sum().backward()
    torch.optim.Adam(layer.parameters()).step()
    assert layer.module.bias.grad.item() == 5
assert simulated.is_cpu and torch.cuda.device_count() == count
assert torch.cuda.is_initialized() == (sys.argv[1] == "started")
after = real.cuda()
assert after.is_cuda and after.tolist() == [0, 1, 2] and torch.cuda.memory_allocated() == 512
"""

pytestmark = pytest.mark.parametrize("cuda", ["started", "untouched"])


@pytest.mark.slow
@pytest.mark.skipif(
    not (str(torch.version.cuda).startswith("13") and HEADER.exists() and shutil.which("gcc")),
    reason="needs a CUDA 13 build, gcc and the CUDA toolkit's headers",
)
def test_on_the_stub(cuda):
    subprocess.run([WITH_STUB, sys.executable, "-c", PROGRAM, cuda], check=True, timeout=300)


@pytest.mark.gpu
def test_on_real_gpus(cuda):
    subprocess.run([sys.executable, "-c", PROGRAM, cuda], check=True, timeout=300)
