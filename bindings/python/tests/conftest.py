import pytest
from fixtures import backend, gpu, on_sigint, place  # noqa: F401


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """For PyTorch. A module adds its own set-up with a fixture of the same name."""
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no GPU")
    return request.param
