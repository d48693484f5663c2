"""The designs that are worth ranking for a shape."""

import itertools
from collections.abc import Iterator

from gpuprobe.harness.spec import Target
from gpuprobe.probes.gemm._matrices import Problem, ceil_div, round_up
from gpuprobe.probes.gemm.sm90._design import LARGEST_CLUSTER, STAGE_ROW_BYTES, WGMMA_ROWS, Design

HEIGHTS, WIDTHS = (64, 128, 192, 256), (*range(8, 257, 8), *range(272, 385, 16))
CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4))
BASE = Design(stages=16, band=16, overlap=True)  # _settings.py has the last word on its band
# A cluster cannot span two GPCs. These many SMs of 132 take clusters of each size.
_USABLE_SMS = {1: 132, 2: 132, 3: 117, 4: 120, 5: 110, 6: 102, 7: 105, 8: 120}
_DEEP_STEPS = 16  # from here on, one more stage in a short ring is worth a slower store
_FEWEST_STEPS_A_SPLIT = 4
_MOST_WAVES_OF_SMALL_TILES = 6
_MOST_PADDING = 1.2  # the blocks of whole clusters over those that have a tile


def slots(design: Design, target: Target) -> int:
    """The clusters that run at once."""
    return design.blocks_an_sm * max(1, target.sm_count * _USABLE_SMS[design.cluster] // 132 // design.cluster)


def candidates(problem: Problem, target: Target) -> Iterator[Design]:
    for tiled in _tilings(problem, target):
        for design in _variants(problem, target, tiled):
            if design.fits_registers(problem) and (stages := design.stage_count(problem, target)) > 1:
                yield _with_room_shared_out(problem, target, design, stages)


def has_plain_rows(problem: Problem) -> bool:
    """Swapping and stream-K leave all clipping to TMA, and have no registers for an FP32 C."""
    return problem.output_bytes == 2 and not problem.is_ragged


def _tilings(problem: Problem, target: Target) -> Iterator[Design]:
    for swapped in (False, True) if has_plain_rows(problem) else (False,):
        base = BASE.but(swapped=swapped)
        _, n = base.sides(problem)
        # Of the widths that need as many tiles, only the narrowest.
        units = (8, 16) if has_plain_rows(problem) else (16,)
        allowed = [[one for one in WIDTHS if one % unit == 0 and (swapped or one > 8)] for unit in units]
        if problem.is_scaled:
            allowed = [[one for one in own if base.but(tile_n=one).can_scale()] for own in allowed]
        widths = sorted({width for own in allowed for width in {ceil_div(n, one): one for one in own[::-1]}.values()})
        for tile_m, tile_n, (cluster_m, cluster_n) in itertools.product(HEIGHTS, widths, CLUSTERS):
            design = base.but(tile_m=tile_m, tile_n=tile_n, cluster_m=cluster_m, cluster_n=cluster_n)
            if _suits(problem, target, design):
                yield design


def _suits(problem: Problem, target: Target, design: Design) -> bool:
    (m, n), tile_m, tile_n = design.sides(problem), design.tile_m, design.tile_n
    if max(tile_m - WGMMA_ROWS, tile_m * (design.cluster_m - 1)) >= m or tile_n * (design.cluster_n - 1) >= n:
        return False  # a warpgroup or a block would lie wholly outside C
    patch_m, patch_n = tile_m * design.cluster_m, tile_n * design.cluster_n
    if round_up(m, patch_m) * round_up(n, patch_n) > _MOST_PADDING * round_up(m, tile_m) * round_up(n, tile_n):
        return False
    if design.row_blocks > 1 and (problem.dtype == "e4m3" or tile_n <= 128):
        return False  # narrower ones are the transposes of other tiles
    if problem.is_fused and design.row_blocks * tile_n > 256:
        return False  # an activation makes some of these spill, and they gain nothing on shapes outside the fit
    if tile_m >= m or tile_n >= n:
        return True
    waves = ceil_div(m, tile_m) * ceil_div(n, tile_n) / target.sm_count
    # Rows that straddle cache lines are slow to load, so a large product must share its loads.
    if problem.k_bytes % STAGE_ROW_BYTES and waves > 1 and design.patch_blocks == 1:
        return False
    return waves <= (2 if tile_m * tile_n <= 64 * 64 else _MOST_WAVES_OF_SMALL_TILES) or tile_m * tile_n >= 128 * 128


def _variants(problem: Problem, target: Target, design: Design) -> Iterator[Design]:
    """The design with whole tiles, and then each way to give idle SMs a part of K."""
    tiling, room = design.tiling(problem), slots(design, target)
    patches, most = tiling.patches, tiling.steps // _FEWEST_STEPS_A_SPLIT
    deferred = design.but(store="deferred")
    can_defer = problem.element_bytes == 2 and design.row_blocks == 1 and deferred.fits_registers(problem)
    whole = deferred if patches > room and can_defer and design.tile_m * design.tile_n >= 128 * 128 else design
    yield whole
    if patches > room and design.tile_m < 192:
        yield design.but(teams=2)
    is_light = design.tile_m * design.tile_n <= 64 * 128 and design.patch_blocks <= 2
    if is_light:
        yield design.but(blocks_an_sm=2)
    # Stream-K gains under 0.1% on shapes outside the fit, so it gets no new uses.
    may_share = has_plain_rows(problem) and not problem.is_fused and not problem.is_scaled
    if (left := patches % room) and may_share and design.patch_blocks <= 4:
        enough = min(ceil_div(room, left), most)
        for splits in sorted({min(enough, limit) for limit in (2, 3, 4, 8)} - {0, 1}):
            yield whole.but(splits=splits, summing="stream")
    can_stack = design.row_blocks == 1 and patches <= room
    for splits in range(2, min(most, LARGEST_CLUSTER // design.patch_blocks) + 1) if can_stack else ():
        stacked = design.but(splits=splits, summing="cluster")
        if patches <= slots(stacked, target):
            yield stacked
        if is_light and patches <= 2 * slots(stacked, target):
            yield stacked.but(blocks_an_sm=2)
    if not design.swapped:
        for splits in sorted({min(int(waves * room / patches), most) for waves in (0.5, 1)} - {0, 1}):
            yield design.but(splits=splits)


def _with_room_shared_out(problem: Problem, target: Target, design: Design, stages: int) -> Design:
    if design.sums_in("cluster"):
        apart = design.but(parts_apart=True)
        if apart.stage_count(problem, target) >= min(stages, 6):
            return apart
    if stages >= 6 or design.tiling(problem).steps < _DEEP_STEPS:
        return design
    lean = design.but(staging=2048)
    return lean if lean.stage_count(problem, target) > stages else design
