import pytest
import torch

from samedevice import simulate


@pytest.fixture
def two_gpus():
    with simulate(gpus=2):
        yield
        torch.set_default_device(None)
