"""Every SM streams boxes, with several in flight."""

import numpy as np

from gpuprobe.harness.spec import Array, Card, CaseGpu, Figures, Kernel, Sass, Step, Timed, Timer, Trial
from gpuprobe.probes._common.clusters import resident_clusters
from gpuprobe.probes._common.random_buffer import far_past_l2
from gpuprobe.probes._common.shared_tiles import UNIT_BYTES
from gpuprobe.probes.transfer._tma.case import Case
from gpuprobe.probes.transfer._tma.walk import Walk, expect_matches, largest_read, random_matrices, store_targets

MOST_ROUNDS = 384  # of the stages, so that a case bound by latency still ends soon
L2_VISITS_BYTES = 12 << 20  # for each block
L2_PLACES, BUSY_L2_BYTES = 48, 16 << 10  # with less in flight on an SM, the place hardly matters
OVER_PLACES = Timer(batch=0.001, each_step=True, shuffles=6)


def copying_threads(case: Case) -> int:
    return min(1024, case.box_bytes // UNIT_BYTES)


def kernel(case: Case) -> Kernel:
    loads = case.direction == "load"
    defines: dict[str, int]
    if case.by_tma:
        defines = {
            "BULK": case.method == "bulk",
            "CLUSTER": case.cluster,
            "STORES_IN_FLIGHT": 1 if loads else case.stages,
        }
        sass = Sass(loop={case.opcode: 1})
        return Kernel("transfer/tma_stream.cu", f"stream_{case.direction}s", sass, defines=defines, needs=case.needs)
    units = case.box_bytes // UNIT_BYTES // copying_threads(case)
    defines = {"THREADS": copying_threads(case), "UNITS": units, "STAGES": case.stages}
    sass = Sass(loop={case.opcode: units * (case.stages if case.method == "plain" else 1)})
    return Kernel(
        "transfer/thread_stream.cu", f"{case.method.replace('-', '_')}_{case.direction}s", sass, defines=defines
    )


def plan_walk(case: Case, card: Card, walkers: int) -> Walk:
    """From DRAM each box is visited once. From L2 the boxes fill a quarter of it, and are visited again and again."""
    round_bytes = case.stages * case.box_bytes
    if case.source == "l2":
        own_boxes = max(1, card.l2_bytes // 4 // (walkers * case.box_bytes))
        rounds = min(MOST_ROUNDS, L2_VISITS_BYTES // round_bytes)
        return Walk(case, walkers, min(own_boxes, rounds * case.stages), rounds * case.stages)
    if case.direction == "load":
        rounds = min(MOST_ROUNDS, largest_read(card) // (walkers * round_bytes))
    else:  # no flush can make a short run of stores reach DRAM
        rounds = far_past_l2(card) // (walkers * round_bytes)
    return Walk(case, walkers, rounds * case.stages, rounds * case.stages)


def trial(case: Case, gpu: CaseGpu) -> Trial:
    walk = plan_walk(case, gpu.card, resident_clusters(gpu, gpu.kernels[0], case.cluster, 32 * case.stages))
    blocks, moved = walk.hop * case.cluster, walk.hop * walk.visits * case.box_bytes
    # Threads' loads need L1 for their bytes in flight. A TMA block takes all shared memory, to have an SM to itself.
    shared = gpu.card.shared_per_block if case.by_tma else case.shared_bytes

    def launch(matrix: Array, threads: int, *args: object) -> Step:
        cluster = case.cluster if case.cluster > 1 else 0
        return gpu.kernel(blocks, threads, *walk.arguments(matrix), *args, shared=shared, cluster=cluster)

    def loads(matrices: list[Array], *, inspect: bool) -> tuple[list[Step], Array]:
        threads = 32 * case.stages if case.by_tma else copying_threads(case)
        by_warp = gpu.output((len(matrices), blocks, threads // 32), np.uint32)
        args = threads, case.stage_bytes, int(inspect)
        return [launch(matrix, *args, by_warp[place]) for place, matrix in enumerate(matrices)], by_warp

    def delivered(timed: Timed) -> Figures:
        return {"delivered_gb_per_s": timed.gb_per_s(moved * case.cluster).value} if case.direction == "load" else {}

    places = L2_PLACES if case.source == "l2" and case.stages * case.box_bytes >= BUSY_L2_BYTES else 1
    if case.direction == "store":
        matrices, patterns, check = store_targets(gpu, walk, blocks, places)
        steps = [launch(matrix, max(32, copying_threads(case)), patterns) for matrix in matrices]
    else:
        matrices = random_matrices(gpu, walk, places)
        (steps, sampled), ([inspection], inspected) = loads(matrices, inspect=False), loads(matrices[:1], inspect=True)

        def check() -> None:
            expect_matches(gpu, sampled, sampled.shape[-1] * min(32, walk.box_units))
            inspection()
            expect_matches(gpu, inspected, walk.visits * walk.box_units)

    cold = (case.direction, case.source) == ("load", "dram") and moved < far_past_l2(gpu.card)
    timer = OVER_PLACES if places > 1 else Timer(cold=cold, batch=0.001, deadline=0.05)
    notes = {"in_flight_kib": f"{case.stages * case.box_bytes / 1024:g}", "sms": str(blocks)}
    return Trial(steps, check=check, moved=moved, level=case.source, figures=delivered, timer=timer, notes=notes)
