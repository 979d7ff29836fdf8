"""Record what PyTorch's CUDA build does with `op_db` when one tensor is left on the CPU.

    ./with-stub PYTHON record_op_db.py > op_db.jsonl

A call is left out if it fails with every tensor on the GPU, as some do without real kernels.
"""

import json
import warnings
from typing import Any

import torch
from operator_samples import Call, mixed_calls, on_gpu, operators, outcome
from record import isolated

# What the garbage that the stub's kernels leave behind can cause.
ARTEFACTS = ("OutOfMemoryError", "ValueError: var has negative")


def run(function: Any, call: Call, *, cudnn: bool, but: int | None = None) -> str:
    with torch.backends.cudnn.flags(enabled=cudnn):
        return outcome(function, on_gpu(call, but=but))


def observe(op: Any, cudnn: bool) -> dict[str, str]:
    outcomes = {}
    for key, function, call, position in mixed_calls(op):
        if run(function, call, cudnn=False).startswith("ok"):
            seen = run(function, call, cudnn=cudnn, but=position)
            if "cudnn_status" in seen.lower():  # its kernels cannot start on the stub
                seen = run(function, call, cudnn=False, but=position)
            if not seen.startswith(ARTEFACTS):
                outcomes[key] = seen
    return outcomes


def main() -> None:
    warnings.simplefilter("ignore")
    for name, op in operators().items():
        if next(mixed_calls(op), None) is None:
            continue
        if (outcomes := isolated(observe, op, True)) is None:
            outcomes = isolated(observe, op, False)
        if outcomes:
            print(json.dumps({"operator": name, "outcomes": outcomes}), flush=True)


if __name__ == "__main__":
    main()
