"""The host's side of the shared-memory probes, and findings that follow the data whichever way it points."""

import numpy as np
import pytest

from gpuprobe.harness.records import Case, Figure
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec import Results
from gpuprobe.probes.shared import dsmem, smem_carveout
from gpuprobe.probes.shared.smem_carveout import largest_ring_that_hits
from tools.lock.stand_in import CARDS


def test_l1_size_ends_at_the_first_miss():
    assert largest_ring_that_hits({4: 32, 8: 33, 16: 34, 24: 150, 32: 35}) == 16


@pytest.mark.parametrize(("cluster", "blocks"), [(1, {0}), (2, {1}), (4, {1, 2, 3})])
def test_the_dsmem_chase_stays_outside_its_own_block(cluster, blocks):
    assert set(dsmem.remote_cycle(cluster, np.random.default_rng(0)) // dsmem.THREADS) == blocks


@pytest.mark.parametrize(("sizes", "verdict"), [((232, 232, 120, 16), "does change"), ((232, 240, 232, 232), "leaves")])
def test_cache_config_verdict(sizes, verdict):
    settings = ("default", *smem_carveout.CACHE_CONFIGS)
    cases = [
        Case({"setting": setting}, figures={"l1_kib": Figure(kib)})
        for setting, kib in zip(settings, sizes, strict=True)
    ]
    assert verdict in smem_carveout.cache_config(Results(cases, ()))


@pytest.mark.parametrize(
    ("cycles", "advice", "broadcast"),
    [((23, 23, 85, 23), "Pad rows", "is no conflict"), ((40, 23, 23.1, 23), "Padding rows", "is slower")],
)
def test_bank_conflict_advice(cycles, advice, broadcast):
    cases = [
        Case({"access": "chase", "bytes": 4, "stride": stride}, figures={"cycles": Figure(value)})
        for stride, value in zip((0, 1, 32, 33), cycles, strict=True)
    ]
    first = load_probe("smem-bank-conflict").findings(cases)[0]
    assert first.startswith(advice)
    assert broadcast in first


@pytest.mark.parametrize(
    ("padded", "advice"), [(3000, "Pad each row"), (1510, "gains nothing"), (900, "gains nothing")]
)
def test_transpose_advice(padded, advice):
    cases = [
        Case({"layout": layout, "tile": 32, "n": 8192}, figures={"gb_per_s": Figure(rate)})
        for layout, rate in (("naive", 1500), ("padded", padded))
    ]
    assert advice in load_probe("smem-transpose").findings(cases)[0]


def test_a_granted_size_must_fit_the_l1_that_was_recorded_beside_it():
    fill, hopper = smem_carveout.fill_the_array, CARDS[0]
    l1_by_shared = {8: 240, 32: 216, 64: 184, 132: 120, 196: 40, 228: 16}
    for shared, l1 in l1_by_shared.items():
        assert [size for size in l1_by_shared if size != 8 and fill(size, l1, hopper)] == [shared] * (shared != 8)
    assert fill(8, 240, hopper)
