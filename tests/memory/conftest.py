import pytest
import torch

from samedevice import FeatureQueue, LookupTable, MemoryBank


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[MemoryBank, FeatureQueue, LookupTable])
def kind(request):
    return request.param
