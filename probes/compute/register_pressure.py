"""What do registers cost in occupancy, what do spills cost, and what does setmaxnreg gain?

`stream` reads DRAM with one 16-byte load in flight for each thread, so its rate depends on the warps that an SM holds.
A branch that is never taken makes it use all the registers that it may. `accumulate` keeps 112 sums and gives each one
FMA a trip, so a low limit makes the compiler spill some to local memory, and load and store them on every trip. Both
have blocks of 128 threads. In `specialised` and `setmaxnreg`, two of a block's three warpgroups keep 192 sums each.
The warps on an SM are counted from start and end times taken in the kernel, and the driver's forecast is their ceiling.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.random_buffer import random_rows

THREADS, STREAM_LOADS, VALUES, CONSUMER_VALUES, TRIPS = 128, 16, 112, 192, 128
LIMITS = {"stream": (32, 40, 64, 72, 96, 128, 168, 255), "accumulate": (128, 120, 112, 104, 96, 80, 64)}
EVEN_REGISTERS, PRODUCER_REGISTERS, CONSUMER_REGISTERS = 168, 40, 232  # either way, three warpgroups fill an SM
WARPGROUPS = ("specialised", "setmaxnreg")
TIMER = gp.Timer(batch=0.0005, deadline=0.04)


@dataclass(frozen=True)
class Case:
    """
    work=stream: a read of DRAM with one load in flight for each thread
    work=accumulate: FMAs on 112 sums in each thread
    work=specialised: FMAs on 192 sums in two warpgroups, beside an idle third with as many registers
    work=setmaxnreg: the same, but the idle warpgroup hands its registers to the other two
    registers: the most registers that a thread may be launched with
    """

    work: Literal["stream", "accumulate", "specialised", "setmaxnreg"] = "accumulate"
    registers: int = gp.between(24, 255, default=EVEN_REGISTERS)

    def __post_init__(self) -> None:
        if self.work in WARPGROUPS and self.registers != EVEN_REGISTERS:
            raise ValueError(f"three warpgroups start with {EVEN_REGISTERS} registers a thread")


PROBE = gp.define(Case)
for work in ("accumulate", "stream"):
    PROBE.cases(work=work, registers=LIMITS[work])
PROBE.cases(work=WARPGROUPS)
PROBE.quick(registers=(128, 96))
PROBE.metric("flop_per_clock", least_change=0.03)
PROBE.metric("gb_per_s", least_change=0.03)
PROBE.metric("warps", unit="warps/SM", better="higher", title="resident", decimals=0)
PROBE.metric("spills", unit="", title="spill loads and stores a trip", decimals=0)
SUMS, READ = ("flop_per_clock", "warps", "spills"), ("gb_per_s", "warps")
PROBE.table("Spills: 112 sums under a limit", rows="registers", show=SUMS, where={"work": "accumulate"}, lead="used")
PROBE.table("Occupancy: a read of DRAM", rows="registers", show=READ, where={"work": "stream"}, lead="used")
PROBE.table("Moving registers between warpgroups", rows="work", show=SUMS, where={"work": WARPGROUPS})
PROBE.plot("FMA rate of 112 sums against the register limit", x="registers", where={"work": "accumulate"})
PROBE.plot("Read rate against registers", x="registers", y="gb_per_s", where={"work": "stream"})


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    moves = case.work == "setmaxnreg"
    if case.work in WARPGROUPS:
        entry, made = str(case.work), f"SPECIALISED({case.work}, {int(moves)})"
        sass = gp.Sass({"FFMA*": CONSUMER_VALUES}, {"USETMAXREG*": 2 * moves}, allow_local=not moves)
    else:
        limits = LIMITS[case.work] if case.registers in LIMITS[case.work] else (case.registers,)
        entry, made = f"{case.work}_{case.registers}", " ".join(f"{case.work.upper()}({one})" for one in limits)
        loop = {"LDG.E.128": 1, "LDL*|STL*": 0} if case.work == "stream" else {"FFMA*": VALUES}
        sass = gp.Sass(loop=loop, allow_local=True)
    defines: dict[str, int | str] = {
        "THREADS": THREADS,
        "STREAM_LOADS": STREAM_LOADS,
        "VALUES": VALUES,
        "CONSUMER_VALUES": CONSUMER_VALUES,
        "PRODUCER_REGISTERS": PRODUCER_REGISTERS,
        "CONSUMER_REGISTERS": CONSUMER_REGISTERS,
        "KERNELS": made,
    }
    return gp.Kernel("compute/register_pressure.cu", entry, sass, defines, needs=("setmaxnreg",) * moves)


def most_at_once(laps: NDArray[np.void]) -> int:
    """The most laps that ran on one SM at the same time. Each SM's changes add up to 0, so one sum serves for all."""
    sm, origins = laps["sm"], np.zeros(laps["sm"].max() + 1, np.int64)
    origins[sm] = laps["start_cycle"]  # of any one lap, since the SMs' counters may be far apart
    # One number for each change sorts five times as fast as three: its SM, its cycle, and 1 for a start.
    starts = (sm << 48) + 2 * (laps["start_cycle"] - origins[sm])
    changes = np.concatenate([starts + 1, starts + 2 * laps["cycles"]])
    return int((2 * (np.sort(changes) & 1) - 1).cumsum().max())


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    threads, used = (3 * THREADS if case.work in WARPGROUPS else THREADS), gpu.machine_code(gpu.kernels[0]).registers
    if case.work == "setmaxnreg":  # with fewer, the consumers would wait for ever
        gp.expect(used == EVEN_REGISTERS, f"the kernel starts with {used} registers a thread, not {EVEN_REGISTERS}")
    fit = gp.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(gp.cu.CUfunction(gpu.function(gpu.kernels[0])), threads, 0)
    row_bytes = 16 * STREAM_LOADS * THREADS
    blocks = 8 * gpu.card.l2_bytes // row_bytes if case.work == "stream" else fit * gpu.card.sm_count
    warps, warps_per_lap = threads // 32, 1 if case.work == "stream" else threads // 32
    watch, notes = gp.Stopwatch(gpu, blocks * warps // warps_per_lap), {"used": str(used)}

    def resident(timed: gp.Timed) -> gp.Figures:
        return {"warps": gp.Figure(most_at_once(watch.read()) * warps_per_lap, fit * warps)}

    if case.work == "stream":
        (rows, expected), sums = random_rows(gpu, blocks, row_bytes), gpu.output((blocks, THREADS // 32), np.uint32)
        return gp.Trial(
            gpu.kernel(blocks, threads, rows, 0, sums, watch.laps),
            check=lambda: gp.expect_equal(gpu.download(sums).sum(axis=1, dtype=np.uint32), expected, "row sums"),
            moved=rows.nbytes,
            level="dram",
            figures=resident,
            timer=TIMER,
            notes=notes,
        )
    workers, values = (2 * THREADS, CONSUMER_VALUES) if case.work in WARPGROUPS else (THREADS, VALUES)
    addends, totals = gpu.rng.integers(1, 256, 32), gpu.output((blocks * workers // 32, 32), np.float32)

    def figures(timed: gp.Timed) -> gp.Figures:
        rate = gp.Figure(2 * workers * values * TRIPS / watch.cycles_per_block(), gpu.card.rates.fma.get("f32"))
        return {"flop_per_clock": rate, "spills": sum(gpu.opcodes("LDL*|STL*").values()), **resident(timed)}

    return gp.Trial(
        gpu.kernel(blocks, threads, gpu.upload(np.array([1, *addends], np.float32)), TRIPS, totals, watch.laps),
        check=gp.equals(totals, values * (1 + TRIPS) * addends + sum(range(values))),  # exact: all are under 2^24
        figures=figures,
        timer=TIMER,
        notes=notes,
    )


@PROBE.finding
def spills(results: gp.Results) -> str:
    counts = results.by("spills", "registers", work="accumulate")
    clean, spilling = ([limit for limit, count in counts.items() if bool(count) == spills] for spills in (False, True))
    if not clean or not spilling:
        return ""
    enough, short, least = min(clean), max(spilling), min(spilling)
    if not results.beats("flop_per_clock", registers=(enough, short), work="accumulate"):
        return f"The first spills, at a limit of {short} registers, cost this loop nothing."
    full, first, worst = results.each("flop_per_clock", registers=(enough, short, least), work="accumulate")
    return (
        f"Keep spills out of a hot loop. One that fits in {enough} registers keeps "
        f"{first / full:.0%} of its rate under a limit of {short}"
        + (f", and {worst / full:.0%} under {least}." if least < short else ".")
    )


@PROBE.finding
def occupancy(results: gp.Results) -> str:
    rates, warps = (results.by(metric, "registers", work="stream") for metric in ("gb_per_s", "warps"))
    fewest, most = min(rates), max(rates)
    if fewest == most:
        return ""
    if not results.beats("gb_per_s", registers=(fewest, most), work="stream"):
        return f"A read of DRAM is no slower with {most} registers a thread than with {fewest}."
    return (
        f"With one load in flight for each thread, registers cost bandwidth: {fewest} allow {warps[fewest]:.0f} warps "
        f"an SM and {rates[fewest]:,.0f} GB/s, and {most} allow {warps[most]:.0f} and {rates[most]:,.0f} GB/s."
    )


@PROBE.finding
def moving_registers(results: gp.Results) -> str:
    pair = ("setmaxnreg", "specialised")
    if not results.beats("flop_per_clock", work=pair):
        return f"setmaxnreg gains nothing for warpgroups that keep {CONSUMER_VALUES} sums."
    return (
        f"Give a producer's registers to its consumers with setmaxnreg: with {CONSUMER_VALUES} sums each, they run "
        f"{results.ratio('flop_per_clock', work=pair):.1f}x as fast, and lose their "
        f"{results.value('spills', work='specialised'):.0f} spill loads and stores a trip."
    )
