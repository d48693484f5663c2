"""The count of loads in flight, the checks against models of the kernels, and the findings both ways."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpuprobe.harness.errors import Unsupported, WrongOutput
from gpuprobe.harness.running.catalog import load_probe
from tests.probes.made_up import checked_trial, findings_of

NAME = "latency-hiding"
probe = load_probe(NAME).module
FIRST, SECOND = "LDG.E.128 R4, desc[UR8][R2.64]", "LDG.E.128 R8, desc[UR8][R2.64+0x200]"
USE = "IADD3 R0, R7, R6, R0"


@pytest.mark.parametrize(
    ("loop", "most"),
    [([FIRST, SECOND, USE], 2), ([FIRST, USE, SECOND], 1), ([FIRST, "IADD3 R0, R0, UR4, RZ", SECOND], 2)],
)
def test_a_load_is_in_flight_until_one_of_its_registers_is_used(loop, most):
    assert probe.loads_in_flight(loop) == most


def read(gpu, loop=(FIRST, SECOND), lost_batches=0, **axes):
    def model(kernel, grid, block, data, batches, sums, laps):
        sums[:] = 0
        sums[0] = data.ravel()[: (batches - lost_batches) * 2 * 128].sum(dtype=np.uint32)
        laps[:, 1], laps[:, 4] = 1, np.arange(grid) % 3  # one of the four SMs is left out

    gpu.machine_code = lambda kernel: SimpleNamespace(instructions=lambda: loop, registers=40)
    return checked_trial(NAME, gpu, model, independent=2, **axes)


def test_a_read_must_be_whole_and_have_its_loads_in_flight(gpu, driver):
    read(gpu, [FIRST, USE, SECOND], bounded=True)
    with pytest.raises(WrongOutput, match="left 1 loads in flight"):
        read(gpu, [FIRST, USE, SECOND])
    with pytest.raises(WrongOutput, match="sum of all words"):
        read(gpu, lost_batches=1)


def test_an_sm_with_more_than_its_share_of_warps_is_over_the_ceiling(gpu, driver):
    trial = read(gpu, warps=8)
    timed = probe.gp.Timed(1.0, 1e9, gpu.card, None)
    assert trial.figures(timed)["resident"] == probe.gp.Figure(16, 8)


def test_warps_that_do_not_fit_are_not_run_in_turns(gpu, driver):
    driver.cuOccupancyMaxActiveBlocksPerMultiprocessor.return_value = 3
    with pytest.raises(Unsupported, match="cannot hold 64 warps with 40 registers"):
        read(gpu, warps=64)


def test_additions_must_make_every_trip(gpu):
    def model(lost_trips):
        def run(kernel, grid, block, trips, totals, laps):
            totals[:] = 2 * np.arange(block) + 1 + (trips - lost_trips) * kernel.defines["TRIP_ADDS"]

        return run

    checked_trial(NAME, gpu, model(0), work="add", independent=2)
    with pytest.raises(WrongOutput):
        checked_trial(NAME, gpu, model(1), work="add", independent=2)


def findings(loads_needed, adds_needed, bounded_loads):
    def figures(case):
        if case.work == "add":
            return {"adds_per_clock": 128 * min(1, case.warps * case.independent / adds_needed)}
        in_flight = bounded_loads if case.bounded else case.independent
        return {"gb_per_s": 3000 * min(1, case.warps * in_flight / loads_needed), "in_flight": in_flight}

    return findings_of(NAME, figures)


def test_what_is_enough_follows_the_figures():
    found = findings(loads_needed=64, adds_needed=16, bounded_loads=4)
    assert "375 GB/s with one load a thread, and 3,000 with eight. Every mix tried that keeps 32 KiB" in found["loads"]
    assert "4.0x as fast with four chains a thread as with one." in found["arithmetic"]
    assert found["arithmetic"].endswith("warps times chains come to 16.")
    assert found["launch_bounds"].startswith("Do not ask")
    assert "from 16 to 4, so the kernel is 0.25x as fast with 4 warps" in found["launch_bounds"]


def test_a_bound_is_advised_only_if_its_warps_win_back_more_than_it_costs():
    assert findings(loads_needed=512, adds_needed=16, bounded_loads=8)["launch_bounds"].startswith("Ask")


def test_nothing_is_advised_where_one_is_enough():
    found = findings(loads_needed=4, adds_needed=4, bounded_loads=16)
    assert "gains nothing" in found["loads"]
    assert "no slower" in found["arithmetic"]
    assert "still leaves a thread its 16" in found["launch_bounds"]
