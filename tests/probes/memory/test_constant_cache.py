"""The table's rings, the check against a model of the kernels, and the findings."""

import numpy as np
import pytest

from gpuprobe.harness.spec import WrongOutput
from gpuprobe.probes.memory.constant_cache import FOOTPRINTS, UNROLL, ring_words, table
from tests.probes.made_up import checked_trial, findings_of


def test_each_ring_is_one_lap_over_its_footprint_and_all_fit_a_constant_bank():
    words, _ = table(FOOTPRINTS)
    assert words.nbytes <= 1 << 16
    for size, ring in zip(FOOTPRINTS, ring_words(FOOTPRINTS)[2:], strict=True):
        at, lines = ring[0], set()
        for _ in ring:
            at = words[at] // 4
            lines.add(at // 16)
        assert (at, 64 * len(lines)) == (ring[0], size)


def follow(loaded, lost_trips=0):
    def model(kernel, grid, block, lookup, starts, warm_trips, trips, ends, laps):
        words, at = np.array(kernel.headers["constant_table.inc"].split(","), np.uint32), starts
        for _ in range((warm_trips + trips - lost_trips) * UNROLL):
            loaded.append(at[0])
            at = (words if "constant" in kernel.entry else lookup)[at // 4]
        ends[:] = at

    return model


KINDS = [{"space": "shared"}, {"mode": "latency", "addresses": 8}, {"mode": "first-use"}]


@pytest.mark.parametrize(
    "axes", [*KINDS, *({"mode": "footprint", "bytes": size} for size in (*FOOTPRINTS, 640))], ids=str
)
def test_the_check_passes_every_trip_and_refuses_one_fewer(axes, gpu):
    checked_trial("constant-cache", gpu, follow([]), **axes)
    with pytest.raises(WrongOutput, match="last offsets"):
        checked_trial("constant-cache", gpu, follow([], lost_trips=1), **axes)


@pytest.mark.parametrize("addresses", [1, 4, 32])
def test_lanes_stay_on_as_many_addresses_as_the_case_says(addresses, gpu):
    checked_trial("constant-cache", gpu, follow(loaded := []), addresses=addresses)
    assert {len(set(lanes)) for lanes in loaded} == {addresses}


def test_first_use_loads_no_line_twice(gpu):
    checked_trial("constant-cache", gpu, follow(loaded := []), mode="first-use")
    assert len({lanes[0] // 1024 for lanes in loaded}) == len(loaded) > 0


def findings(cache_bytes, serialises):
    def figures(case):
        if case.mode == "throughput":
            return {"lanes_per_clock": 32 / (case.addresses if serialises and case.space == "constant" else 1)}
        return {"cycles": 100 if case.bytes > cache_bytes else 30 + case.bytes % 3}

    return findings_of("constant-cache", figures)


def test_the_cache_ends_where_the_latency_steps():
    found = findings(2048, serialises=True)
    assert "within 2 KiB" in found["sizes"]
    assert "With 2.25 KiB or more it takes 100." in found["sizes"]
    assert "shared memory is 32x as fast and global memory 32x" in found["divergence"]


def test_a_flat_curve_gives_no_advice():
    found = findings(1 << 16, serialises=False)
    assert "at every footprint up to 63 KiB" in found["sizes"]
    assert "shared memory" not in found["divergence"]
