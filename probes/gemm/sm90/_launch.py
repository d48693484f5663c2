"""Launches a design on a pair of operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprobe.harness.spec import Array, Gpu, Kernel, Step, Target
from gpuprobe.probes._common.clusters import resident_clusters
from gpuprobe.probes._common.tensor_map import ROW_ALIGNMENT, tensor_map
from gpuprobe.probes.gemm._matrices import Matrix, Operands, Problem, Scales, ceil_div, output, round_up
from gpuprobe.probes.gemm.sm90._design import LOADED_SCALE_BLOCKS, PIECE_BYTES, WARP_ROWS, Design
from gpuprobe.probes.gemm.sm90._structs import PLAN, SCALE_MAPS, output_struct

_SUM_THREADS = 128


class Launch:
    """All of a launch but its matrices. `resident` is the clusters that the card runs at once.

    `tables` is the addresses of `Plan.sizes`, `Plan.laps` and `Plan.counter`. work.cuh defines `is_independent`.
    """

    def __init__(
        self,
        design: Design,
        problem: Problem,
        target: Target,
        resident: int,
        groups: int = 1,
        tables: Sequence[int] = (0, 0, 0),
        *,
        is_independent: bool = False,
    ) -> None:
        self._design, self._problem = design, problem
        tiling, layout = design.tiling(problem), design.layout(problem)
        clusters = tiling.patches // design.stack
        if design.is_resident:
            clusters = resident if design.table == "groups" else design.whole_clusters(tiling, resident)
        self.stages = design.stage_count(problem, target)
        self.blocks, self.threads = clusters * design.cluster, design.threads(problem)
        self.shared, self.cluster = layout.size(self.stages), design.cluster if design.cluster > 1 else 0
        extents = *design.sides(problem), *design.last_corner(problem), groups
        ring = self.stages, layout.stage_bytes, design.a_rows(problem), design.loaded_bytes(problem)
        settings = design.prefetched, design.early
        self._plan = np.array((tables, [*tiling.argument, *extents, *ring, *settings], is_independent), PLAN)

    def arguments(self, a: Matrix, b: Matrix, c: Matrix, *, bias: int = 0) -> tuple[object, ...]:
        """The kernel's, in its order. `bias` is an address, or 0 for none."""
        design, problem = self._design, self._problem
        inputs = zip((b, a) if design.swapped else (a, b), design.loaded_rows(problem), strict=True)
        maps = (_input_map(matrix, rows, design.folds) for matrix, rows in inputs)
        return *maps, _output_argument(c, design, problem, bias), self._plan


class OurGemm:
    """`steps` has a step for each copy of the weights, which leaves the product in `c`.

    `sizes` is the design's table, and `laps` the stopwatch that goes with one of depths.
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
        counter = gpu.zeros(1, np.uint32) if design.scheduler == "atomic" else None
        self._tables = sizes, laps, counter  # a launch has only their addresses
        self.c = c or output(gpu, problem)
        written = _parts(gpu, self.c, design.splits) if design.sums_in("kernel") else self.c

        kernel, *summing = design.kernels(problem)
        resident = resident_clusters(gpu, kernel, design.cluster, design.threads(problem)) if design.is_resident else 0
        tables = [0 if table is None else table.data.ptr for table in self._tables]
        launch = Launch(design, problem, gpu.card, resident, len(operands.sizes), tables)
        self.stages = launch.stages
        bias = operands.bias.address if operands.bias else 0
        scales = [_scale_maps(operands.scales, design)] if operands.scales else []
        after = [_sum_splits(gpu, one, design, written, self.c, operands.bias) for one in summing]

        def step(weights: Matrix) -> Step:
            multiply = gpu.launch(
                kernel,
                launch.blocks,
                launch.threads,
                *launch.arguments(operands.a, weights, written, bias=bias),
                *scales,
                shared=launch.shared,
                cluster=launch.cluster,
                overlap=design.overlap,
            )
            return (lambda: [one() for one in (multiply, *after)]) if after else multiply

        self.steps = [step(one) for one in (operands.weights_apart() if design.streams_weights else operands.weights)]

    def check(self) -> None:
        self._operands.check_with_guards(self.c)


def _input_map(matrix: Matrix, rows: int, folds: int) -> NDArray[Any]:
    box, element = (rows, PIECE_BYTES // matrix.storage.itemsize), "TFLOAT32" if matrix.dtype == "tf32" else ""
    return tensor_map(matrix.view, (folds, *box) if folds > 1 else box, swizzle=PIECE_BYTES, element=element)


def _scale_maps(scales: Scales, design: Design) -> NDArray[Any]:
    """`ScaleMaps` in block_scales.cuh, which a scaled kernel takes after its other arguments."""
    boxes = (scales.tokens, design.tile_tokens), (scales.weights, LOADED_SCALE_BLOCKS)
    maps: Any = tuple(tensor_map(matrix.view, (design.depth, count)) for matrix, count in boxes)
    return np.array(maps, SCALE_MAPS)


def _parts(gpu: Gpu, c: Matrix, splits: int) -> Matrix:
    """FP32 room for each part of a split sum, in whole boxes so that no store reaches the next part."""
    rows, columns = splits * round_up(c.rows, min(WARP_ROWS, c.rows)), round_up(c.columns, 4)
    return Matrix(gpu.output((rows, columns), np.uint32), "tf32", rows, columns)


def _output_argument(c: Matrix, design: Design, problem: Problem, bias: int) -> NDArray[Any]:
    size, rows = c.storage.itemsize, c.rows // design.splits if design.sums_in("kernel") else c.rows
    piece, chunk = ROW_ALIGNMENT // size, design.chunk_bytes(size, design.layout(problem).warp_staging)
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
    maps = [map_up_to(*end) for end in ends[: design.output_maps]]
    values: Any = (*maps, c.address, c.pitch, rows, c.columns, (bias, 0, 0, 0, 0))
    return np.array(values, output_struct(len(maps)))


def _sum_splits(gpu: Gpu, kernel: Kernel, design: Design, parts: Matrix, c: Matrix, bias: Matrix | None) -> Step:
    quads = parts.pitch // 4
    args = (parts.storage, design.splits, parts.rows // design.splits, quads, c.storage, c.pitch, c.rows, c.columns)
    blocks, fused = ceil_div(c.rows * quads, _SUM_THREADS), [bias.storage] if bias else []
    return gpu.launch(kernel, blocks, _SUM_THREADS, *args, *fused, overlap=design.overlap)
