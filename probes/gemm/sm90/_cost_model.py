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


def traits(problem: Problem, design: Design, target: Target, is_cold: bool) -> dict[str, float]:
    """What the model needs to know of one design on one problem. Rows are those of one piece of K."""
    tiling, (a_loaded, b_loaded) = design.tiling(problem), design.loaded_rows(problem)
    clusters, stages = tiling.patches // design.stack, design.stage_count(problem, target)
    waves, is_in_parts = ceil_div(clusters, slots(design.cluster, target)), design.sums_in("kernel")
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
        "parts": design.splits * is_in_parts,
        "has_teams": design.teams > 1,
        "fits_twice": stages <= room_for_two(problem, design, target),
    }


def columns(rows: Iterable[Mapping[str, float]]) -> SimpleNamespace:
    listed = list(rows)
    table = np.array([tuple(row.values()) for row in listed], float)
    return SimpleNamespace(**dict(zip(listed[0], table.T, strict=True)))


def cycles(t: SimpleNamespace, c: SimpleNamespace) -> Any:
    """`t` is the columns of `traits`, and `c` the coefficients, in SM cycles."""

    def slowest(*limits: Any) -> Any:
        """Limits combine as a norm, since near-equal ones overlap badly."""
        return sum(limit**c.blend for limit in limits) ** (1 / c.blend)

    from_dram = np.maximum(t.is_cold, 1 / (1 + (1024 * c.kept_mib / t.kib) ** 6))
    # Neighbouring SMs' requests for the same rows are merged, unless they are in a cluster or come with scales.
    merged = 1 + c.merged * (t.cluster == 1) * (t.scale_runs == 0) * (1 - 1 / t.neighbours)
    requested = np.where(t.share_a, t.a_loaded / merged + t.b_loaded, t.a_loaded + t.b_loaded / merged)
    received = t.a_loaded * t.cluster_n + t.b_loaded * t.cluster_m
    multiply = t.groups * np.maximum(2 * t.tile_n, WGMMA_ROWS + t.tile_n)  # a narrow wgmma is bound by reading A
    piece = slowest(
        (c.least_step + c.step_a_sharer * (t.cluster_m * t.cluster_n - 1)) / t.depth,
        multiply + c.powered_row * t.busy * received,  # moving rows takes power, and the clock falls
        t.is_fp8 * (c.fp8_wait + c.fp8_column * t.tile_n + c.scale_run * t.scale_runs),
        (c.latency + c.dram_latency * from_dram) / (t.stages - 1.5) / t.depth * (t.stages < t.steps),
        c.off_line_row * t.is_off_line * (t.a_loaded + t.b_loaded),
        c.received_row * received,
        c.l2_row * t.busy * requested,
    )
    store = t.stored_kib * (c.stored_kib + c.activated_kib * t.has_activation) / t.stack
    stores = store * (1 + (t.waves - 1) * np.where(t.has_teams, c.team_store, c.earlier_store))
    streaming = c.dram_kib * t.kib * from_dram * (1 + c.idle_sms * (1 - t.busy))
    launch = c.launch + c.a_block * t.cluster + c.first_row * received * t.depth
    launch += c.setting_up * (1 - t.fits_twice * (1 - from_dram))
    in_cluster = (t.stack > 1) * (c.cluster_sum + c.summed_kib * t.stored_kib)
    in_kernel = (t.parts > 0) * (c.second_kernel + c.part * t.parts + c.part_kib * t.stored_kib * t.busy)
    return launch + slowest(t.steps * t.depth * piece + stores, streaming) + in_cluster + in_kernel
