"""How many warps, or how much independent work in each, hide a latency, and what does __launch_bounds__ do to it?

`load` reads DRAM: each thread asks for some 16-byte words, sums them, and asks for the next. `add` runs independent
chains of fp32 additions on one SM. The grid sets the warps on an SM, so one kernel serves for every number of warps,
and a case is invalid if an SM got more than its share. A `bounded` kernel is compiled with __launch_bounds__ for as
many blocks as fill an SM, and the others for one block. The loads in flight are counted from the machine code: the
most that a thread has issued and not yet used.
"""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.random_buffer import far_past_l2, random_rows

BLOCK_WARPS, LOAD_BYTES, ROW_BYTES, TRIP_ADDS, TRIPS = 16, 16, 1 << 16, 256, 128
INDEPENDENT, NEAR_BEST = (1, 2, 4, 8, 16), 0.9
TIMER = gp.Timer(batch=0.0005, deadline=0.03)


@dataclass(frozen=True)
class Case:
    """
    work=load: a read of DRAM
    work=add: chains of fp32 additions
    warps: the warps on an SM
    independent: the loads that a thread asks for at once, or its chains of additions
    bounded: whether __launch_bounds__ asks for a full SM, which limits a thread's registers
    """

    work: Literal["load", "add"] = "load"
    warps: Literal[4, 8, 16, 32, 48, 64] = 8
    independent: Literal[1, 2, 4, 8, 16] = 1
    bounded: bool = False

    def __post_init__(self) -> None:
        if self.work == "add" and (self.bounded or self.warps > 32):
            raise ValueError("additions run in one block of at most 32 warps, and are never bounded")


LOADS: gp.Where = {"work": "load", "bounded": False}
ADDS: gp.Where = {"work": "add"}
PROBE = gp.define(Case)
PROBE.cases(warps=(4, 8, 16), independent=gp.EVERY)
PROBE.cases(warps=(32, 64), independent=(1, 2, 4))
PROBE.cases(warps=(4, 16, 48, 64), independent=16, bounded=True)
PROBE.cases(work="add", warps=(4, 8, 16), independent=(1, 2, 4))
PROBE.quick(independent=(1, 8))
PROBE.metric("gb_per_s", least_change=0.03)
PROBE.metric("adds_per_clock", unit="lanes/clock/SM", better="higher", decimals=0, least_change=0.03)
PROBE.metric("in_flight", unit="", title="loads in flight in a thread", decimals=0)
PROBE.metric("registers", unit="", decimals=0)
PROBE.metric("resident", unit="warps", title="busiest SM", decimals=0)
PROBE.table("Reading DRAM, by loads at once", rows="warps", columns="independent", show="gb_per_s", where=LOADS)
PROBE.table("Additions, by chains", rows="warps", columns="independent", show="adds_per_clock", where=ADDS)
READ = ("gb_per_s", "in_flight", "registers", "resident")
PROBE.table("16 loads at once", rows=("bounded", "warps"), show=READ, where={"work": "load", "independent": 16})
PROBE.plot("Read rate against warps", x="warps", series="independent", where=LOADS, log_x=True)
PROBE.plot("Additions against warps", x="warps", y="adds_per_clock", series="independent", where=ADDS, log_x=True)


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    full = 4 if target.capability in (80, 90, 100, 103) else 3  # blocks: the other SMs hold 48 warps
    if case.work == "add":
        entry, sass = f"add_{case.independent}", gp.Sass({"FADD*": TRIP_ADDS, "*": range(TRIP_ADDS + 6)})
    else:
        entry = f"load_{case.independent}_{full if case.bounded else 1}"
        sass = gp.Sass({"LDG.E.128": case.independent, "LDG*|ST*": case.independent})
    made = " ".join(f"ADDS({one}) LOADS({one}, 1) LOADS({one}, {full})" for one in INDEPENDENT)
    defines: dict[str, int | str] = {"TRIP_ADDS": TRIP_ADDS, "MOST_THREADS": 32 * BLOCK_WARPS, "KERNELS": made}
    return gp.Kernel("compute/latency_hiding.cu", entry, sass, defines)


def loads_in_flight(loop: list[str]) -> int:
    pending, most = set[int](), 0  # each load by its four registers, which start at a multiple of 4
    for line in loop:
        quads = [int(number) // 4 for number in re.findall(r"\bR(\d+)", line)]
        pending = pending - set(quads) | set(quads[:1] if "LDG" in line else ())
        most = max(most, len(pending))
    return most


def additions(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    threads, peak = 32 * case.warps, gpu.card.rates.fma.get("f32")
    totals, watch, adds = gpu.output(threads, np.float32), gp.Stopwatch(gpu, case.warps), TRIPS * TRIP_ADDS
    return gp.Trial(
        gpu.kernel(1, threads, TRIPS, totals, watch.laps),
        check=gp.equals(totals, sum(np.arange(threads) + chain for chain in range(case.independent)) + adds),
        figures=lambda timed: {"adds_per_clock": gp.Figure(32 * adds / watch.cycles_per_block(), peak and peak / 2)},
        timer=TIMER,
    )


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    if case.work == "add":
        return additions(case, gpu)
    code, function = gpu.machine_code(gpu.kernels[0]), gp.cu.CUfunction(gpu.function(gpu.kernels[0]))
    warps = min(case.warps, BLOCK_WARPS)
    if gp.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, 32 * warps, 0) * warps < case.warps:
        raise gp.Unsupported(f"an SM cannot hold {case.warps} warps with {code.registers} registers a thread")
    blocks, in_flight = gpu.card.sm_count * case.warps // warps, loads_in_flight(code.instructions())
    data, row_sums = random_rows(gpu, far_past_l2(gpu.card) // ROW_BYTES, ROW_BYTES)
    sums, watch = gpu.output(blocks * 32 * warps, np.uint32), gp.Stopwatch(gpu, blocks)

    def check() -> None:
        gp.expect(case.bounded or in_flight == case.independent, f"the compiler left {in_flight} loads in flight")
        gp.expect_equal(gpu.download(sums).sum(dtype=np.uint32), row_sums.sum(dtype=np.uint32), "sum of all words")

    def figures(timed: gp.Timed) -> gp.Figures:
        resident = gp.Figure(warps * np.bincount(watch.read()["sm"]).max(), case.warps)
        return {"in_flight": in_flight, "registers": code.registers, "resident": resident}

    step = gpu.kernel(blocks, 32 * warps, data, data.nbytes // (32 * LOAD_BYTES * case.independent), sums, watch.laps)
    return gp.Trial(step, check=check, figures=figures, timer=TIMER, moved=data.nbytes, level="dram")


def enough(results: gp.Results, metric: str, where: gp.Where) -> int:
    """The least warps x independent work from which every case is near the best, or 0 if the sweep shows none."""
    rates = [(one.params, one.figures[metric].value) for one in results.cases(metric, **where)]
    amounts = [(int(params["warps"]) * int(params["independent"]), rate) for params, rate in rates]
    slow = [amount for amount, rate in amounts if rate < NEAR_BEST * results.value(metric, **where)]
    return min((amount for amount, _ in amounts if slow and amount > max(slow)), default=0)


@PROBE.finding
def loads(results: gp.Results) -> str:
    one, more = results.each("gb_per_s", independent=(1, 8), warps=8, **LOADS)
    if not results.beats("gb_per_s", independent=(8, 1), warps=8, **LOADS):
        return f"With 8 warps an SM, one load at a time reads {one:,.0f} GB/s, and asking for 8 at once gains nothing."
    advice = (
        "With few warps, ask for several loads at once: 8 warps an SM read "
        f"{one:,.0f} GB/s with one load a thread, and {more:,.0f} with eight."
    )
    if not (amount := enough(results, "gb_per_s", LOADS)):
        return advice
    return (
        f"{advice} Every mix tried that keeps {amount * 32 * LOAD_BYTES // 1024} KiB or more in flight "
        f"on an SM is within {1 - NEAR_BEST:.0%} of the best, {results.value('gb_per_s', **LOADS):,.0f} GB/s."
    )


@PROBE.finding
def launch_bounds(results: gp.Results) -> str:
    where: gp.Where = {"work": "load", "independent": 16}
    free, tight = results.each("in_flight", bounded=(False, True), warps=4, **where)
    if tight >= free:
        return f"__launch_bounds__ for a full SM still leaves a thread its {free:.0f} loads in flight."
    few = results.speed("gb_per_s", bounded=(True, False), warps=4, **where)
    best = results.speed("gb_per_s", bounded=(True, False), **where)
    gains = results.beats("gb_per_s", bounded=(True, False), **where)
    return (
        f"{'Ask' if gains else 'Do not ask'} __launch_bounds__ for a full SM in a loop of loads. That cuts a thread's "
        f"loads in flight from {free:.0f} to {tight:.0f}, so the kernel is {few} with 4 warps an SM, and {best} when "
        "each build has its best number of warps."
    )


@PROBE.finding
def arithmetic(results: gp.Results) -> str:
    one, four = results.each("adds_per_clock", independent=(1, 4), warps=4, **ADDS)
    if not results.beats("adds_per_clock", independent=(4, 1), warps=4, **ADDS):
        return "With 4 warps an SM, one chain of additions a thread is no slower than four."
    advice = (
        f"With few warps, interleave independent arithmetic: 4 warps an SM add {four / one:.1f}x as fast with four "
        "chains a thread as with one."
    )
    amount = enough(results, "adds_per_clock", ADDS)
    return advice + (f" From 4 warps up, it is enough if warps times chains come to {amount}." if amount else "")
