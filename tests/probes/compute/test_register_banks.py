"""The count of reads against a card's recorded rates, the check against a model, and the findings both ways."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpuprobe.harness.build.builder import Builder
from gpuprobe.harness.errors import WrongOutput
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.store.database import Store
from gpuprobe.harness.store.locate import RECORDED
from tests.probes.made_up import checked_trial, findings_of
from tools.lock.stand_in import CARDS

NAME = "register-banks"
probe = load_probe(NAME).module


@pytest.mark.parametrize(
    ("loop", "reads", "bank_reads"),
    [
        (["FFMA R4, R5, R4, UR4", "@P0 BRA 0x10"], 2, 1),
        (["FFMA.FTZ R4, R6, R4, c[0x0][0x168]"], 2, 2),
        (["FFMA R4, R2, R4, -R6"], 3, 3),
        (["FFMA R4, R5.reuse, R4, R6.reuse", "FFMA R8, R5, R8, R6"], 2, 1.5),
        (["FFMA R4, R6, R4, UR4", "FFMA R5, R7, R5, UR4"], 2, 1),
        (["FFMA R4, R5.reuse, R4, R6.reuse", "FFMA R8, R5.reuse, R8, R6.reuse"], 1, 1),
        (["FFMA R4, R5.reuse, R4, 1", "FFMA R8, R8, R5, 1"], 2, 1),
    ],
    ids=[
        "both banks",
        "one bank",
        "three in one",
        "kept once",
        "in turns",
        "kept round the loop",
        "kept in another position",
    ],
)
def test_reads_follow_the_banks_and_the_reuse_flags(loop, reads, bank_reads):
    assert probe.register_reads(loop) == {"reads": reads, "bank_reads": bank_reads}


@pytest.mark.exhaustive
def test_one_read_of_a_bank_in_each_clock_explains_the_recorded_rates_of_another_probe():
    other = load_probe("half2-throughput")
    with Builder(CARDS[0]) as builder:
        built = builder.build(other, [other.axes("f32", chains=chains) for chains in (1, 2, 4)])
    store = Store(RECORDED)
    cases = [case for info in store.runs() if info.probe == other.name for case in store.load(info.id).cases]
    for one in built:
        where = {"variant": "f32", "op": "fma", "launch": "saturating", "chains": one.case.chains}
        shares = [case.figures["tflops"].share for case in cases if case.matches(where)]
        predicted = 1 / probe.register_reads(one.kernels[0].instructions())["bank_reads"]
        assert (min(shares), max(shares)) == pytest.approx((predicted, predicted), rel=0.04)


def model(lost_trips):
    def run(kernel, grid, block, quads, c, trips, totals):
        form, chains = kernel.entry.rsplit("_", 1)
        factors = {"one_bank": [2], "alternating": [2, 3]}.get(form, [1])
        assert (quads[..., factors] == 1).all()
        addends = {"shared": quads[0, :, 2], "own": quads[..., 2]}.get(form, c)
        steps = (trips - lost_trips) * (1 if chains == "24" else kernel.defines["TRIP_FMAS"] // int(chains))
        totals[:] = quads.sum((0, 2)) + steps * np.broadcast_to(addends, (int(chains), 32)).sum(0)

    return run


@pytest.mark.parametrize(
    ("operands", "chains"), [("constant", 1), ("shared", 4), ("own", 8), ("one-bank", 24), ("alternating", 24)]
)
def test_the_check_passes_every_trip_and_refuses_one_fewer(operands, chains, gpu):
    gpu.machine_code = lambda kernel: SimpleNamespace(instructions=lambda: ["FFMA R4, R5, R4, R6"])
    checked_trial(NAME, gpu, model(0), operands=operands, chains=chains)
    with pytest.raises(WrongOutput):
        checked_trial(NAME, gpu, model(1), operands=operands, chains=chains)


def findings(slow):
    def figures(case):
        is_slow = case.operands in ("own", "one-bank") or (case.operands == "shared" and case.chains < 4)
        return {"tflops": slow if is_slow else 64}

    return findings_of(NAME, figures)


def test_costs_are_stated_where_they_show():
    found = findings(32)
    assert "64.0 TFLOP/s, against 32.0 with three registers" in found["third_register"]
    assert "at 32.0 with their own. Sharing between 4 is enough" in found["reuse"]
    assert "run at 50% of" in found["banks"]
    assert found["banks"].endswith("cost nothing if the next FMA reads the other.")


@pytest.mark.parametrize("slow", [63, 70])
def test_noise_and_gains_are_no_cost(slow):
    assert [" nothing" in sentence for sentence in findings(slow).values()] == [True] * 3
