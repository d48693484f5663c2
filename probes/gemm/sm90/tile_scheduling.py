"""How should a GEMM's tiles be handed to SMs: a block for each, a fixed stride, or a shared counter?

One BF16 kernel, with one block on each SM, differs only in its scheduler. `single` launches a block for each
tile, `static` keeps blocks resident and strides through the tiles, and `atomic` keeps them resident and draws
tickets from a counter. `even` is eight full waves of equal tiles, and `partial-wave` adds a ninth that is
one-eighth full. In `uneven` each row of tiles has its own depth of K, most of them short, as in a grouped GEMM.
Each tile is timed on its SM. `utilisation` is their sum over SMs x the time of a launch, so it counts waiting
for a tile's loads as busy, and launch gaps as idle. `imbalance` is the busiest SM over the mean.
A scheduler also decides which SM gets which tile, and no case tells that apart from the cost of a launch or a ticket.

`clc` (cluster launch control) launches a block for each tile, and running blocks cancel and take over those
not yet started. It needs Blackwell: it is compiled, but was never run on Blackwell by this project. Cards without
wgmma multiply with mma.sync, so compare schedulers on one card, and not rates between cards.
"""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import gpuprobe.harness.spec as gp
from gpuprobe.probes.gemm._burst import BURST
from gpuprobe.probes.gemm._matrices import VERIFY_KERNELS, Operands, Problem, ceil_div, normal
from gpuprobe.probes.gemm.sm90._design import PIECE_BYTES, Design, Scheduler
from gpuprobe.probes.gemm.sm90._launch import OurGemm

TILE, WAVES, DEPTH = 128, 8, 2048
STEP = PIECE_BYTES // 2  # elements of K
SHAPES = {f"{side}-cubed": (side, side, side) for side in (2048, 4096, 8192)} | {"decode": (32, 8192, 8192)}
Workload = Literal["even", "uneven", "partial-wave", "2048-cubed", "4096-cubed", "8192-cubed", "decode"]
TRACED_BURSTS = 3  # only the last launch of a burst leaves its laps, and one launch is noisy


@dataclass(frozen=True)
class Case:
    """
    workload=even: eight equal tiles for each SM
    workload=uneven: each row of tiles has its own depth of K, as in a grouped GEMM
    workload=partial-wave: as even, with one more tile for an eighth of the SMs
    workload=decode: 32 x 8192 x 8192, which has fewer tiles than SMs
    scheduler=single: a block for each tile
    scheduler=static: resident blocks take tiles at a fixed stride
    scheduler=atomic: resident blocks draw tiles from an atomic counter
    scheduler=clc: running blocks take over waiting ones (cluster launch control)
    math=native: wgmma where the card has it, and else mma.sync
    """

    workload: Workload = "even"
    scheduler: Scheduler = "static"
    math: Literal["native", "mma-sync"] = "native"


PROBE = gp.define(Case)
PROBE.cases(workload=gp.EVERY, scheduler=gp.EVERY)
PROBE.quick(workload="uneven", scheduler=("static", "atomic"))
PROBE.metric("micros", least_change=0.03)
PROBE.metric("tflops", least_change=0.03)
PROBE.metric("utilisation", unit="%", title="SM utilisation", decimals=1, least_change=0.1)
PROBE.metric("imbalance", unit="x", title="imbalance", decimals=2, least_change=0.1)
PROBE.table("Speed", rows="workload", columns="scheduler", show="tflops")
PROBE.table("Time and balance", rows=("workload", "scheduler"), show=("waves", "micros", "utilisation", "imbalance"))
PROBE.plot("Speed by scheduler", x="workload", y="tflops", series="scheduler")
PROBE.plot("SM utilisation by scheduler", x="workload", y="utilisation", series="scheduler")


def problem_of(workload: Workload, sm_count: int) -> Problem:
    if workload in SHAPES:
        return Problem("bf16", *SHAPES[workload])
    columns = 2 * WAVES
    rows = sm_count // 2 + (ceil_div(sm_count, 8 * columns) if workload == "partial-wave" else 0)
    return Problem("bf16", rows * TILE, columns * TILE, 4 * DEPTH if workload == "uneven" else DEPTH)


def row_steps(workload: Workload, problem: Problem) -> NDArray[np.int32]:
    """How deep each row of tiles goes. Uneven depths are log-uniform, from 1/32 of K to all of it."""
    rows, steps = ceil_div(problem.m, TILE), problem.k // STEP
    if workload != "uneven":
        return np.full(rows, steps, np.int32)
    return np.random.default_rng(0).permutation(np.geomspace(steps / 32, steps, rows).round().astype(np.int32))


@functools.lru_cache(maxsize=1)
def operands_of(gpu: gp.Gpu, workload: Workload) -> Operands:
    """A is zero past each row's depth, so the plain product is the reference."""
    problem = problem_of(workload, gpu.card.sm_count)
    filled = np.repeat(row_steps(workload, problem) * STEP, TILE)[: problem.m]
    a = normal(gpu, "bf16", problem.m, problem.k, 0, filled)
    return Operands(gpu, a, normal(gpu, "bf16", problem.n, problem.k, 1))


def design_of(case: Case, target: gp.Target) -> Design:
    has_wgmma = case.math == "native" and target.capability == 90
    return Design(
        TILE, TILE, scheduler=case.scheduler, band=8, math="wgmma" if has_wgmma else "mma-sync", table="depths"
    )


@PROBE.kernel
def kernels(case: Case, target: gp.Target) -> list[gp.Kernel]:
    return [*design_of(case, target).kernels(problem_of(case.workload, target.sm_count)), *VERIFY_KERNELS]


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    design, operands, sm_count = design_of(case, gpu.card), operands_of(gpu, case.workload), gpu.card.sm_count
    problem = operands.problem
    depths, tiles = row_steps(case.workload, problem), design.tiling(problem).patches
    watch = gp.Stopwatch(gpu, tiles)
    ours = OurGemm(gpu, design, operands, sizes=gpu.upload(depths), laps=watch.laps)

    def traced_burst() -> tuple[float, float]:
        [seconds], laps = gpu.race([ours.steps], 1, BURST.batch), watch.read()
        busy = np.bincount(laps["sm"], laps["ns"]) / 1e9
        mean = busy.sum() / sm_count
        # The laps are the last launch's, which may have run longer than the mean one.
        span = ((laps["start_ns"] + laps["ns"]).max() - laps["start_ns"].min()) / 1e9
        return 100 * mean / max(seconds, span), busy.max() / mean

    def figures(timed: gp.Timed) -> gp.Figures:
        utilisation, imbalance = np.median([traced_burst() for _ in range(TRACED_BURSTS)], axis=0)
        return {"utilisation": utilisation, "imbalance": imbalance}

    flop, notes = 2 * problem.m * problem.n * STEP * float(depths.mean()), {"waves": f"{tiles / sm_count:.2f}"}
    # One launch of the largest is longer than a burst, and draws more power than the usual rest makes up for.
    timer = replace(BURST, rest=3 * BURST.rest) if case.workload == "8192-cubed" else BURST
    return gp.Trial(
        ours.steps, check=ours.check, flop=flop, peak="tensor.bf16", figures=figures, timer=timer, notes=notes
    )


@PROBE.finding
def worth_of_persistence(results: gp.Results) -> str:
    static, atomic, single = results.each("tflops", scheduler=("static", "atomic", "single"), workload="even")
    helps = results.beats("tflops", scheduler=("static", "single"), workload="even")
    advice = "let resident blocks take them at a fixed stride" if helps else "a fixed stride gains nothing"
    return (
        f"On equal tiles, {advice}: that runs at {static / single:.2f}x a block for each tile. Resident blocks that "
        f"draw from a counter run at {atomic / single:.2f}x."
    )


@PROBE.finding
def worth_of_a_counter(results: gp.Results) -> str:
    static, atomic, single = results.each("tflops", scheduler=("static", "atomic", "single"), workload="uneven")
    helps = results.beats("tflops", scheduler=("atomic", "static"), workload="uneven")
    advice = "hand them out as SMs come free" if helps else "a counter gains nothing"
    return (
        f"On uneven tiles, {advice}: an atomic counter runs at {atomic / static:.2f}x a fixed stride, and a block for "
        f"each tile at {single / static:.2f}x."
    )


@PROBE.finding
def cost_of_a_partial_wave(results: gp.Results) -> str:
    even, partial = (results.best_case("micros", workload=one, scheduler="static") for one in ("even", "partial-wave"))
    work = float(partial.notes["waves"]) / float(even.notes["waves"])
    time = partial.figures["micros"].value / even.figures["micros"].value
    return f"At a fixed stride, {work - 1:.1%} more tiles in a partial last wave add {time - 1:.1%} to the time."


@PROBE.finding
def clc_against_stride(results: gp.Results) -> str:
    workloads = results.by("tflops", "workload", scheduler="clc")
    ratios = [results.ratio("tflops", scheduler=("clc", "static"), workload=one) for one in workloads]
    return f"Cluster launch control runs at {min(ratios):.2f}x to {max(ratios):.2f}x a fixed stride."
