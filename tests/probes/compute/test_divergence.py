"""The check against a model of the kernel, the audit against the compiler's rewrites, and the findings both ways."""

from dataclasses import replace

import pytest

from gpuprobe.harness.build.audit import audit
from gpuprobe.harness.build.compile import compile_cubin
from gpuprobe.harness.build.source import unit_of
from gpuprobe.harness.errors import BuildError, WrongOutput
from gpuprobe.harness.running.catalog import load_probe
from tests.probes.made_up import checked_trial, findings_of
from tools.lock.stand_in import CARDS

NAME = "divergence"


def model(lost_trips=0, follows_lane_0=False):
    def run(kernel, grid, block, offsets, one, trips, totals, laps):
        paths, length = map(int, kernel.entry.split("_")[1:])
        deciding = offsets[::32].repeat(32) if follows_lane_0 else offsets
        totals[:] = offsets
        for trip in range(trips, lost_trips, -1):
            totals += length * ((deciding ^ trip) % paths + 1)

    return run


@pytest.mark.parametrize("paths", [2, 32])
def test_the_check_refuses_a_lost_trip_and_lanes_that_did_not_part(paths, gpu):
    checked_trial(NAME, gpu, model(), paths=paths)
    checked_trial(NAME, gpu, model(follows_lane_0=True), paths=paths, split="warps")
    for faulty in (model(lost_trips=1), model(follows_lane_0=True)):
        with pytest.raises(WrongOutput):
            checked_trial(NAME, gpu, faulty, paths=paths)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("form", "other"), [("branch", "select"), ("select", "branch")])
def test_the_audit_tells_a_branch_from_a_select(form, other):
    probe = load_probe(NAME)
    (kernel,) = probe.kernels(probe.axes(form), CARDS[0])
    unit = unit_of(kernel, CARDS[0].arch)
    with pytest.raises(BuildError, match="BRA"):
        audit(replace(kernel, entry=kernel.entry.replace(form, other)), unit, compile_cubin(unit))


def test_each_form_is_advised_where_it_wins():
    def figures(case):
        taken = case.paths if case.split == "lanes" or case.form == "select" else 1
        return {"cycles": taken * case.length + (12 if case.form == "branch" else 0)}

    found = findings_of(NAME, figures)
    assert "76 cycles if they differ, and 44 if not. With 32 paths it takes 1,036 and 44" in found["diverging"]
    assert "use a select for short paths: against a branch it is 1.75x as fast with paths of 8" in found["lanes_differ"]
    assert "use a branch for long paths: against a select it is 0.80x as fast with paths of 8" in found["lanes_agree"]


def test_noise_is_no_cost():
    found = findings_of(NAME, lambda case: {"cycles": 100 + (case.split == "lanes") + (case.form == "select")})
    assert "up to 32 paths are no slower" in found["diverging"]
    assert "a select gains nothing" in found["lanes_differ"]
    assert "a branch gains nothing" in found["lanes_agree"]
