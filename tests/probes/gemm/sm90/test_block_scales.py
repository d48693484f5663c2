"""What can be shown of FP8's block scales with no card."""

import pytest

from gpuprobe.harness.spec import Target, Unsupported
from gpuprobe.probes.gemm._matrices import Problem, normal_operands
from gpuprobe.probes.gemm.sm90 import gemm
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._launch import OurGemm
from gpuprobe.probes.gemm.sm90._settings import other_settings
from gpuprobe.probes.gemm.sm90._tuning import shortlist
from tools.lock.libraries import stand_in_libraries
from tools.lock.stand_in import CARDS, StandInGpu

H100 = Target("sm_90a", 132, 232448)


@pytest.mark.parametrize("shape", [(1, 1, 1), (100, 1001, 300), (36, 2112, 7168)])
def test_every_design_that_a_search_may_try_can_scale_and_fits(shape):
    problem = Problem("e4m3", *shape, is_scaled=True)
    for first in shortlist(problem, H100):
        for design in (first, *other_settings(problem, first)):
            assert design.kernels(problem)[0].defines["SCALED"]
            assert design.layout(problem).size(design.stage_count(problem, H100)) <= 232448


@pytest.mark.parametrize(
    ("design", "corner"), [(Design(64, 96), (140, 128)), (Design(64, 56, swapped=True), (144, 148))], ids=str
)
def test_a_tile_is_pulled_in_only_so_far_that_it_still_finds_its_scales(design, corner):
    """Tokens start on a multiple of 4. Weights start on one of 32 in a tile 96 wide, and of a warp's 16 if swapped."""
    assert design.but(pulled_in=True).last_corner(Problem("e4m3", 201, 200, 200, is_scaled=True)) == corner


def test_a_stage_waits_for_the_bytes_of_its_four_boxes():
    with stand_in_libraries() as libraries:
        gpu = libraries.gpu = StandInGpu(CARDS[0])
        operands = normal_operands(gpu, Problem("e4m3", 22, 600, 300, is_scaled=True))
        [step] = OurGemm(gpu, design := Design(64, 24, swapped=True), operands).steps
        gpu.take_calls()
        step()
    [launch] = gpu.take_calls()
    # Each is a map's extents, its pitch in bytes, and its box.
    for own in (
        "{300 600}, {304}, {128 64}",
        "{300 22}, {304}, {128 22}",
        "{22 3}, {96}, {24 1}",
        "{5 3}, {32}, {8 1}",
    ):
        assert own in launch
    assert design.loaded_bytes(operands.problem) == 128 * (64 + 22) + 4 * (24 + 8)


def test_cublaslt_gets_the_weights_scales_first_and_cannot_take_any_m():
    with stand_in_libraries() as libraries:
        gpu = libraries.gpu = StandInGpu(CARDS[0])
        case = gemm.Case(dtype="e4m3", m=24, n=256, k=640, scales="block")
        gemm.trial(case, gpu)
        calls, scales = gpu.take_calls(), gemm.operands_of(case, gpu).scales
        with pytest.raises(Unsupported, match="multiple of 4"):
            gemm.trial(gemm.Case(dtype="e4m3", m=22, n=256, k=640, scales="block"), gpu)
    settings = dict(call.split(", ")[1:3] for call in calls if call.startswith("cublasLtMatmulDescSetAttribute"))
    pointers = [f"&{gpu.text(one.address)}" for one in (scales.stored_weights, scales.tokens)]
    assert [settings[attribute] for attribute in ("31", "32", "17", "18")] == ["&5", "&4", *pointers]
    assert (scales.stored_weights.storage.shape, scales.tokens.storage.shape) == ((2, 8), (5, 24))
