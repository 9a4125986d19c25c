import pytest

from harness import caught_fault


@pytest.fixture
def launch_caught_fault(launch, backend):
    return caught_fault.starter(launch, backend.simulated)
