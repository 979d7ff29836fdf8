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


def observe(op: Any, cudnn: bool) -> dict[str, str]:
    def run(call: Call, *, cudnn: bool, but: int | None = None) -> str:
        with torch.backends.cudnn.flags(enabled=cudnn):
            return outcome(op, on_gpu(call, but=but))

    outcomes = {}
    for key, call, position in mixed_calls(op):
        if run(call, cudnn=False).startswith("ok"):
            outcomes[key] = run(call, cudnn=cudnn, but=position)
            if "cudnn_status" in outcomes[key].lower():  # its kernels cannot start on the stub
                outcomes[key] = run(call, cudnn=False, but=position)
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
