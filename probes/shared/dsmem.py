"""How fast is another block's shared memory, by the size of the cluster?

In `chase` one thread follows addresses that hop at random among all the other blocks of its cluster. In `load`
and `store` the card holds as many clusters as fit, a block to an SM, and every block moves 16 bytes a thread from
or to the next block of its cluster. A cluster of 1 reaches its own shared memory with the same instructions.
Cycles are counted in the kernel.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.clusters import resident_clusters

THREADS, UNROLL, TRIPS = 1024, 4, 255
OPCODES = {"chase": "LD.E.STRONG*", "load": "LD.E.128*", "store": "ST.E.128*"}
MOVING: gp.Where = {"access": ("load", "store")}
TIMER = gp.Timer(batch=0.0005)


@dataclass(frozen=True)
class Case:
    """
    access=chase: each load's address comes from the load before, which gives the latency
    access=load: every block loads from the next block of its cluster
    access=store: every block stores to the next block of its cluster
    access=largest: a chase in the largest cluster that the driver allows
    cluster: the blocks in a cluster; a cluster of 1 reaches its own shared memory
    """

    access: Literal["chase", "load", "store", "largest"] = "chase"
    cluster: int = gp.between(1, 16, default=2)

    def __post_init__(self) -> None:
        if self.access == "largest" and self.cluster != 2:
            raise ValueError("access=largest chooses its own cluster")


PROBE = gp.define(Case)
PROBE.cases(access=tuple(OPCODES), cluster=(1, 2, 4, 8, 16))
PROBE.cases(access="largest")
PROBE.quick(access=("chase", "load"))
PROBE.metric("cycles", least_change=0.05)
PROBE.metric("bytes_per_clock", least_change=0.02)
PROBE.metric("gb_per_s", least_change=0.02)
PROBE.metric("portable_blocks", unit="", title="largest portable cluster", decimals=0)
PROBE.metric("most_blocks", unit="", title="largest cluster", decimals=0)
PROBE.table(
    "Latency and throughput",
    rows="cluster",
    columns="access",
    show=("cycles", "bytes_per_clock"),
    where={"access": tuple(OPCODES)},
)
PROBE.table("The whole card", rows="cluster", columns="access", show="gb_per_s", where=MOVING, lead="sms")
PROBE.table("The largest cluster", rows="access", where={"access": "largest"})
PROBE.plot("Latency by cluster size", x="cluster", where={"access": "chase"}, kind="bar")
PROBE.plot("Throughput by cluster size", x="cluster", y="bytes_per_clock", series="access", where=MOVING, kind="bar")
PROBE.headline("Distributed shared-memory latency", "cycles", where={"cluster": 2})


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    entry = case.access.replace("largest", "chase")
    sass = gp.Sass(loop={OPCODES[entry]: UNROLL})
    defines = {"THREADS": THREADS, "UNROLL": UNROLL}
    return gp.Kernel("shared/dsmem.cu", entry, sass, defines=defines, needs=("cluster",))


def remote_cycle(cluster: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Every link outside block 0 in a random order, or block 0's own if it is alone."""
    return rng.permutation(np.arange(THREADS if cluster > 1 else 0, cluster * THREADS))


def largest_cluster(gpu: gp.CaseGpu, *, portable: bool) -> int:
    function, names = gp.cu.CUfunction(gpu.function(gpu.kernels[0])), gp.cu.CUfunction_attribute
    gp.cu.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, int(not portable))
    return int(gp.cu.cuOccupancyMaxPotentialClusterSize(function, gp.launch_config(128, THREADS)))


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    if case.access == "largest":
        portable, most = largest_cluster(gpu, portable=True), largest_cluster(gpu, portable=False)
        sizes = {"portable_blocks": portable, "most_blocks": most}
        return replace(trial(Case("chase", most), gpu), figures=lambda timed: sizes)
    try:
        clusters = min(resident_clusters(gpu, gpu.kernels[0], case.cluster, THREADS), gpu.card.sm_count // case.cluster)
    except gp.CudaError:  # the driver's answer to a size that the card does not allow
        clusters = 0
    if not clusters:
        raise gp.Unsupported(f"the card cannot hold a cluster of {case.cluster}")
    # A block takes all the shared memory that it may, so that no two share an SM.
    launch = partial(gpu.kernel, shared=gpu.card.shared_per_block, cluster=case.cluster)
    if case.access == "chase":
        order, links = remote_cycle(case.cluster, gpu.rng), np.zeros(case.cluster * THREADS, np.uint32)
        links[order] = np.roll(order, -1)
        last, watch = gpu.output(1, np.uint32), gp.Stopwatch(gpu)
        step = launch(case.cluster, THREADS, gpu.upload(links), int(order[0]), TRIPS, last, watch.laps)
        check = gp.equals(last, order[TRIPS * UNROLL % len(order)], "last link")
        return gp.Trial(step, check=check, figures=watch.per(TRIPS * UNROLL), timer=TIMER)
    tables = gpu.rng.integers(1 << 32, size=(case.cluster, UNROLL, THREADS, 4), dtype=np.uint32)
    columns = tables.sum(axis=(1, 3), dtype=np.uint32)
    expected = np.roll(columns, -1, axis=0) * np.uint32(TRIPS) if case.access == "load" else np.roll(columns, 1, axis=0)
    blocks, moved = clusters * case.cluster, TRIPS * tables[0].nbytes
    sums, watch = gpu.output((clusters, *expected.shape), np.uint32), gp.Stopwatch(gpu, blocks)
    return gp.Trial(
        launch(blocks, THREADS, gpu.upload(tables), case.cluster, TRIPS, sums, watch.laps),
        check=gp.equals(sums, expected),
        moved=blocks * moved,
        level="l2",
        figures=lambda timed: {"bytes_per_clock": gp.Figure(moved / watch.cycles_per_block(), gpu.card.rates.l1_bytes)},
        timer=TIMER,
        notes={"sms": str(blocks)},
    )


@PROBE.finding
def latency(results: gp.Results) -> str:
    own, pair = results.each("cycles", cluster=(1, 2))
    larger = [cycles for size, cycles in results.by("cycles", "cluster").items() if int(size) > 2]
    return (
        f"Allow {pair:.0f} cycles for a load from another block's shared memory, against {own:.0f} for the same "
        "instruction on the block's own."
    ) + (f" In larger clusters it takes up to {max(larger):.0f}." if larger else "")


@PROBE.finding
def bandwidth(results: gp.Results) -> str:
    load, store = results.each("bytes_per_clock", access=("load", "store"), cluster=2)
    own, total = results.value("bytes_per_clock", access="load", cluster=1), results.value("gb_per_s", cluster=2)
    return (
        f"In a cluster of 2 an SM loads {load:.1f} and stores {store:.1f} B/clock remotely, against {own:.1f} from its "
        f"own shared memory. The whole card moves up to {total:,.0f} GB/s that way."
    )


@PROBE.finding
def sms_left_out(results: gp.Results) -> str:
    used = {case.params["cluster"]: int(case.notes["sms"]) for case in results.cases("gb_per_s", access="load")}
    every = int(results.best_case("gb_per_s", access="load", cluster=1).notes["sms"])
    if not (short := [f"clusters of {size} fill {sms}" for size, sms in used.items() if sms < every]):
        return ""
    return f"Allow for idle SMs: of the {every}, with a block on each, {', '.join(short)}."


@PROBE.finding
def largest(results: gp.Results) -> str:
    portable, most = results.value("portable_blocks"), results.value("most_blocks")
    more = f", or {most:.0f} if the kernel allows a size that is not portable" if most > portable else ""
    return f"A cluster can have {portable:.0f} blocks{more}."
