import pytest


@pytest.fixture(params=["numpy", "cpp"])
def backend(request):
    """Each back end in turn."""
    return request.param
