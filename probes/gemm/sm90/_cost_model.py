"""Estimates the time of many designs at once. The coefficients only rank designs, and are no measurements."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprobe.harness.spec import Target
from gpuprobe.probes.gemm._matrices import Problem, ceil_div
from gpuprobe.probes.gemm.sm90._candidates import slots
from gpuprobe.probes.gemm.sm90._design import STAGE_ROW_BYTES, WGMMA_ROWS, Design

Column = NDArray[np.float64]
_HALF_AN_SM_KIB = 113  # of shared memory


def traits(problem: Problem, design: Design, target: Target, is_cold: bool) -> dict[str, float]:
    """What the model needs to know of one design on one problem."""
    tiling, room, (m, n) = design.tiling(problem), slots(design, target), design.sides(problem)
    a_loaded, b_loaded = design.loaded_rows(problem)
    clusters = tiling.patches // (design.splits if design.sums_in("cluster") else 1)
    waves = ceil_div(clusters, room)
    depth, busy, parts = waves * ceil_div(tiling.steps, tiling.splits), clusters / waves, float(design.splits)
    whole_depth = depth
    if design.sums_in("stream"):
        left, workers = design.stream_shares(tiling, room)
        whole_depth = clusters // room * tiling.steps
        depth = whole_depth + ceil_div(left * tiling.steps, workers)
        busy, parts = clusters * tiling.steps / depth, workers / max(left, 1) + (workers % max(left, 1) > 0)
    stored_bytes = 4 if design.sums_in("kernel") else problem.output_bytes
    row_bytes, stages = design.tile_n * stored_bytes, design.stage_count(problem, target)
    return {
        "m": m,
        "n": n,
        "k_bytes": problem.k_bytes,
        "c_bytes": m * n * problem.output_bytes,
        "c_pitch": problem.n * problem.output_bytes,
        "is_cold": is_cold,
        "is_fp8": problem.dtype == "e4m3",
        "sm_count": target.sm_count,
        "groups": design.tile_m / WGMMA_ROWS,
        "tile_n": design.tile_n,
        "turns": design.tile_n // design.multiply_width(problem.dtype),
        "a_rows": design.a_rows(problem),
        "a_loaded": a_loaded,
        "b_loaded": b_loaded * design.b_slices // design.cluster_m,
        "cluster_m": design.cluster_m,
        "cluster_n": design.cluster_n,
        "cluster": design.cluster,
        "patch_rows": tiling.rows,
        "patch_columns": tiling.columns,
        "by_columns": tiling.by_columns,
        "stages": stages,
        "waves": waves,
        "depth": depth,
        "streamed_share": 1 - whole_depth / depth,
        "blocks": busy * design.cluster,
        "row_bytes": row_bytes,
        "chunks": ceil_div(row_bytes, design.chunk_bytes(stored_bytes)),
        "parts": parts,
        "in_kernel": design.sums_in("kernel"),
        "in_cluster": design.sums_in("cluster"),
        "in_stream": design.sums_in("stream"),
        "is_deferred": design.store == "deferred",
        "is_lean": design.staging < 4096,
        "is_swapped": design.swapped,
        "has_teams": design.teams > 1,
        "is_paired": design.blocks_an_sm > 1,
        "is_late": not design.early,
        "is_apart": design.parts_apart,
        "stores_together": design.storing_warps > 1,
        "warpgroups": design.consumer_warps / 4,
        "shared_kib": design.shared_bytes(problem, stages) / 1024,
    }


def columns(rows: Iterable[Mapping[str, float]]) -> SimpleNamespace:
    listed = list(rows)
    table = np.array([tuple(row.values()) for row in listed], float)
    return SimpleNamespace(**dict(zip(listed[0], table.T, strict=True)))


def cycles(t: SimpleNamespace, c: SimpleNamespace) -> Any:
    """`t` is the columns of `traits`, and `c` the coefficients, in SM cycles."""
    work = t.depth * _step(t, c) + _tile_ends(t, c)
    launch = c.launch + c.cluster_launch * (t.cluster > 1) + c.launch_a_block * t.blocks / t.sm_count
    launch += c.one_team * (1 - t.has_teams) + c.multicast_launch * (t.cluster_m * t.cluster_n - 1)
    launch += c.late_launch * t.is_late + c.first_rows * (t.a_rows + t.tile_n) + c.clustered_block * t.cluster
    # Clusters that share SMs are placed unevenly.
    placing = 1 + c.paired_clusters * t.is_paired * (t.cluster > 1)
    # So are the blocks of an early launch, if they fit beside those of the launch before.
    placing += c.piled_up * (1 - t.is_late) * (t.shared_kib < _HALF_AN_SM_KIB) * (t.blocks > t.sm_count / 2)
    return launch + placing * _slowest(c.memory_blend, work, _streaming(t, c)) + _summing(t, c)


def _slowest(order: float, *limits: Any) -> Any:
    """Limits combine as a norm, since near-equal ones overlap badly."""
    return sum(limit**order for limit in limits) ** (1 / order)


def _misaligned(pitch: Column, on_sectors: float, off_sectors: float) -> Any:
    """A cost for rows that straddle cache lines, and another if they straddle 32-byte sectors too."""
    return np.where(pitch % 32, off_sectors, np.where(pitch % 128, on_sectors, 0))


def _crowd(t: SimpleNamespace) -> Any:
    """The blocks on the busiest SM."""
    return np.ceil(t.blocks / t.sm_count - 1e-9)


def _step(t: SimpleNamespace, c: SimpleNamespace) -> Any:
    crowd, share = _crowd(t), np.minimum(1, t.blocks / t.sm_count)
    received = t.a_loaded * t.cluster_n + t.b_loaded * t.cluster_m
    # A narrow wgmma is bound by reading A from shared memory.
    multiply = crowd * t.groups * np.maximum(2 * t.tile_n, WGMMA_ROWS + t.tile_n)
    # An FP8 warpgroup waits for each multiply, and adds it up, before it issues the next.
    multiply = _slowest(c.fp8_blend, multiply, t.is_fp8 * (c.fp8_column * t.tile_n + c.fp8_wait * t.turns))
    multiply *= 1 + c.fp8_queue * t.is_fp8 * (t.warpgroups > 2)
    missing = np.maximum(0, t.a_loaded * t.cluster_n - t.m) + np.maximum(0, t.b_loaded * t.cluster_m - t.n)
    issue = (t.a_loaded + t.b_loaded) * (c.row_issued + _misaligned(t.k_bytes, c.row_off_line, c.row_off_sector))
    # Neighbouring SMs' requests for the same rows are merged, and an early launch scatters neighbours.
    alone = np.where(t.is_late, c.merged_late, c.merged_alone)
    merged = np.where(t.cluster_m * t.cluster_n == 1, alone, c.merged_in_pairs)
    # Neighbours that have different parts of K read different bytes.
    merged *= np.where(t.in_cluster, c.merged_when_stacked, 1 / (1 + c.unmerged_in_stream * t.streamed_share))
    a_near, b_near = np.where(t.by_columns, t.patch_columns, 1), np.where(t.by_columns, 1, t.patch_rows)
    requested = t.a_loaded * np.where(t.cluster_n > 1, c.multicast_row, 1 / (1 + merged * (1 - 1 / a_near)))
    requested += t.b_loaded * np.where(t.cluster_m > 1, c.multicast_row, 1 / (1 + merged * (1 - 1 / b_near)))
    # At full power the clock falls, and each row that is moved for a product adds to the power.
    moved = (c.power_of_received * received + c.power_of_requested * requested) / (t.groups * t.tile_n)
    power = c.full_power * share + c.power_of_narrow_tiles * t.turns / t.tile_n + moved * share
    latency = c.load_latency + c.dram_latency * _from_dram(t, c) + c.multicast_latency * (t.cluster_m * t.cluster_n > 1)
    return _slowest(
        c.blend,
        c.least_step + c.step_a_sharer * (t.cluster_m * t.cluster_n - 1),
        latency / (t.stages - 1.5) * (t.stages < t.depth),
        multiply * (1 + power),
        crowd * (issue + c.missing_row * missing),
        crowd * c.row_received * received,
        c.row_from_l2 * t.blocks * requested * (1 + _misaligned(t.k_bytes, c.l2_off_line, c.l2_off_sector)),
    )


def _tile_ends(t: SimpleNamespace, c: SimpleNamespace) -> Any:
    kib = t.a_rows * t.row_bytes / 1024
    misaligned = np.where(
        t.is_swapped,
        c.swapped_kib * (1 - t.stores_together) + _misaligned(t.c_pitch, c.swapped_off_line, c.swapped_off_sector),
        _misaligned(np.gcd(t.c_pitch.astype(int), t.row_bytes.astype(int)), c.stored_off_line, c.stored_off_sector),
    )
    store = (
        kib * (c.stored_kib + misaligned + c.stored_at_once * t.blocks / t.sm_count)
        + (c.store_chunk + c.lean_chunk * t.is_lean) * t.chunks
    )
    earlier = np.where(t.has_teams, c.team_store, np.where(t.is_deferred, c.deferred_store, c.earlier_store))
    last_step = c.zero_filled_row * (t.a_rows + t.tile_n) * (t.k_bytes % STAGE_ROW_BYTES > 0)
    # The last tiles leave together, through an L2 that must make room for them.
    last = store + kib * t.blocks / t.sm_count * (c.stored_last + c.stored_to_dram * _from_dram(t, c))
    return last + t.waves * last_step + (t.waves - 1) * (store * earlier + c.tile_start * (1 - t.has_teams))


def _from_dram(t: SimpleNamespace, c: SimpleNamespace) -> Any:
    """The share of the inputs that L2 does not keep from one launch to the next."""
    mib = ((t.m + t.n) * t.k_bytes + t.c_bytes) / 2**20
    # It keeps more if each launch's blocks land where those of the one before did.
    kept = np.where(t.is_late, c.kept_late_mib, c.kept_mib + c.kept_clustered_mib * np.log2(t.cluster))
    return np.maximum(t.is_cold, 1 / (1 + (kept / mib) ** 6))


def _streaming(t: SimpleNamespace, c: SimpleNamespace) -> Any:
    """An operand that several clusters read is copied to both halves of L2."""
    rows = t.m * (1 + c.read_again * (1 - 1 / t.patch_columns)) + t.n * (1 + c.read_again * (1 - 1 / t.patch_rows))
    spare = 1 - t.blocks / t.sm_count / _crowd(t)
    rate = c.dram_kib * _from_dram(t, c) * (1 + spare * np.where(_crowd(t) > 1, c.uneven_sms, c.idle_sms))
    return rate * (rows * t.k_bytes + t.c_bytes) / 1024


def _summing(t: SimpleNamespace, c: SimpleNamespace) -> Any:
    kib = t.a_rows * t.tile_n * 4 / 1024
    in_kernel = c.split_launch + t.parts * (c.split_part + c.split_kib * t.m * t.n * 4 / 1024)
    in_cluster = (
        c.cluster_sum * (1 - t.is_apart)
        + c.cluster_part * t.parts
        + c.cluster_kib * kib
        + c.cluster_column * t.parts * t.tile_n
    )
    in_stream = c.stream_sum + c.stream_kib * kib + t.parts * (c.stream_part + c.stream_part_kib * kib)
    return t.in_kernel * in_kernel + t.in_cluster * in_cluster + t.in_stream * in_stream
