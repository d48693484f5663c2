"""A design that spills fails its whole case, so the widest of each kind must pass the audit."""

from dataclasses import replace

import pytest

from gpuprobe.harness.build.builder import Builder
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec import Target
from gpuprobe.probes.gemm._matrices import Problem
from gpuprobe.probes.gemm.sm90._candidates import ALONE, SHARING, tiles, ways

H100 = Target("sm_90a", 132, 232448)
SHAPE = (760, 1528, 16384)


def candidates(problem, target):
    return [way for tile in tiles(problem, target) for way in ways(problem, target, tile, ALONE + SHARING)]


def obstacles(problem, designs):
    probe = load_probe("gemm")
    probe = replace(probe, spec=replace(probe.spec, kernels=lambda design, _: design.kernels(problem)))
    with Builder(H100) as builder:
        return {str(one.case): one.obstacle for one in builder.build(probe, designs) if one.obstacle}


def test_the_largest_tile_stays_in_registers():
    problem = Problem("bf16", *SHAPE)
    assert obstacles(problem, [max(candidates(problem, H100), key=lambda one: one.tile_m * one.tile_n)]) == {}


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["bf16", "e4m3"])
def test_the_widest_candidate_of_each_height_and_way_of_summing_stays_in_registers(dtype):
    problem = Problem(dtype, *SHAPE)
    by_width = sorted(candidates(problem, H100), key=lambda design: design.tile_n)
    widest = {(one.tile_m, one.splits > 1 and one.summing): one for one in by_width}
    assert len(widest) >= 7
    assert obstacles(problem, list(widest.values())) == {}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "problem", [Problem("bf16", *SHAPE, "bias-gelu"), Problem("e4m3", *SHAPE, is_scaled=True)], ids=["fused", "scaled"]
)
def test_so_does_the_fullest_of_each_height_with_an_epilogue_or_scales(problem):
    by_registers = sorted(candidates(problem, H100), key=lambda design: design.needed_registers(problem))
    fullest = {(one.tile_m, one.swapped): one for one in by_registers}
    assert len(fullest) >= 6
    assert obstacles(problem, list(fullest.values())) == {}
