"""What do barriers and fences cost, by the number of warps and blocks that take part?

Warps pass one kind of barrier over and over with no work between, so a figure is the least that it can cost: time spent
waiting for a slower warp comes on top. Each block has an SM to itself, and cycles are counted in the kernel. Afterwards
half of the warps arrive late, and the check fails if any warp gets past the barrier before them. Each fence follows a
4-byte store to global memory by every thread, which it has to wait for; its check sees the stores, not their order.
A fence "empties l1" if its machine code invalidates the SM's L1, so that later loads miss.
`next-kernel` is timed from outside, as one launch in a CUDA graph of many.

A fence or a grid barrier takes up to 1.7 times as long at one address as at another, so their figures are the mean over
32 places, 4 KiB apart. `cluster` and `cluster-relaxed` differ by a fence across the whole GPU, whose cost goes with the
model: about 280 cycles on each H200 tried, and 700 on each H100. `cluster-anywhere` shows what the SMs' place adds.
"""

import operator
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.clusters import resident_clusters

UNROLL, ROLL_CALLS, MOST_WARPS = 16, 2, 32
WARPS = (1, 4, 8, 16, 32)
IN_BLOCK = ("block", "named", "mbarrier", "mbarrier-per-warp")
CLUSTER, GRID = ("cluster", "cluster-relaxed", "cluster-shared", "cluster-anywhere"), ("grid", "next-kernel")
BETWEEN = CLUSTER[:2] + GRID
FENCES = ("fence-block", "fence-acq-rel", "fence-gpu", "fence-system")
# What one barrier or fence holds.
OPCODES = {
    "block": {"BAR.SYNC*": 1},
    "named": {"BAR.SYNC*": 1},
    "mbarrier": {"SYNCS.ARRIVE*": 1},
    "mbarrier-per-warp": {"SYNCS.ARRIVE*": 1},
    "cluster": {"UCGABAR_ARV": 1, "UCGABAR_WAIT": 1, "MEMBAR*": 1},
    "cluster-relaxed": {"UCGABAR_ARV": 1, "UCGABAR_WAIT": 1, "MEMBAR*": 0},
    "cluster-shared": {"UCGABAR_ARV": 1, "UCGABAR_WAIT": 1, "MEMBAR*GPU": 0},
    "cluster-anywhere": {"UCGABAR_ARV": 1, "UCGABAR_WAIT": 1, "MEMBAR*": 1},
    "grid": {"BAR.SYNC*": 2, "ATOMG*": 1, "MEMBAR*": 1},
    "fence-block": {"MEMBAR.SC.CTA": 1, "STG*": 1},
    "fence-acq-rel": {"MEMBAR.ALL.GPU": 1, "STG*": 1},
    "fence-gpu": {"MEMBAR.SC.GPU": 1, "STG*": 1},
    "fence-system": {"MEMBAR.SC.SYS": 1, "STG*": 1},
}
THROUGH_L2 = ("grid", "fence-acq-rel", "fence-gpu", "fence-system")
PLACES, PLACE_WORDS, LINE_WORDS = 32, 1024, 32
TIMER, PLACES_TIMER = gp.Timer(batch=0.0003, deadline=0.03), gp.Timer(batch=0, each_step=True)


@dataclass(frozen=True)
class Case:
    """
    sync=block: __syncthreads
    sync=named: bar.sync for some of the warps of a block, with their number as a constant
    sync=mbarrier: a barrier in shared memory, at which every thread arrives and then waits
    sync=mbarrier-per-warp: the same, but one thread arrives for each warp
    sync=cluster: cluster.sync(), which also publishes each thread's writes
    sync=cluster-relaxed: barrier.cluster with a relaxed arrival, which publishes no writes
    sync=cluster-shared: a relaxed arrival after a fence for shared memory alone
    sync=cluster-anywhere: cluster.sync() at each place on the card in turn
    sync=grid: a counter in global memory, used as cooperative groups' grid.sync() uses it
    sync=next-kernel: the end of one kernel and the start of the next, in a CUDA graph
    sync=fence-block: __threadfence_block
    sync=fence-acq-rel: fence.acq_rel.gpu
    sync=fence-gpu: __threadfence
    sync=fence-system: __threadfence_system
    warps: the warps of each block that take part
    blocks: the blocks that take part, each on an SM of its own
    """

    sync: Literal[
        "block", "named", "mbarrier", "mbarrier-per-warp", "cluster", "cluster-relaxed", "grid", "next-kernel",
        "fence-block", "fence-acq-rel", "fence-gpu", "fence-system", "cluster-shared", "cluster-anywhere",
    ] = "block"  # fmt: skip
    warps: int = gp.between(1, MOST_WARPS, default=8)
    blocks: int = gp.between(1, 1024, default=1)

    def __post_init__(self) -> None:
        if self.sync in IN_BLOCK and self.blocks > 1:
            raise ValueError(f"a {self.sync} barrier is within one block")


PROBE = gp.define(Case, revision=2)
PROBE.cases(sync=IN_BLOCK, warps=WARPS)
PROBE.cases(sync=("cluster", "cluster-relaxed"), blocks=(2, 4, 8, 16))
PROBE.cases(sync=("cluster-shared", "cluster-anywhere"), blocks=2)
PROBE.cases(sync=GRID, blocks=(2, 16, 64, 128))
PROBE.cases(sync=FENCES, warps=(1, 8, 32))
PROBE.quick(Case("block"), Case("grid", blocks=2))
PROBE.metric("cycles", least_change=0.05)
PROBE.metric("best_place_cycles", least_change=0.05)
PROBE.metric("worst_place_cycles", least_change=0.05)
PROBE.table("Barriers within a block", rows="warps", columns="sync", where={"sync": IN_BLOCK})
PROBE.table("Barriers between blocks of 8 warps", rows="blocks", columns="sync", show="cycles", where={"sync": BETWEEN})
PROBE.table("Other cluster barriers", rows="sync", where={"sync": CLUSTER[2:]})
PROBE.table("A store and a fence", rows="sync", columns="warps", where={"sync": FENCES}, lead="empties_l1")
PROBE.plot("Barriers within a block", x="warps", series="sync", where={"sync": IN_BLOCK}, log_x=True)
PROBE.plot("Barriers between blocks", x="blocks", series="sync", where={"sync": BETWEEN}, log_x=True)
PROBE.headline("__syncthreads, 256 threads", "cycles", where={"sync": "block", "warps": 8})


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    if case.sync.startswith("mbarrier") and target.capability < 90:
        raise gp.Unsupported(f"needs sm_90 ({target.arch} has no mbarrier.try_wait)")
    loop = {opcode: count * UNROLL for opcode, count in OPCODES.get(case.sync, {}).items()}
    sass = gp.Sass(loop=loop) if loop else gp.Sass(anywhere={"STG*": 1})
    named = " ".join(f"NAMED({warps})" for warps in (WARPS if case.warps in WARPS else (case.warps,)))
    defines: dict[str, int | str] = {"UNROLL": UNROLL, "ROLL_CALLS": ROLL_CALLS, "NAMED_KERNELS": named}
    entry = f"named_{case.warps}" if case.sync == "named" else case.sync.replace("-", "_")
    return gp.Kernel("compute/sync_cost.cu", entry, sass, defines, needs=("cluster",) * (case.sync in CLUSTER))


def fits(case: Case, gpu: gp.CaseGpu) -> bool:
    if case.sync not in CLUSTER:
        return case.blocks <= gpu.card.sm_count
    try:
        return resident_clusters(gpu, gpu.kernels[0], case.blocks, 32 * case.warps) > 0
    except gp.CudaError:  # the driver's answer to a size that the card does not allow
        return False


def spread_out(allocate: Callable[[int, type], gp.Array], places: int, words: int) -> list[gp.Array]:
    """One array in each part of an aligned span, since a hash of the address is balanced over such a span."""
    part = -(-words // PLACE_WORDS) * PLACE_WORDS
    room = allocate(2 * places * part, np.uint32)
    first = -room.data.ptr // 4 % (places * part)
    starts = (first + place * part + place % (part // words) * words for place in range(places))
    return [room[start : start + words] for start in starts]


def anywhere_trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    threads, trips = 32 * case.warps, 4
    blocks = case.blocks * resident_clusters(gpu, gpu.kernels[0], case.blocks, threads)
    watch, (roll, present) = gp.Stopwatch(gpu, blocks), gpu.output((2, blocks * case.warps), np.uint32)
    args = case.warps, trips, 0, roll, present, watch.laps

    def figures(timed: gp.Timed) -> gp.Figures:
        places = watch.read()["cycles"].reshape(-1, case.blocks).mean(axis=1) / (trips * UNROLL)
        return {"cycles": np.median(places), "best_place_cycles": places.min(), "worst_place_cycles": places.max()}

    return gp.Trial(
        gpu.kernel(blocks, threads, *args, shared=gpu.card.shared_per_block, cluster=case.blocks),
        check=gp.equals(present, ROLL_CALLS * case.blocks * case.warps, "warps seen past the barrier"),
        figures=figures,
        timer=TIMER,
    )


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    if not fits(case, gpu):
        raise gp.Unsupported(f"the card cannot give each of {case.blocks} such blocks an SM")
    if case.sync == "cluster-anywhere":
        return anywhere_trial(case, gpu)
    if case.sync == "next-kernel":
        roll = gpu.output(case.blocks, np.uint32)
        return gp.Trial(
            gpu.kernel(case.blocks, 32 * case.warps, roll),
            check=gp.equals(roll, np.arange(case.blocks)),
            figures=lambda timed: {"cycles": timed.seconds * (timed.clock_hz or np.nan)},
            timer=TIMER,
        )
    # A block takes all the shared memory that it may, so that no two share an SM.
    shared = gpu.card.shared_per_block if case.blocks > 1 else 0
    threads = 32 * (MOST_WARPS if case.sync == "named" else case.warps)
    launch = partial(gpu.kernel, case.blocks, threads, shared=shared, cluster=case.blocks * (case.sync in CLUSTER))
    places, everyone = PLACES if case.sync in THROUGH_L2 else 1, case.blocks * case.warps
    watches, trips = [gp.Stopwatch(gpu, case.blocks) for _ in range(places)], 64 if case.sync in IN_BLOCK else 4
    if case.sync in FENCES:
        counts = spread_out(gpu.output, places, 32 * everyone)
        steps = [launch(trips, own, watch.laps) for own, watch in zip(counts, watches, strict=True)]
        checks = [gp.equals(own, (1 + trips) * UNROLL, "stores") for own in counts]
    else:
        rolls, present = (gpu.output((places, everyone), np.uint32) for _ in range(2))
        steps = [
            launch(case.warps, trips, counter, rolls[place], present[place], watches[place].laps)
            for place, counter in enumerate(spread_out(gpu.zeros, places, LINE_WORDS))
        ]
        checks = [gp.equals(present, ROLL_CALLS * everyone, "warps seen past the barrier")]

    def figures(timed: gp.Timed) -> gp.Figures:
        return {"cycles": statistics.fmean(watch.cycles() for watch in watches) / (trips * UNROLL)}

    notes = {"empties_l1": "yes" if gpu.opcodes("CCTL.IVALL") else "no"}
    timer = PLACES_TIMER if places > 1 else TIMER
    return gp.Trial(steps, check=reduce(operator.and_, checks), figures=figures, timer=timer, notes=notes)


@PROBE.finding
def block_barrier(results: gp.Results) -> str:
    one, eight, most = results.each("cycles", warps=(1, 8, 32), sync="block")
    return f"Allow {eight:.0f} cycles for __syncthreads with 8 warps: it takes {one:.0f} with 1 and {most:.0f} with 32."


@PROBE.finding
def mbarrier_arrivals(results: gp.Results) -> str:
    pair = ("mbarrier-per-warp", "mbarrier")
    per_warp, per_thread = results.each("cycles", sync=pair, warps=8)
    if not results.beats("cycles", sync=pair, warps=8):
        return f"An mbarrier of 8 warps takes {per_thread:.0f} cycles, and one arrival for each warp saves nothing."
    return (
        f"Let one thread of each warp arrive at an mbarrier: 8 warps then pass in {per_warp:.0f} cycles, "
        f"and not {per_thread:.0f}."
    )


@PROBE.finding
def cluster_barrier(results: gp.Results) -> str:
    pair = ("cluster-relaxed", "cluster")
    relaxed, full = results.each("cycles", sync=pair, blocks=2, warps=8)
    if not results.beats("cycles", sync=pair, blocks=2, warps=8):
        return f"cluster.sync() of two blocks takes {full:,.0f} cycles, and a relaxed arrival saves nothing."
    return (
        f"Where a cluster barrier need publish no writes, arrive relaxed: two blocks pass in {relaxed:,.0f} cycles, "
        f"against {full:,.0f} for cluster.sync(). The difference is its fence, whose cost can differ on another model."
    )


@PROBE.finding
def shared_only_barrier(results: gp.Results) -> str:
    pair = ("cluster-shared", "cluster")
    restricted, full = results.each("cycles", sync=pair, blocks=2, warps=8)
    if not results.beats("cycles", sync=pair, blocks=2, warps=8):
        return "A cluster barrier that publishes shared memory alone is no faster than cluster.sync()."
    return (
        "To publish only a block's own shared memory, use fence.release.sync_restrict::shared::cta.cluster and arrive "
        f"relaxed: two blocks pass in {restricted:,.0f} cycles, against {full:,.0f} for cluster.sync()."
    )


@PROBE.finding
def cluster_places(results: gp.Results) -> str:
    best, worst = (results.value(f"{which}_place_cycles", blocks=2, warps=8) for which in ("best", "worst"))
    if worst < 1.15 * best:
        return f"cluster.sync() of two blocks takes {best:,.0f} to {worst:,.0f} cycles, on whichever SMs they run."
    return f"Allow {worst:,.0f} cycles for cluster.sync() of two blocks: on the best placed SMs it takes {best:,.0f}."


@PROBE.finding
def grid_barrier(results: gp.Results) -> str:
    blocks = max(results.by("cycles", "blocks", sync="grid", warps=8))
    barrier, launch = results.each("cycles", sync=GRID, blocks=blocks, warps=8)
    differs = results.differs("cycles", sync=GRID, blocks=blocks, warps=8)
    verdict = "about the same as" if not differs else "less than" if barrier < launch else "more than"
    return (
        f"A barrier across {blocks} blocks takes {barrier:,.0f} cycles, which is {verdict} the {launch:,.0f} of "
        "ending the kernel and starting the next in a CUDA graph."
    )


@PROBE.finding
def fences(results: gp.Results) -> str:
    block, lighter, card, system = results.each("cycles", sync=FENCES, warps=8)
    costs = (
        f"With 8 warps, a store and a fence take {block:,.0f} cycles at block scope, {card:,.0f} with __threadfence, "
        f"and {system:,.0f} at system scope."
    )
    if not results.beats("cycles", sync=("fence-acq-rel", "fence-gpu"), warps=8):
        return costs
    return f"{costs} Where release and acquire are enough, fence.acq_rel.gpu takes {lighter:,.0f}."
