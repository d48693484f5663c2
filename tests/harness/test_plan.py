import pytest

from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.plan import plan
from gpuprobe.probes.shared.smem_bank_conflict import predicted_ways


def cases(*settings, **options):
    (request,) = plan(["smem-bank-conflict"], settings=settings, **options)
    return [(case.access, case.bytes, case.stride) for case in request.cases]


def test_no_setting_gives_the_default_grid():
    assert len(cases()) == len(load_probe("smem-bank-conflict").spec.cases)


def test_a_default_value_narrows_the_grid():
    assert cases("stride=64", "access=chase") == [("chase", 4, 64)]


def test_another_value_moves_the_grid_to_it():
    assert cases("stride=100", "access=indexed") == [("indexed", width, 100) for width in (4, 8, 16)]


def test_settings_are_taken_as_typed():
    assert cases("Stride = 1, 2,", "access=CHASE", "bytes=4") == [("chase", 4, 1), ("chase", 4, 2)]


def test_quick_takes_settings_too():
    assert cases("stride=32", quick=True) == [("chase", 4, 32), ("stream", 4, 32)]


@pytest.mark.parametrize(
    ("stride", "width", "ways"),
    [(0, 4, 1), (1, 4, 1), (2, 4, 2), (12, 4, 4), (32, 4, 32), (33, 4, 1), (64, 4, 32), (32, 8, 16), (32, 16, 8)],
)
def test_the_bank_model(stride, width, ways):
    assert predicted_ways(stride, width) == ways


def test_energy_and_rates_are_measured_before_any_sustained_load():
    names = [request.probe.name for request in plan([], everything=True)]
    sensitive = "energy", "chip-map", "tma-ptx", "tile-scheduling", "grouped-gemm"
    assert max(map(names.index, sensitive)) < min(map(names.index, ("gemm", "wgmma-ptx")))
