"""What importing every helper adds to importing torch. The target is under 50 ms.

Run as `python benchmarks/import_time.py`.
"""

import json
import os
import subprocess
import sys

from _timing import hardware

ROUNDS = 7
STATEMENTS = ["import torch", "import samedevice", "from samedevice import *"]

# An import can be timed only once in a process, so each round starts a new one.
ONE_ROUND = """
import sys, time
seconds = []
for statement in sys.argv[1:]:
    start = time.perf_counter()
    exec(statement, {})
    seconds.append(time.perf_counter() - start)
print(seconds)
"""


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled once
    command = [sys.executable, "-c", ONE_ROUND, *STATEMENTS]
    rounds = [json.loads(subprocess.check_output(command)) for _ in range(ROUNDS)]
    best = [min(seconds) for seconds in zip(*rounds, strict=True)]
    print(hardware())
    for statement, seconds in zip(STATEMENTS, best, strict=True):
        print(f"{statement:26} {seconds * 1e3:8.1f} ms {seconds / best[0]:8.1%} of torch's")


if __name__ == "__main__":
    main()
