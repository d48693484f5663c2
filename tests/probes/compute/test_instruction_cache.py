"""The true size of each loop, the check against a model of the kernel, and the findings both ways."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpuprobe.harness.build.builder import Builder
from gpuprobe.harness.device.vendor import planning_target
from gpuprobe.harness.errors import WrongOutput
from gpuprobe.harness.running.catalog import load_probe
from tests.probes.made_up import checked_trial, findings_of

NAME = "instruction-cache"
probe = load_probe(NAME).module


@pytest.mark.exhaustive
@pytest.mark.xdist_group("every probe")
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_each_compiled_trip_has_its_size_and_its_additions(arch):
    loaded = load_probe(NAME)
    with Builder(planning_target(arch)) as builder:
        built = builder.build(loaded, [case for case in loaded.spec.cases if case.warps == 4])
    for one in built:
        trip = probe.trip_through(one.kernels[0].instructions(), probe.segments(one.case.size))
        assert abs(16 * len(trip) - one.case.size) < 128
        assert sum("FADD" in line for line in trip) == probe.trip_adds(one.case.size)


def run(gpu, padding=0, lost_segments=0):
    def model(kernel, grid, block, segments, trips, totals, laps):
        totals[:] = 4 * np.arange(32) + 6 + (1 + trips) * (248 + 254 * (segments - 1 - lost_segments))

    leave = ["ISETP.NE.AND P1, PT, R2, 0x1, PT", "@!P1 BRA 0x3000"]
    loop = ["NOP"] * padding + (["FADD"] * 248 + leave) + (["FADD"] * 254 + leave) + ["FADD"] * 254 + ["@P0 BRA 0x0"]
    gpu.machine_code = lambda kernel: SimpleNamespace(instructions=lambda: loop)
    checked_trial(NAME, gpu, model, size=8192)


def test_the_check_refuses_a_loop_of_another_size_and_a_lost_segment(gpu):
    run(gpu)
    with pytest.raises(WrongOutput, match="has 8320 bytes"):
        run(gpu, padding=13)
    with pytest.raises(WrongOutput, match="values are wrong"):
        run(gpu, lost_segments=1)


def test_the_limits_follow_the_figures():
    def figures(case):
        fits = case.size <= (128 << 10 if case.warps == 32 else 32 << 10)
        return {"adds_per_clock": 90 if case.size < 1024 else 120 if fits else 60}

    found = findings_of(NAME, figures)
    assert "within 128 KiB, which is 8,192 instructions: its rate falls to 50% at 160 KiB." in found["many_warps"]
    assert "With 4 warps an SM, keep a hot loop within 32 KiB" in found["few_warps"]
    assert "unroll to 56 additions a trip" in found["shortest"]
    assert "a loop of 8 runs at 75%" in found["shortest"]


def test_a_flat_sweep_sets_no_limit():
    found = findings_of(NAME, lambda case: {"adds_per_clock": 120 - (case.size != 4096)})
    assert "no loop of up to 192 KiB is much slower" in found["many_warps"]
    assert "gains little" in found["shortest"]
