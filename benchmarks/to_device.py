"""`to_device` against a hand-written recursion, Lightning and Accelerate: speed and coverage.

    python benchmarks/to_device.py [DEVICE ...]

Peers that are not installed are left out. To "cpu" nothing is copied, so the time is all overhead.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

import torch
from _timing import best_times, hardware

from samedevice import to_device

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from move.batches import KINDS, TRANSFORMERS_KINDS, fault_of


def by_hand(obj, device):
    if isinstance(obj, torch.Tensor):
        return obj.to(device)
    if isinstance(obj, dict):
        return {key: by_hand(value, device) for key, value in obj.items()}
    if isinstance(obj, (list, tuple)):
        return type(obj)(by_hand(item, device) for item in obj)
    return obj


def installed_movers():
    movers = {"by hand": by_hand, "to_device": to_device}
    if find_spec("lightning"):
        from lightning.fabric.utilities import move_data_to_device

        movers["Lightning"] = move_data_to_device
    if find_spec("accelerate"):
        from accelerate.utils import send_to_device

        movers["Accelerate"] = send_to_device
    return movers


def compare_speed(movers, device):
    batch = [
        {"image": torch.ones(3, 8, 8), "boxes": torch.ones(4, 4), "label": torch.ones(4), "id": "a"}
        for _ in range(64)
    ]
    calls = {name: lambda move=move: move(batch, device) for name, move in movers.items()}
    times = best_times(calls, rounds=40, calls=20, device=device)
    print(f"\n192 tensors in 64 dicts, to {device}, on {hardware(device)}")
    for name, seconds in times.items():
        print(f"  {name:<12}{seconds * 1e6:8.0f} us {seconds / times['by hand']:6.2f}x")


def compare_coverage(movers):
    kinds = KINDS | (TRANSFORMERS_KINDS if find_spec("transformers") else {})
    print(f"\nKinds of batch handled correctly, of {len(kinds)}")
    for name, move in movers.items():
        faults = {}
        for label, kind in kinds.items():
            try:
                fault = fault_of(move, kind, "meta")
            except Exception as error:
                fault = f"raises {type(error).__name__}"
            if fault:
                faults.setdefault(fault, []).append(label)
        print(f"  {name:<12}{len(kinds) - sum(map(len, faults.values())):3}")
        for fault, labels in faults.items():
            print(f"      {fault}: {'; '.join(labels)}")


if __name__ == "__main__":
    movers = installed_movers()
    for name in sys.argv[1:] or ["cpu", "cuda" if torch.cuda.is_available() else "meta"]:
        compare_speed(movers, torch.device(name))
    compare_coverage(movers)
