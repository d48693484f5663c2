"""Launches a design on a pair of operands."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprobe.harness.spec import Array, Gpu, Kernel, Step
from gpuprobe.probes._common.clusters import resident_clusters
from gpuprobe.probes._common.tensor_map import MAP_BYTES, ROW_ALIGNMENT, tensor_map
from gpuprobe.probes.gemm._matrices import Matrix, Operands, Problem, ceil_div, output, round_up
from gpuprobe.probes.gemm._tiling import divisor
from gpuprobe.probes.gemm.sm90._design import STAGE_ROW_BYTES, WARP_ROWS, Design

# What follows the maps, up to their alignment.
_OUTPUT_FIELDS = [("data", "u8"), ("pitch", "i8"), ("rows", "i4"), ("columns", "i4"), ("padding", "u8", 5)]
_SUM_THREADS = 128


class OurGemm:
    """`steps` has a step for each copy of the weights, which leaves the product in `c`.

    `sizes` is the table of a traced or grouped design, and `laps` the stopwatch of a traced one.
    """

    def __init__(
        self,
        gpu: Gpu,
        design: Design,
        operands: Operands,
        c: Matrix | None = None,
        *,
        sizes: Array = None,
        laps: Array = None,
    ) -> None:
        problem = operands.problem
        self.design, self._operands = design, operands
        self._tables = sizes, laps  # a launch has only their addresses
        self.c = c or output(gpu, problem)
        self.stages = design.stage_count(problem, gpu.card)
        written = _parts(gpu, self.c, design.splits) if design.sums_in("kernel") else self.c

        kernel, *summing = design.kernels(problem)
        clusters, whole_patches, workers = _shares(gpu, kernel, design, problem)
        blocks, (a_loaded, b_loaded) = clusters * design.cluster, design.loaded_rows(problem)
        streamed = design.sums_in("stream")
        arguments = (
            _output_argument(written, design, problem),
            _plan_argument(design, operands, self._tables, whole_patches, workers),
            self.stages,
            design.a_rows(problem),
            (a_loaded * design.cluster_n + b_loaded * design.b_slices) * STAGE_ROW_BYTES,
            gpu.zeros(blocks * design.consumer_warps if streamed else 1, np.uint32),
            gpu.output((blocks, design.tile_m, design.tile_n), np.float32) if streamed else 0,
        )
        after = [_sum_splits(gpu, one, design, written, self.c) for one in summing]

        def step(weights: Matrix) -> Step:
            a, b = (weights, operands.a) if design.swapped else (operands.a, weights)
            multiply = gpu.launch(
                kernel,
                blocks,
                design.threads(problem.dtype),
                _input_map(a, a_loaded),
                _input_map(b, b_loaded),
                *arguments,
                shared=design.shared_bytes(problem, self.stages),
                cluster=design.cluster if design.cluster > 1 else 0,
                overlap=design.overlap,
            )
            return (lambda: [one() for one in (multiply, *after)]) if after else multiply

        self.steps = [step(one) for one in (operands.weights_apart() if design.streams_weights else operands.weights)]

    def check(self) -> None:
        self._operands.check_with_guards(self.c)


def _shares(gpu: Gpu, kernel: Kernel, design: Design, problem: Problem) -> tuple[int, int, int]:
    """The clusters to launch; and for stream-K, the patches that stay whole and the clusters that share the others."""
    tiling = design.tiling(problem)
    if design.sums_in("cluster"):
        return tiling.patches // design.splits, 0, 1
    if design.scheduler in ("single", "clc"):
        return tiling.patches, 0, 1
    slots = design.blocks_an_sm * resident_clusters(gpu, kernel, design.cluster, design.threads(problem.dtype))
    if not design.sums_in("stream"):
        return slots if design.grouped else design.whole_clusters(tiling, slots), 0, 1
    left, workers = design.stream_shares(tiling, slots)
    return slots if tiling.patches >= slots else workers, tiling.patches - left, workers


def _plan_argument(
    design: Design, operands: Operands, tables: tuple[Array, Array], whole_patches: int, workers: int
) -> NDArray[Any]:
    """`Plan` in work.cuh."""
    problem = operands.problem
    tiling = design.tiling(problem)
    settings = design.early, design.streams_weights, design.in_pairs
    extents = (*design.sides(problem), *design.last_corner(problem), len(operands.sizes), *settings, whole_patches)
    words = [*tiling.argument, *extents, *divisor(workers), *divisor(tiling.steps)]
    layout = np.dtype([("sizes", "u8"), ("laps", "u8"), ("words", "u4", len(words))], align=True)
    return np.array((*(0 if table is None else table.data.ptr for table in tables), words), layout)


def _input_map(matrix: Matrix, rows: int) -> NDArray[Any]:
    box, element = (rows, STAGE_ROW_BYTES // matrix.storage.itemsize), "TFLOAT32" if matrix.dtype == "tf32" else ""
    return tensor_map(matrix.view, box, swizzle=STAGE_ROW_BYTES, element=element)


def _parts(gpu: Gpu, c: Matrix, splits: int) -> Matrix:
    """FP32 room for each part of a split sum, in whole boxes so that no store reaches the next part."""
    rows, columns = splits * round_up(c.rows, min(WARP_ROWS, c.rows)), round_up(c.columns, 4)
    return Matrix(gpu.output((rows, columns), np.uint32), "tf32", rows, columns)


def _output_argument(c: Matrix, design: Design, problem: Problem) -> NDArray[Any]:
    """`Output` in epilogue.cuh."""
    size, rows = c.storage.itemsize, c.rows // design.splits if design.sums_in("kernel") else c.rows
    piece, chunk = ROW_ALIGNMENT // size, design.chunk_bytes(size)
    box = (min(WARP_ROWS, rows), chunk // size)
    if design.swapped:
        box = (chunk // size, WARP_ROWS * design.storing_warps)

    def map_up_to(row_end: int, column_end: int) -> NDArray[Any]:
        row_end, column_end = (column_end, row_end) if design.swapped else (row_end, column_end)
        pieces = min(column_end, c.columns) // piece
        covered = c.storage[: max(min(row_end, c.rows), 1), : max(pieces, 1) * piece]  # a map cannot be empty
        return tensor_map(covered, box, swizzle=box[1] * size)

    whole, (last_row, last_column) = max(c.rows, c.columns), design.last_corner(problem)
    ends = [(whole, whole), (last_row, whole), (whole, last_column), (last_row, last_column)]
    maps = [map_up_to(*end) for end in (ends if design.clips_overlaps else ends[:1])]
    fields = [(f"map{index}", "u1", MAP_BYTES) for index in range(len(maps))]
    values: Any = (*maps, c.address, c.pitch, rows, c.columns, 0)
    return np.array(values, [*fields, *_OUTPUT_FIELDS])


def _sum_splits(gpu: Gpu, kernel: Kernel, design: Design, parts: Matrix, c: Matrix) -> Step:
    quads = parts.pitch // 4
    args = (parts.storage, design.splits, parts.rows // design.splits, quads, c.storage, c.pitch, c.rows, c.columns)
    return gpu.launch(kernel, ceil_div(c.rows * quads, _SUM_THREADS), _SUM_THREADS, *args, overlap=design.overlap)
