"""Which is the fastest way to sum the 32 values of a warp: shuffles, redux, shared memory or atomics?

Every way leaves the sum in all 32 lanes, and one more instruction makes each lane's next value from it. For `latency`,
one warp takes one sum after another, so the cycles include that instruction. For `throughput`, each of 32 warps on one
SM takes four independent sums at a time. Shuffles and shared memory move 32 words a clock between them, which gives
those two ways a ceiling. The `atomics` probe covers sums across a grid.

The compiler cannot see here that a warp's atomics share a word. Where it can, it sums integers with redux first.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp

SUMS_PER_TRIP = 4
WAYS = {"f32": ("shuffle", "shared", "atomic"), "u32": ("shuffle", "redux", "shared", "atomic")}
SHAPES = {"latency": (1, 1), "throughput": (32, 4)}  # warps, and independent sums in each
NAMES = {"shuffle": "__shfl_xor_sync", "redux": "__reduce_add_sync", "shared": "shared memory", "atomic": "atomicAdd"}
# What one sum holds.
OPCODES = {
    "shuffle": {"SHFL*": 5, "STS*|LDS*": 0},
    "redux": {"REDUX.SUM*": 1, "STS*|LDS*": 0},
    "shared": {"STS": 5, "LDS": 5},
    "atomic": {"STS": 1},
}
WORDS_MOVED = {"shuffle": 5, "shared": 10}  # for each value


@dataclass(frozen=True)
class Case:
    """
    way=shuffle: five rounds of __shfl_xor_sync
    way=redux: __reduce_add_sync, which is one instruction and takes only integers
    way=shared: five rounds of a store and a load in shared memory, with __syncwarp between
    way=atomic: atomicAdd by every lane to one word of shared memory, which is zeroed before and read after
    number: the type of the values
    mode=latency: one warp, whose sums depend on each other
    mode=throughput: 32 warps, each with four independent sums
    """

    way: Literal["shuffle", "redux", "shared", "atomic"] = "shuffle"
    number: Literal["f32", "u32"] = "u32"
    mode: Literal["latency", "throughput"] = "latency"

    def __post_init__(self) -> None:
        if self.way not in WAYS[self.number]:
            raise ValueError("redux adds only integers")


PROBE = gp.define(Case)
PROBE.quick(way=("shuffle", "redux"))
PROBE.metric("cycles", title="latency", decimals=0, least_change=0.03)
PROBE.metric("values_per_clock", unit="values/clock/SM", better="higher", decimals="significant", least_change=0.03)
PROBE.table("Latency of a sum", rows="way", columns="number", show="cycles", where={"mode": "latency"})
PROBE.table("Values summed", rows="way", columns="number", show="values_per_clock", where={"mode": "throughput"})
PROBE.plot("Values summed", x="way", y="values_per_clock", series="number", where={"mode": "throughput"})
PROBE.plot("Latency of a sum", x="way", series="number", where={"mode": "latency"}, log_y=True)


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    # The compiler can put shuffles or redux in the place of atomics, so each way must hold its own alone.
    loop = {"SHFL*": 0, "REDUX*": int(case.way == "redux"), "ATOM*": int(case.way == "atomic")} | OPCODES[case.way]
    sass = gp.Sass({opcode: count * SUMS_PER_TRIP for opcode, count in loop.items()})
    made = (f"SUMS({way}, {number}, {sums})" for number in WAYS for way in WAYS[number] for _, sums in SHAPES.values())
    defines: dict[str, int | str] = {"SUMS_PER_TRIP": SUMS_PER_TRIP, "KERNELS": " ".join(made)}
    return gp.Kernel("compute/warp_reduction.cu", f"{case.way}_{case.number}_{SHAPES[case.mode][1]}", sass, defines)


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    (warps, chains), sums = SHAPES[case.mode], 128 if case.way == "atomic" else 4096
    # Each warp's values have a whole mean, and no sum reaches 2^24, so fp32 is exact in any order.
    values = gpu.rng.integers(1, 64, (chains, warps, 32))
    values[..., 0] += -values.sum(-1) % 32
    inputs = gpu.upload(values.astype(np.float32 if case.number == "f32" else np.uint32))
    totals, watch, width = gpu.output(values.shape, inputs.dtype), gp.Stopwatch(gpu, warps), gpu.card.rates.l1_bytes
    ceiling = width / 4 / WORDS_MOVED[case.way] if width and case.way in WORDS_MOVED else None

    def rate(timed: gp.Timed) -> gp.Figures:
        return {"values_per_clock": gp.Figure(32 * sums / watch.cycles_per_block(), ceiling)}

    return gp.Trial(
        gpu.kernel(1, 32 * warps, inputs, sums // SUMS_PER_TRIP, totals, watch.laps),
        check=gp.equals(totals, values + sums // chains * values.mean(-1, keepdims=True)),
        figures=watch.per(sums) if case.mode == "latency" else rate,
        timer=gp.Timer(batch=0.0003, deadline=0.03),
        notes={"opcode": ", ".join(sorted(gpu.opcodes("SHFL*|REDUX*|ATOM*|STS*|LDS*")))},
    )


def choice(results: gp.Results, number: str) -> str:
    """The way with the highest rate, against the next."""
    rates = results.by("values_per_clock", "way", number=number)
    if len(rates) < 2:
        return ""
    best, second = pair = sorted(rates, key=lambda way: -rates[way])[:2]
    latency, other = results.each("cycles", way=pair, number=number)
    verdict = (
        f"use {NAMES[best]}: it is {results.speed('values_per_clock', way=pair, number=number)} as {NAMES[second]}"
        if results.beats("values_per_clock", way=pair, number=number)
        else f"{NAMES[best]} is no faster than {NAMES[second]}"
    )
    alone = f"A sum on its own takes {latency:,.0f} cycles, against {other:,.0f}."
    return f"To sum {number} over a warp, {verdict} on a busy SM. {alone}"


@PROBE.finding
def floats(results: gp.Results) -> str:
    return choice(results, "f32")


@PROBE.finding
def integers(results: gp.Results) -> str:
    return choice(results, "u32")


@PROBE.finding
def atomics(results: gp.Results) -> str:
    pair = ("shuffle", "atomic")
    costs = [
        f"{results.ratio('values_per_clock', way=pair, number=number):,.1f}x as long for {number}"
        for number in WAYS
        if results.beats("values_per_clock", way=pair, number=number)
    ]
    if not costs:
        return "An atomicAdd by every lane to one shared word is no slower than shuffles."
    return f"Do not sum by atomicAdd to a shared word: on a busy SM, against shuffles, it takes {' and '.join(costs)}."
