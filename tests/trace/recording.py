"""Cases, and what PyTorch's CUDA build did for each: "H2D12 SYNC" is 12 bytes up and a wait.

To record `steps` again, or for a new line of recorded.jsonl:

    tools/cuda_recorder/with-stub PYTHON tests/trace/recording.py > new.jsonl

With `--traced` each case runs inside a trace, and also gets `traced`: what that saw.
"""

import ctypes
import json
import runpy
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import torch

from samedevice import trace

ROOT = Path(__file__).parents[2]
RECORDER = runpy.run_path(str(ROOT / "tools" / "cuda_recorder" / "record.py"))
namespace, evaluate, isolated = (RECORDER[name] for name in ("namespace", "evaluate", "isolated"))


def read_cases(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


CASES = read_cases(Path(__file__).with_name("recorded.jsonl"))


def steps_of(traced):
    """A trace in the stub's notation, which leaves out copies between GPUs."""
    words = []
    for event in traced.events:
        if kind := {"upload": "H2D", "download": "D2H"}.get(event.direction):
            words.append(f"{kind}{event.bytes}")
        words += ["SYNC"] * event.waited
    return " ".join(words)


def run_traced(case):
    names = namespace()
    exec(case.get("setup", ""), names)
    with trace() as traced:
        evaluate(case["code"], names)
    return traced


def take_stub_log():
    take = ctypes.CDLL(None).stub_log
    take.restype = ctypes.c_char_p
    return take().decode().strip()


def observe(case, tracing):
    torch.backends.cudnn.enabled = False  # its kernels cannot start on the stub
    names = namespace()
    try:
        exec(case.get("setup", ""), names)
        take_stub_log()
        with trace() if tracing else nullcontext() as traced:
            evaluate(case["code"], names)
    except Exception as error:
        return {"error": repr(error)[:200]}
    return {"steps": take_stub_log()} | ({"traced": steps_of(traced)} if tracing else {})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    paths = [Path(word) for word in sys.argv[1:] if word != "--traced"]
    for case in read_cases(paths[0]) if paths else CASES:
        seen = isolated(observe, case, "--traced" in sys.argv)
        print(json.dumps(case | (seen or {"error": "crashed"})), flush=True)
