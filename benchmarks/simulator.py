"""What a training step costs on the simulated GPU, against the same step on the plain CPU.

    python benchmarks/simulator.py

All of these are CPU times. They say nothing about a real GPU.
"""

import gc
import sys
import tracemalloc
from collections.abc import Callable

import torch
from _timing import best_times, hardware
from torch import nn

from samedevice import simulate

Workload = tuple[Callable[[], nn.Module], tuple[int, ...], int]


def small_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(
            nn.Conv2d(32, 64, 3),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(64, 10),
        ),
    )


def encoder_layer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(64 * 256, 10))


def tiny_mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


# The model, the shape of a batch, and the steps to a round.
WORKLOADS: dict[str, Workload] = {
    "small CNN, 64 x 3 x 32 x 32": (small_cnn, (64, 3, 32, 32), 3),
    "encoder layer, 16 x 64 x 256": (encoder_layer, (16, 64, 256), 3),
    "64-128-10 MLP, batch 64": (tiny_mlp, (64, 64), 200),
}


def make_step(workload: Workload, device: str) -> Callable[[], None]:
    build, shape, _ = workload
    model = build().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch, labels = torch.randn(shape).to(device), torch.randint(10, shape[:1]).to(device)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), labels).backward()
        optimizer.step()

    return step


def seconds(workload: Workload, device: str) -> float:
    return best_times({"": make_step(workload, device)}, rounds=2, calls=workload[2])[""]


def cost(workload: Workload) -> tuple[float, float]:
    """The two take turns, since the plain step must run with the simulator off."""
    plain, simulated = [], []
    for _ in range(8):
        plain.append(seconds(workload, "cpu"))
        with simulate():
            simulated.append(seconds(workload, "cuda"))
    return min(plain), min(simulated)


@simulate()
def growth(steps: int = 10_000) -> tuple[int, int, int]:
    """Python's bytes, Python's objects and simulated GPU bytes gained over many steps."""
    step = make_step(WORKLOADS["64-128-10 MLP, batch 64"], "cuda")
    tracemalloc.start()
    readings = []
    for count in (500, steps):
        for _ in range(count):
            step()
        gc.collect()
        in_python = tracemalloc.get_traced_memory()[0], sys.getallocatedblocks()
        readings.append((*in_python, torch.cuda.memory_allocated()))
    tracemalloc.stop()
    first, last = readings
    return last[0] - first[0], last[1] - first[1], last[2] - first[2]


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(hardware())
    for name, workload in WORKLOADS.items():
        plain, simulated = cost(workload)
        print(f"{name:30} {simulated / plain:5.2f} times the plain CPU's {plain * 1e3:.2f} ms")
    print("Over 10,000 steps: {:+} Python bytes, {:+} objects, {:+} GPU bytes".format(*growth()))
