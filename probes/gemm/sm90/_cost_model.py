"""Estimates the time of many designs at once. The coefficients only rank designs, and are no measurements."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprobe.harness.spec import Target
from gpuprobe.probes.gemm._matrices import Problem, ceil_div
from gpuprobe.probes.gemm.sm90._candidates import room_for_two, slots
from gpuprobe.probes.gemm.sm90._design import PIECE_BYTES, WGMMA_ROWS, Design

Column = NDArray[np.float64]
_SECTOR_BYTES = 32


def traits(problem: Problem, design: Design, target: Target, is_cold: bool) -> dict[str, float]:
    """What the model needs to know of one design on one problem. Rows are those of one piece of K."""
    tiling, (a_loaded, b_loaded) = design.tiling(problem), design.loaded_rows(problem)
    clusters, stages = tiling.patches // design.stack, design.stage_count(problem, target)
    room, is_in_parts = slots(design.cluster, target), design.sums_in("kernel")
    waves = ceil_div(clusters, room)
    return {
        "kib": ((problem.m + problem.n) * problem.k_bytes + problem.m * problem.n * problem.output_bytes) / 1024,
        "is_cold": is_cold,
        "is_fp8": problem.dtype == "e4m3",
        "scale_runs": problem.is_scaled * design.tile_n / design.scale_run,
        "has_activation": problem.is_fused and problem.epilogue != "bias",
        "is_off_line": problem.k_bytes % PIECE_BYTES > 0,
        "groups": design.tile_m / WGMMA_ROWS,
        "tile_n": design.tile_n,
        "a_loaded": a_loaded * design.folds,
        "b_loaded": b_loaded * design.folds * design.b_slices // design.cluster_m,
        "cluster_m": design.cluster_m,
        "cluster_n": design.cluster_n,
        "cluster": design.cluster,
        "neighbours": tiling.columns if tiling.by_columns else tiling.rows,
        "share_a": tiling.by_columns,
        "depth": design.depth,
        "stages": stages,
        "waves": waves,
        "steps": waves * ceil_div(tiling.steps, tiling.splits),
        "busy": clusters / waves * design.cluster / target.sm_count,
        "stored_kib": design.a_rows(problem) * design.tile_n * (4 if is_in_parts else problem.output_bytes) / 1024,
        "stack": design.stack,
        "is_in_parts": is_in_parts,
        "has_teams": design.teams > 1,
        "is_deferred": design.store == "deferred",
        "splits_sectors": not design.swapped and design.tile_n * problem.output_bytes % _SECTOR_BYTES > 0,
        "fills_gpcs": design.cluster > 2 and clusters / waves > 0.9 * room,
        "fits_twice": stages <= room_for_two(problem, design, target),
    }


def columns(rows: Iterable[Mapping[str, float]]) -> SimpleNamespace:
    listed = list(rows)
    table = np.array([tuple(row.values()) for row in listed], float)
    return SimpleNamespace(**dict(zip(listed[0], table.T, strict=True)))


def cycles(t: SimpleNamespace, c: SimpleNamespace) -> Any:
    """`t` is the columns of `traits`, and `c` the coefficients, in SM cycles."""

    def slowest(blend: float, *limits: Any) -> Any:
        """Limits combine as a norm, since near-equal ones overlap badly."""
        return sum(limit**blend for limit in limits) ** (1 / blend)

    from_dram = np.maximum(t.is_cold, 1 / (1 + (1024 * c.kept_mib / t.kib) ** 6))
    # Neighbouring SMs' requests for the same rows are merged, unless they are in a cluster or come with scales.
    merged = 1 + c.merged * (t.cluster == 1) * (t.scale_runs == 0) * (1 - 1 / t.neighbours)
    requested = np.where(t.share_a, t.a_loaded / merged + t.b_loaded, t.a_loaded + t.b_loaded / merged)
    received = t.a_loaded * t.cluster_n + t.b_loaded * t.cluster_m
    multiply = t.groups * np.maximum(2 * t.tile_n, WGMMA_ROWS + t.tile_n)  # a narrow wgmma is bound by reading A
    sharers = t.cluster_m * t.cluster_n - 1
    piece = slowest(
        c.blend,
        (c.least_step + c.step_a_sharer * sharers) / t.depth,
        multiply + c.powered_row * t.busy * received,  # moving rows takes power, and the clock falls
        t.is_fp8 * (c.fp8_wait + c.fp8_column * t.tile_n + c.scale_run * t.scale_runs),
        (c.latency + c.dram_latency * from_dram) / (t.stages - 1.5) / t.depth * (t.stages < t.steps),
        c.off_line_row * t.is_off_line * (t.a_loaded + t.b_loaded),
        c.l2_row * t.busy * (requested + c.multicast_row * received * (sharers > 0)),
    )
    a_kib = c.stored_kib * (1 + c.split_sectors * t.splits_sectors) + c.activated_kib * t.has_activation
    earlier = np.select([t.has_teams > 0, t.is_deferred > 0], [c.team_store, c.deferred_store], c.earlier_store)
    stores = a_kib * t.stored_kib / t.stack * (1 + (t.waves - 1) * earlier)
    streaming = c.dram_kib * t.kib * from_dram * (1 + c.idle_sms * (1 - t.busy))
    launch = c.launch + c.first_row * received * t.depth + c.multicast_launch * (sharers > 0)
    launch += c.setting_up * (1 - t.fits_twice * (1 - from_dram)) + c.full_gpcs * t.fills_gpcs * (1 - t.fits_twice)
    in_cluster = (t.stack > 1) * (c.summed_part * t.stack + c.summed_kib * t.stored_kib)
    in_kernel = t.is_in_parts * (c.second_kernel + c.part_kib * t.stored_kib * t.busy)
    return launch + slowest(c.dram_blend, t.steps * t.depth * piece + stores, streaming) + in_cluster + in_kernel
