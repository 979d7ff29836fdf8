import subprocess
import sys


def run_pytest(folder, *options):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "samedevice.pytest_plugin", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300).stdout


def test_the_flag_is_on_before_collection(tmp_path):
    (tmp_path / "conftest.py").write_text("import torch\nassert torch.cuda.device_count() == 3\n")
    (tmp_path / "test_it.py").write_text(
        "import pytest, torch\n"
        "@pytest.mark.skipif(not torch.cuda.is_available(), reason='no GPU')\n"
        "def test_mixed(): torch.ones(2).cuda() + torch.ones(2)\n"
        "def test_fixture(simulated_gpu): assert torch.cuda.device_count() == 3\n"
    )
    output = run_pytest(tmp_path, "--simulate-gpus", "3")
    assert "1 failed, 1 passed" in output
    assert "cuda:0 and cpu!" in output


def test_without_the_flag_only_the_fixture_simulates(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "kept = []\n"
        "def test_before(): assert 'torch' not in sys.modules\n"
        "def test_during(simulated_gpu):\n"
        "    kept.append(sys.modules['torch'].ones(1, device=simulated_gpu))\n"
        "    assert kept[0].is_cuda\n"
        "def test_after(): assert kept[0].is_cpu\n"
    )
    assert "3 passed" in run_pytest(tmp_path)
