"""The settings that the cost model does not see: the order of a design's tiles and steps, and how it loads them."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuprobe.harness.spec import Target
from gpuprobe.probes.gemm._matrices import Problem
from gpuprobe.probes.gemm._tiling import Tiling
from gpuprobe.probes.gemm.sm90._candidates import BASE, has_plain_rows, slots
from gpuprobe.probes.gemm.sm90._design import PIECE_BYTES, Design

# The most that each setting has gained. The gains are measured, but the reasons beside Design's fields are not.
#   pulled_in 35%, prefetched 6%, streams_weights 5%, turns_back 2%, even_waves and a square band 1% each.
# In the kernel, a warpgroup that stores a swapped tile together gains 3% (10% at a shallow K), and 1% comes of one warp
# in four freeing a stage in a cluster of large tiles. docs/gemm.md lists what was tried and did not pay.

_NARROWEST_BAND, _WAVES_COUNTED = 2, 32
_KEPT_BYTES = 24 << 20  # of what many SMs read, L2 keeps about this much, since each of its halves has a copy


def with_settings(problem: Problem, target: Target, design: Design, is_cold: bool) -> Design:
    tiling = design.tiling(problem)
    exceeds_l2 = (problem.m + problem.n) * problem.k_bytes > _KEPT_BYTES
    has_waves = tiling.rows * tiling.columns >= 2 * slots(design.cluster, target)
    is_read_once = (tiling.columns if design.swapped else tiling.rows) == 1
    streams = is_read_once and (is_cold or problem.n * problem.k_bytes > 2 * _KEPT_BYTES)
    design = replace(
        design,
        even_waves=tiling.splits == 1,
        turns_back=exceeds_l2 and has_waves and design.splits == 1 and has_plain_rows(problem),
        # Zeros draw less power than an overlap that is multiplied twice, and a long step hides their slow filling.
        pulled_in=not design.is_large or problem.k_bytes % PIECE_BYTES > 0,
        streams_weights=streams,
        prefetched=design.stage_count(problem, target) // 2 * streams,
    )
    return replace(design, band=_best_band(problem, target, design))


def other_settings(problem: Problem, design: Design) -> Iterator[Design]:
    """Those that can win by a percent or two, and need no other build."""
    if design.has_edge_tiles(problem):
        yield replace(design, pulled_in=not design.pulled_in)
    if design.turns_back:
        yield replace(design, band=2 * design.band)
    if design.prefetched:
        yield from (replace(design, prefetched=steps) for steps in (0, 2 * design.prefetched))


def without_overlap(design: Design) -> Design:
    """Such a launch has nothing to fetch early, and need leave no room for the next."""
    return replace(design, overlap=False, early=True, prefetched=0, stages=max(design.stages, BASE.stages))


def _best_band(problem: Problem, target: Target, design: Design) -> int:
    """Of the bands whose waves are nearly square, the one whose waves read the fewest rows."""
    tiling = design.tiling(problem)._replace(by_columns=design.neighbours_share_a)
    room = slots(design.cluster, target)
    wave = design.whole_clusters(tiling, room) if design.even_waves else room
    sizes = design.tile_m // design.folds * design.cluster_m, design.tile_n * design.cluster_n
    across, along = sizes[::-1] if tiling.by_columns else sizes
    square = math.sqrt(wave * along / across)
    bands = range(max(_NARROWEST_BAND, round(square / 1.5)), max(_NARROWEST_BAND, round(square * 1.5)) + 1)

    def rows_read(band: int) -> tuple[float, float]:
        lines, places = _touched(tiling._replace(band=band), wave)
        return lines * across * (0.75 if design.turns_back else 1) + places * along, abs(band - square)

    return min(bands, key=rows_read)


def _touched(tiling: Tiling, room: int) -> tuple[int, int]:
    """The lines, and the places along them, that each of the first waves touches, summed over the waves."""
    lines, length = (tiling.columns, tiling.rows) if tiling.by_columns else (tiling.rows, tiling.columns)
    index = np.arange(min(lines * length, _WAVES_COUNTED * room))
    band, within = np.divmod(index, tiling.band * length)
    walked, line = np.divmod(within, np.minimum(tiling.band, lines - band * tiling.band))
    along, wave = np.where(band % 2, length - 1 - walked, walked), index // room
    return len(set((wave * lines + band * tiling.band + line).tolist())), len(set((wave * length + along).tolist()))
