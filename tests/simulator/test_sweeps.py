"""Agreement over PyTorch's own samples. `pytest -rP` shows the measured figures."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("sweep", "at_least", "share"),
    [
        ("operators", 2000, 0.995),
        ("complex", 1000, 0.995),
        ("mixed", 1000, 0.98),
        ("modules", 900, 1),
        ("optimizers", 150, 1),
    ],
)
def test_agreement(sweep, at_least, share):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "simulator.sweeps", sweep]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout[done.stdout.rindex('{\n "cases"') :])
    agreed = result["cases"] - len(result["failures"])
    print(f"{sweep}: {agreed} of {result['cases']}")
    assert result["cases"] >= at_least
    assert agreed >= share * result["cases"], result["failures"]
