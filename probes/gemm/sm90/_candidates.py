"""The designs that are worth ranking for a shape: tiles, and the ways to run each."""

import itertools
from collections.abc import Iterable, Iterator

from gpuprobe.harness.spec import Target
from gpuprobe.probes.gemm._matrices import Problem, ceil_div, round_up
from gpuprobe.probes.gemm.sm90._design import LARGEST_CLUSTER, PIECE_BYTES, WGMMA_ROWS, Design

HEIGHTS, WIDTHS = (64, 128, 192, 256), (*range(8, 257, 8), *range(272, 385, 16))
ALONE, SHARING = [(1, 1)], [(2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4)]  # tiles down and across a cluster
BASE = Design(stages=16, band=16, overlap=True)  # _settings.py has the last word on its band
# A cluster cannot span two GPCs. These many SMs of 132 take clusters of each size.
_USABLE_SMS = {1: 132, 2: 132, 3: 117, 4: 120, 5: 110, 6: 102, 7: 105, 8: 120}
_FEWEST_STEPS_A_SPLIT = 4
_MOST_WAVES_OF_SMALL_TILES = 6
_MOST_PADDING = 1.2  # the blocks of whole clusters over those that have a tile
_FOLDS = (2, 3, 4, 5, 6, 8)
_SYSTEM_SHARED_BYTES = 1024  # of each block
_MOST_ROWS_A_STAGE = 384  # of a deep one


def slots(cluster: int, target: Target) -> int:
    """The clusters of this size that run at once."""
    return max(1, target.sm_count * _USABLE_SMS[cluster] // 132 // cluster)


def has_plain_rows(problem: Problem) -> bool:
    """Swapping and turning back leave all clipping to TMA, and have no registers for an FP32 C."""
    return problem.output_bytes == 2 and not problem.is_ragged


def tiles(problem: Problem, target: Target) -> Iterator[Design]:
    is_plain = has_plain_rows(problem)
    for swapped in (False, True) if is_plain else (False,):
        m, n = BASE.but(swapped=swapped).sides(problem)
        # Of the widths that need as many tiles, only the narrowest.
        allowed = [
            [one for one in WIDTHS if not one % unit and (swapped or one > 8)] for unit in (16, 8)[: 1 + is_plain]
        ]
        widths = sorted({width for own in allowed for width in {ceil_div(n, one): one for one in own[::-1]}.values()})
        for tile_m, tile_n in itertools.product(HEIGHTS, widths):
            tile = BASE.but(tile_m=tile_m, tile_n=tile_n, swapped=swapped)
            if tile_m - WGMMA_ROWS < m and _suits(problem, target, tile) and tile.fits_registers(problem):
                yield tile
    for folds in _FOLDS if is_plain else ():
        columns = round_up(folds * problem.m, 8)
        tile = BASE.but(tile_m=64, tile_n=columns, swapped=True, store="direct", splits=folds, summing="block")
        if columns <= WGMMA_ROWS and tile.can_fold(problem):
            yield tile


def _suits(problem: Problem, target: Target, tile: Design) -> bool:
    (m, n), area = tile.sides(problem), tile.tile_m * tile.tile_n
    if tile.row_blocks > 1 and (problem.dtype == "e4m3" or tile.tile_n <= 128):
        return False  # narrower ones are the transposes of other tiles
    if problem.is_fused and tile.row_blocks * tile.tile_n > 352:
        return False  # an activation makes some of these spill
    if tile.tile_m >= m or tile.tile_n >= n or area >= 128 * 128:
        return True
    waves = ceil_div(m, tile.tile_m) * ceil_div(n, tile.tile_n) / target.sm_count
    return waves <= (2 if area <= 64 * 64 else _MOST_WAVES_OF_SMALL_TILES)


def ways(problem: Problem, target: Target, tile: Design, clusters: Iterable[tuple[int, int]]) -> Iterator[Design]:
    """Those that fit on the card."""
    m, n = tile.sides(problem)
    rows, columns = ceil_div(m, tile.tile_m), ceil_div(n, tile.tile_n)
    for down, across in clusters:
        padded = round_up(rows, down) * round_up(columns, across)
        if down > rows or across > columns or padded > _MOST_PADDING * rows * columns:
            continue
        design = tile.but(cluster_m=down, cluster_n=across)
        for way in _splits(problem, target, design) if tile.folds == 1 else [design] * (down * across == 1):
            if way.layout(problem).stages_in(target.shared_per_block) > 1:
                yield way


def _splits(problem: Problem, target: Target, design: Design) -> Iterator[Design]:
    """The design with whole tiles, and then each way to give idle SMs a part of K."""
    patches, room = design.tiling(problem).patches, slots(design.cluster, target)
    if patches > room:
        deferred, teams = design.but(store="deferred"), design.but(teams=2)
        can_defer = problem.element_bytes == 2 and design.row_blocks == 1 and deferred.fits_registers(problem)
        yield deferred if can_defer and design.tile_m * design.tile_n >= 128 * 128 else design
        yield from [teams] * (design.tile_m < 192 and teams.fits_registers(problem))
        return
    yield design
    most = ceil_div(problem.k_bytes, PIECE_BYTES) // _FEWEST_STEPS_A_SPLIT
    for splits in range(2, min(most, LARGEST_CLUSTER // design.cluster) + 1) if design.row_blocks == 1 else ():
        if patches <= slots(splits * design.cluster, target):
            yield design.but(splits=splits, summing="cluster")
    if not design.swapped and (splits := min(room // patches, most)) > 1:
        yield design.but(splits=splits)


def room_for_two(problem: Problem, design: Design, target: Target) -> int:
    """The most stages with which a block of the next launch fits on the same SM, and so can set itself up early."""
    half = (target.shared_per_block - _SYSTEM_SHARED_BYTES) // 2
    return (
        design.layout(problem).stages_in(half)
        if 2 * design.needed_registers(problem) <= design.even_registers + 16
        else 0
    )


def other_rings(problem: Problem, target: Target, design: Design) -> Iterator[Design]:
    """Deeper stages for a small tile, and rings that leave room for the next launch."""
    rows = design.a_rows(problem) + design.tile_n
    for deep in (design.but(depth=depth) for depth in (1, 2, 4) if depth == 1 or depth * rows <= _MOST_ROWS_A_STAGE):
        tiling, stages, short = (
            deep.tiling(problem),
            deep.stage_count(problem, target),
            room_for_two(problem, deep, target),
        )
        if tiling.steps >= tiling.splits and stages > 1:
            yield from [deep] * (deep.depth > 1)
            yield from [deep.but(stages=short)] * (2 < short < stages)
