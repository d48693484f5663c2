"""How long can a loop be before fetching its instructions slows it, and so how far should it be unrolled?

Every SM runs a loop of fp32 additions, each of which reads one register, in four independent chains. An instruction is
16 bytes. Loops of 4 KiB and more are the same kernel, left after so many segments of 4 KiB, so they differ in length
alone. An untimed trip comes first. Warps that run together can share a fetch, so each size runs with one warp for each
scheduler and with eight. The size that a loop really has is counted from its machine code.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp

INSTRUCTION_BYTES, SEGMENT_BYTES, SEGMENTS, ADDS = 16, 4096, 48, 1 << 17
# The instructions that the first and each later segment leave for counting and branching.
FIRST_SPARE, SPARE = 8, 2
SHORT = (256, 512, 1024, 2048)
LONG = tuple(kib << 10 for kib in (4, 8, 16, 24, 32, 48, 64, 96, 128, 160, 192))
NEAR_BEST, STEP = 0.95, 0.85  # shares of a rate; with 4 warps, sizes that all fit differ by up to 12%


@dataclass(frozen=True)
class Case:
    """
    size: the bytes of machine code in the loop, to within 128
    warps: the warps on each SM
    """

    size: int = gp.between(SHORT[0], SEGMENTS * SEGMENT_BYTES, default=SEGMENT_BYTES, sweep=SHORT + LONG)
    warps: Literal[4, 32] = 32

    def __post_init__(self) -> None:
        if self.size not in SHORT and self.size % SEGMENT_BYTES:
            raise ValueError(f"size must be 256, 512, 1024, 2048 or a multiple of {SEGMENT_BYTES}")


PROBE = gp.define(Case)
PROBE.quick(size=(LONG[0], LONG[-1]))
PROBE.metric("adds_per_clock", unit="lanes/clock/SM", better="higher", decimals=0, least_change=0.03)
PROBE.metric("loop_bytes", unit="B", title="true size", decimals=0)
PROBE.table("Rate by the loop's size", rows="size", columns="warps", show="adds_per_clock", lead="loop_bytes")
PROBE.plot("Additions against the loop's size in bytes", x="size", series="warps", log_x=True)


def trip_adds(size: int) -> int:
    return size // INSTRUCTION_BYTES - FIRST_SPARE - SPARE * (segments(size) - 1)


def segments(size: int) -> int:
    return -(-size // SEGMENT_BYTES)


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    def shape(size: int) -> tuple[int, int]:
        return segments(size), min(size, SEGMENT_BYTES) // INSTRUCTION_BYTES

    whole = case.size if case.size in SHORT else SEGMENTS * SEGMENT_BYTES
    sass = gp.Sass({"FADD*": trip_adds(whole), "FADD2*|BAR*": 0, "*": range(whole // INSTRUCTION_BYTES + 1)})
    made = " ".join("LOOP({}, {})".format(*shape(size)) for size in (SHORT if whole in SHORT else [whole]))
    defines: dict[str, int | str] = {"FIRST_SPARE": FIRST_SPARE, "SPARE": SPARE, "KERNELS": made}
    return gp.Kernel("compute/instruction_cache.cu", "loop_{}_{}".format(*shape(whole)), sass, defines)


def trip_through(loop: list[str], count: int) -> list[str]:
    """What a trip of `count` segments runs: all up to that segment's branch, and what follows the last addition."""
    end = max((at + 1 for at, line in enumerate(loop) if "FADD" in line), default=0)
    exits = [at + 1 for at, line in enumerate(loop[:end]) if "BRA" in line]
    return loop[: [*exits, end][min(count - 1, len(exits))]] + loop[end:]


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    blocks, adds, peak = gpu.card.sm_count, trip_adds(case.size), gpu.card.rates.fma.get("f32")
    trips, trip = ADDS // adds, trip_through(gpu.machine_code(gpu.kernels[0]).instructions(), segments(case.size))
    totals, watch = gpu.output((blocks * case.warps, 32), np.float32), gp.Stopwatch(gpu, blocks * case.warps)
    loop_bytes = INSTRUCTION_BYTES * len(trip)

    def check() -> None:
        gp.expect(abs(case.size - loop_bytes) < INSTRUCTION_BYTES * FIRST_SPARE, f"the loop has {loop_bytes} bytes")
        gp.expect_equal(gpu.download(totals), 4 * np.arange(32) + 6 + (1 + trips) * adds)

    def figures(timed: gp.Timed) -> gp.Figures:
        rate = 32 * trips * adds / watch.cycles_per_block()
        return {"adds_per_clock": gp.Figure(rate, peak and peak / 2), "loop_bytes": loop_bytes}

    step = gpu.kernel(blocks, 32 * case.warps, segments(case.size), trips, totals, watch.laps)
    step()  # a first launch may fetch its code from DRAM, and a first call that is far slower is refused
    return gp.Trial(step, check=check, figures=figures, timer=gp.Timer(batch=0.0003, deadline=0.03))


def is_slow(results: gp.Results, size: int, than: int, warps: int, share: float = NEAR_BEST) -> bool:
    ratio = results.ratio("adds_per_clock", size=(size, than), warps=warps)
    return ratio < share and results.differs("adds_per_clock", size=(size, than), warps=warps)


def longest(results: gp.Results, warps: int) -> str:
    rates = {
        size: rate for size, rate in results.by("adds_per_clock", "size", warps=warps).items() if size not in SHORT
    }
    if len(rates) < 2:
        return ""
    sizes, lead = sorted(rates), f"With {warps} warps an SM,"
    levels = sizes[:1]  # the first size of each stretch of like rates
    for size in sizes:
        levels += [size] * is_slow(results, size, levels[-1], warps, STEP)
    if len(levels) == 1:
        return f"{lead} no loop of up to {sizes[-1] >> 10} KiB is much slower than one of {sizes[0] >> 10} KiB."
    fits = sizes[sizes.index(levels[1]) - 1]
    costs = " and ".join(f"{rates[size] / rates[sizes[0]]:.0%} at {size >> 10} KiB" for size in levels[1:])
    return (
        f"{lead} keep a hot loop within {fits >> 10} KiB, which is {fits // INSTRUCTION_BYTES:,} instructions: "
        f"its rate falls to {costs}."
    )


@PROBE.finding
def many_warps(results: gp.Results) -> str:
    return longest(results, 32)


@PROBE.finding
def few_warps(results: gp.Results) -> str:
    return longest(results, 4)


@PROBE.finding
def shortest(results: gp.Results) -> str:
    rates = results.by("adds_per_clock", "size", warps=32)
    best, least = max(rates, key=lambda size: rates[size]), min(rates)
    if least not in SHORT or len(rates) < 2:
        return ""
    if not is_slow(results, least, best, 32):
        return f"With 32 warps an SM, unrolling beyond {trip_adds(least)} additions a trip gains little."
    enough = min(size for size in rates if not is_slow(results, size, best, 32))
    return (
        f"With 32 warps an SM, unroll to {trip_adds(enough):,} additions a trip to come within {1 - NEAR_BEST:.0%} of "
        f"the best rate: a loop of {trip_adds(least)} runs at {rates[least] / rates[best]:.0%} of it."
    )
