"""The cost of `audit`: inspecting 10,000 modules, and running a ResNet-18 against one plain step.

    python benchmarks/audit.py

Needs torchvision.
"""

import torch
from _timing import best_times, hardware
from torch import nn
from torchvision.models import resnet18

from samedevice import audit


def time_inspection():
    blocks = (nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU()) for _ in range(2500))
    model = nn.Sequential(*blocks)
    times = best_times({"audit": lambda: audit(model), "state_dict": model.state_dict})
    print(
        f"{len(list(model.modules())):,} modules, no inputs: {times['audit']:.2f} s, "
        f"{times['audit'] / times['state_dict']:.1f}x state_dict()"
    )


def time_run(shape):
    model, images = resnet18(), torch.randn(shape)

    def step():
        model.zero_grad()
        model(images).sum().backward()

    times = best_times({"audit": lambda: audit(model, images), "step": step}, rounds=5)
    print(
        f"ResNet-18, input {shape}: {times['audit']:.2f} s, "
        f"{times['audit'] / times['step']:.1f}x a plain CPU forward and backward"
    )


if __name__ == "__main__":
    print(hardware())
    time_inspection()
    time_run((8, 3, 224, 224))
    time_run((2, 3, 224, 224))
    time_run((2, 3, 64, 64))
