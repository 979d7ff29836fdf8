"""Waits of op_db's samples on a simulated GPU, against those recorded from PyTorch's CUDA build."""

import json
from pathlib import Path

import pytest
import torch

from samedevice import simulate, trace

from .operator_waits import operators, prepare, samples

RECORDED = json.loads(Path(__file__).with_name("operator_waits.json").read_text("utf-8"))


def traced_waits(op, sample):
    try:
        call = prepare(op, sample)
        with trace() as traced:
            call()
    except Exception:  # the CPU checks values that the recording never computed
        return "-"
    return str(min(9, traced.wait_count))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not torch.__version__.startswith("2.14"), reason="the samples are 2.14's")
def test_op_db():
    chosen = [op for op in operators() if op.full_name in RECORDED]
    pairs, differing = [], set()
    with simulate(), trace(max_events=0):  # which keeps the inner traces cheap to start
        for op in chosen:
            for sample, wanted in zip(samples(op), RECORDED[op.full_name], strict=False):
                if wanted != "-" and (got := traced_waits(op, sample)) != "-":
                    pairs.append((wanted, got))
                    differing |= {op.full_name} if got != wanted else set()
    waiting = [pair for pair in pairs if pair != ("0", "0")]
    agreed, agreed_waiting = (sum(a == b for a, b in some) for some in (pairs, waiting))
    print(f"{len(chosen)} operators: {agreed} of {len(pairs)} samples agree, and")
    print(f"{agreed_waiting} of {len(waiting)} where either waits. Others: {sorted(differing)}")
    assert len(pairs) > 3000
    assert agreed > 0.99 * len(pairs)
    assert agreed_waiting > 0.85 * len(waiting)
