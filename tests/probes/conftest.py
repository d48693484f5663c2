from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from gpuprobe.harness.spec import cu
from tests.scripted import AddressedGpu


class IdleGpu(AddressedGpu):
    """Its kernels never run, and need no compiling."""

    def machine_code(self, kernel):
        return SimpleNamespace(opcodes=lambda pattern: {"LDG.E": 2})


@pytest.fixture
def gpu():
    return IdleGpu()


@pytest.fixture
def driver(monkeypatch):
    """Stands in for the driver calls that the probes make themselves."""
    stand_in = MagicMock()
    stand_in.cuOccupancyMaxActiveBlocksPerMultiprocessor.return_value = 8
    stand_in.cuOccupancyMaxActiveClusters.return_value = 2
    stand_in.cuDeviceGetAttribute.return_value = 1 << 19
    stand_in.cuCtxGetLimit.return_value = 1 << 16
    monkeypatch.setattr(type(cu), "__getattribute__", lambda self, name: getattr(stand_in, name))
    return stand_in
