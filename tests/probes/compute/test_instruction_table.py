"""The table's models, its check, its arithmetic and its findings."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpuprobe.harness.spec import Unsupported, WrongOutput
from gpuprobe.harness.spec.stopwatch import LAP
from gpuprobe.probes.compute import _instruction_models as models
from gpuprobe.probes.compute._instruction_chains import PER_TRIP, STEPS, Loop, expected, operands, verify
from gpuprobe.probes.compute._instructions import INSTRUCTIONS
from gpuprobe.probes.compute.instruction_table import ceiling, sharing
from tests.cards.models import B200, H100, RTX_4090, RTX_5060, trial_on
from tests.probes.made_up import findings_of


def output_of(loop):
    """What a faultless kernel writes."""
    chains = [expected(loop.odd if chain % 2 else loop.even)[:, chain] for chain in range(loop.chains)]
    return np.stack(chains, axis=1)[:, :, None].repeat(loop.threads // 32, axis=2)


@pytest.mark.parametrize("op", INSTRUCTIONS.values(), ids=INSTRUCTIONS)
def test_the_check_refuses_a_step_that_changes_nothing_and_a_chain_that_was_not_stored(op):
    loop = Loop(op, op)
    verify(loop, output_of(loop))
    idle, unwritten = output_of(loop), output_of(loop)
    idle[0], unwritten[1] = operands(op)["y"][:, None], 2**64 - 1
    for out in (idle, unwritten):
        with pytest.raises(WrongOutput):
            verify(loop, out)


@pytest.mark.parametrize("where", [(1, 0, slice(None), 3), (1, 1, slice(None), 3), (1, 7, 31, 0)])
def test_a_mixture_is_checked_in_both_instructions_and_every_warp(where):
    loop = Loop(INSTRUCTIONS["ffma"], INSTRUCTIONS["imad"])
    out = output_of(loop)
    verify(loop, out)
    out[where] ^= np.uint64(1)
    with pytest.raises(WrongOutput):
        verify(loop, out)


def test_a_chain_is_followed_to_its_last_step():
    op = INSTRUCTIONS["imad"]
    x, y, a = (int(operands(op)[name][0, 0]) for name in "xya")
    for _ in range(STEPS):
        x, y = (x * a + y) % 2**32, x
    assert expected(op)[1, 0, 0] == x


def test_the_bit_models_agree_with_pythons_integers():
    words = [0, 1, 0x80000000, 0xFFFFFFFF, 0x12345678]
    x = np.array([words], np.uint32)
    assert models.population(x)[0].tolist() == [word.bit_count() for word in words]
    assert models.highest_bit(x)[0].tolist() == [word.bit_length() - 1 for word in words]
    assert models.reversed_bits(x)[0].tolist() == [int(f"{word:032b}"[::-1], 2) for word in words]
    assert models.permuted(np.uint32([0x33221100]), np.uint32([0x77665544]), 0x2507) == 0x22550077


@pytest.mark.parametrize(("name", "size"), [("lds", 4), ("ldmatrix", 16)])
def test_a_chain_of_loads_never_meets_a_bank_conflict(name, size):
    op = INSTRUCTIONS[name]
    for offsets in (operands(op)["x"], *expected(op)):
        assert (offsets % 128 == np.arange(32) * size % 128).all()


@pytest.mark.parametrize(
    ("mixed", "first", "second", "pipes"),
    [(16, 16, 16, 1), (8, 16, 16, 2), (8, 8, 16, 2), (12, 8, 16, 1), (32, 16, 64, 2), (256, 8, 512, None)],
    ids=["shared", "separate", "bound by issue", "shared at full rate", "one is slow", "too uneven to tell"],
)
def test_pipes_are_counted_between_taking_turns_and_full_overlap(mixed, first, second, pipes):
    assert sharing(mixed, first, second, issue=8).get("pipes") == pipes


@pytest.mark.parametrize(
    ("card", "op", "lanes"),
    [(H100, "ffma", 128), (H100, "hfma2", 128), (B200, "hfma2", 64), (RTX_4090, "dfma", 2), (H100, "imad", 64)],
)
def test_a_ceiling_counts_lanes_not_flop(card, op, lanes):
    assert ceiling(INSTRUCTIONS[op], card.rates) == lanes


@pytest.mark.parametrize(("card", "op", "is_told"), [(RTX_5060, "imad", True), (H100, "imad", False)])
def test_an_unknown_ceiling_is_named(card, op, is_told):
    assert ("no_ceiling" in trial_on(card, "instruction-table", op=op)[0].notes) == is_told


def test_emulated_dpx_is_unsupported():
    with pytest.raises(Unsupported):
        trial_on(RTX_5060, "instruction-table", op="viaddmax-s32")


def watch_of(cycles):
    """`cycles` is [pass, warp]."""
    laps = np.zeros(cycles.size, LAP)
    laps["cycles"] = cycles.T.ravel()
    return SimpleNamespace(read=lambda: laps)


def test_the_cost_of_reading_the_clock_drops_out_of_a_latency():
    loop = Loop(INSTRUCTIONS["ffma"], INSTRUCTIONS["ffma"], chains=1)
    trips = np.array([1, 1, loop.last_trips])
    assert trips.sum() * PER_TRIP == STEPS
    watch = watch_of(4 * PER_TRIP * trips + [900, 70, 70])
    assert loop.cycles_per_step(watch) == 4


def test_neither_a_slow_short_pass_nor_an_early_warp_lifts_a_rate_over_its_ceiling():
    loop, trip = Loop(INSTRUCTIONS["hadd2"], INSTRUCTIONS["hadd2"]), 8 * PER_TRIP
    cycles = np.array([3 * trip, 2 * trip, loop.last_trips * trip + 70])[:, None].repeat(32, axis=1)
    cycles[2, 0] -= trip
    assert 127.8 < loop.threads / loop.cycles_per_step(watch_of(cycles)) <= 128


@pytest.mark.parametrize("name", ["hfma2", "hmul2", "hfma2-bf16"])
def test_an_immediate_is_the_operand_that_the_model_uses(name):
    op = INSTRUCTIONS[name]
    assert f"0x{operands(op)['a'][0, 0]:08X};" in op.ptx


def test_findings_name_only_what_the_figures_show():
    def figures(case):
        if case.beside != "none":
            return {"pipes": {"shf": 1.02, "ffma": 1.97}.get(case.op, 1.5)}
        return {
            "latency_cycles": 4,
            "lanes_per_clock": {"ffma": 127, "popc": 16, "sin": 16, "shfl": 31}.get(case.op, 64),
        }

    found = findings_of("instruction-table", figures)
    assert found["slow_instructions"].endswith(": `popc`, `sin`.")
    assert found["shared_pipes"].endswith(": `lop3` with `shf`; `imad` with `shf`.")
    assert "4 for `ffma`" in found["work_in_flight"]
    assert "2.00x on packed" in found["dpx"]
