"""The host's side of kernels/transfer/box_walk.cuh: a matrix cut into boxes, and the checks that go with it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprobe.harness.spec import SOME, Array, Card, Gpu, Kernel, Sass, expect_equal
from gpuprobe.probes._common.bulk_data import in_order
from gpuprobe.probes._common.random_buffer import far_past_l2
from gpuprobe.probes._common.shared_tiles import UNIT_BYTES
from gpuprobe.probes._common.tensor_map import MAP_BYTES, tensor_map
from gpuprobe.probes.transfer._tma.case import Case

PITCH_BYTES = 4096  # of the matrix that tensor copies cut boxes from; the other methods' boxes are contiguous
COUNT_STORED = Kernel("transfer/stored_boxes.cu", "count_stored", Sass(loop={"LDG*": SOME}))


@dataclass(frozen=True)
class Walk:
    """Block or cluster B starts on box B, and moves on by `hop` boxes, modulo `boxes`, after each visit."""

    case: Case
    hop: int
    own_boxes: int
    visits: int

    @property
    def boxes(self) -> int:
        return self.hop * self.own_boxes

    @property
    def boxes_across(self) -> int:
        return PITCH_BYTES // self.case.row_bytes if self.case.method == "tensor" else 1

    @property
    def box_units(self) -> int:
        return self.case.box_bytes // UNIT_BYTES

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """In words."""
        rows = math.ceil(self.boxes / self.boxes_across) * self.case.box_rows
        return rows, self.boxes_across * self.case.row_bytes // 4

    def arguments(self, matrix: Array) -> tuple[NDArray[Any], Array, NDArray[np.uint32]]:
        """The tensor map, the matrix and the `Walk` that every copying kernel takes first."""
        case, mapped = self.case, np.zeros(MAP_BYTES, np.uint8)
        if case.method == "tensor":
            mapped = tensor_map(matrix, (case.box_rows // case.cluster, case.row_bytes // 4), swizzle=case.swizzle)
        return mapped, matrix, self.packed()

    def packed(self) -> NDArray[np.uint32]:
        logs = (count.bit_length() - 1 for count in (self.case.row_bytes // UNIT_BYTES, self.boxes_across))
        swizzle_mask = max(0, self.case.swizzle // UNIT_BYTES - 1)
        return np.array([self.case.box_rows, *logs, swizzle_mask, self.boxes, self.hop, self.visits], np.uint32)


def largest_read(card: Card) -> int:
    """Bytes: enough that a launch's ramp costs a fraction of a percent."""
    return min(4 * far_past_l2(card), card.memory_bytes // 4)


@functools.lru_cache(maxsize=1)
def _random_words(gpu: Gpu) -> Array:
    return gpu.random_words(largest_read(gpu.card) // 4 + 64 * PITCH_BYTES)  # and a last, partial row of boxes


def random_matrices(gpu: Gpu, walk: Walk, places: int) -> list[Array]:
    """One after another in memory; fewer if the card is small."""
    words, size = _random_words(gpu), math.prod(walk.matrix_shape)
    starts = range(0, len(words) - size + 1, size)[:places]
    return [words[start : start + size].reshape(walk.matrix_shape) for start in starts]


def expect_matches(gpu: Gpu, by_warp: Array, units: int) -> None:
    """`by_warp` is [..., block, warp]."""
    expect_equal(gpu.download(by_warp).sum(axis=-1), units, "each block's count of units that arrived intact")


def store_targets(gpu: Gpu, walk: Walk, blocks: int, places: int) -> tuple[list[Array], Array, Callable[[], None]]:
    """Matrices to store to, a random box for each block to store, and the check that every box holds its own."""
    matrices = gpu.output((places, *walk.matrix_shape), np.uint32)
    patterns = gpu.random_words(blocks * walk.case.box_bytes // 4)
    by_warp = gpu.output((places, blocks, 32), np.uint32)
    targets = [matrices[place] for place in range(places)]
    counts = [
        gpu.launch(COUNT_STORED, blocks, 1024, target, walk.packed(), patterns, by_warp[place])
        for place, target in enumerate(targets)
    ]

    def check() -> None:
        in_order(counts)()
        expect_matches(gpu, by_warp, walk.own_boxes * walk.box_units)

    return targets, patterns, check
