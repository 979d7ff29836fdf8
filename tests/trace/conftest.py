import pytest

from samedevice import simulate


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def any_gpu(request):
    """Runs a test on a simulated GPU, and again on a real one where there is one."""
    if request.param == "real":
        yield
    else:
        with simulate():
            yield


@pytest.fixture
def two_gpus():
    with simulate(2):
        yield
