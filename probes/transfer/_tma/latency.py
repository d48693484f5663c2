"""One warp copies one box at a time."""

import math

import numpy as np

from gpuprobe.harness.spec import CaseGpu, Figures, Kernel, Sass, Timed, Timer, Trial
from gpuprobe.probes.transfer._tma.case import Case
from gpuprobe.probes.transfer._tma.walk import Walk, expect_matches, random_matrices, store_targets

MOST_VISITS, PLACES = 256, 16
VISITED_BYTES = {"l2": 256 << 10, "dram": 2 << 20}  # waits for DRAM vary more, so their mean needs more boxes
APART_BYTES = 512  # so that no box is fetched along with the one before it


def kernel(case: Case) -> Kernel:
    entry = f"{'tma' if case.by_tma else case.method.replace('-', '_')}_{case.direction}s"
    defines = {"BULK": case.method == "bulk"}
    return Kernel("transfer/copy_latency.cu", entry, Sass(loop={case.opcode: 1}), defines=defines, needs=case.needs)


def trial(case: Case, gpu: CaseGpu) -> Trial:
    visits = max(16, min(MOST_VISITS, VISITED_BYTES[case.source] // case.box_bytes))
    walk = Walk(case, math.ceil(APART_BYTES / case.row_bytes), visits, visits)
    cycles = gpu.output((PLACES, visits), np.int64)
    if case.direction == "store":
        matrices, patterns, check = store_targets(gpu, walk, 1, PLACES)
        args = [(patterns, cycles[place]) for place in range(PLACES)]
    else:
        matrices, by_warp = random_matrices(gpu, walk, PLACES), gpu.output((PLACES, 1, 1), np.uint32)
        args = [(cycles[place], by_warp[place]) for place in range(PLACES)]

        def check() -> None:
            expect_matches(gpu, by_warp, visits * walk.box_units)

    def figures(timed: Timed) -> Figures:
        # The first visit also fetches the tensor map and the code.
        return {"cycles": float(gpu.download(cycles)[:, 1:].mean())}

    steps = [
        gpu.kernel(1, 32, *walk.arguments(matrix), *own, shared=case.shared_bytes)
        for matrix, own in zip(matrices, args, strict=True)
    ]
    timer = Timer(cold=case.source == "dram", batch=0, each_step=True)
    return Trial(steps, check=check, figures=figures, timer=timer)
