"""Edge shapes of the real kernels, and proof that their check can fail."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from gpuprobe.harness.build.builder import Builder
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.worker.job import Setup, open_backend, run_case
from gpuprobe.harness.spec import Unsupported, WrongOutput
from gpuprobe.probes._common.number_formats import decode
from gpuprobe.probes.gemm._matrices import Operands, Problem, normal, normal_operands
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._launch import OurGemm
from tests.probes.gemm.sm90.test_epilogue import DEFINITIONS

pytestmark = pytest.mark.gpu

EDGE_SHAPES = [(1, 1, 1), (3, 5, 700), (17, 9, 333), (130, 263, 257), (2100, 2307, 200)]
DESIGNS = [
    Design(stages=1, specialised=False, scheduler="single", store="direct"),
    Design(specialised=False, scheduler="single", store="direct"),
    Design(64, 16, scheduler="atomic"),
    Design(128, 144, cluster_m=2, cluster_n=2, band=3, pulled_in=True, overlap=True),
    Design(128, 256, cluster_m=2, store="deferred", band=4, overlap=True),
    Design(192, 96, cluster_n=2, splits=3, pulled_in=True, overlap=True),
    Design(64, 48, cluster_m=4, cluster_n=2, overlap=True, early=False),
    Design(math="mma-sync"),
]
EVERYDAY = {"pulled_in": True, "overlap": True}
# These leave all clipping to TMA, so N is a multiple of 8.
PLAIN_SHAPES = [(1, 8, 600), (17, 24, 777), (130, 264, 1030), (200, 1288, 2000), (2100, 2312, 700)]
MECHANISMS = {
    "swapped": [
        Design(64, 8, swapped=True),
        Design(64, 72, swapped=True),
        Design(64, 176, swapped=True),
        Design(128, 80, cluster_m=2, swapped=True, **EVERYDAY),
    ],
    "odd-widths": [
        Design(64, 56, cluster_n=4, **EVERYDAY),
        Design(128, 168, cluster_m=4, swapped=True, **EVERYDAY),
        Design(64, 8, cluster_m=4, cluster_n=2, swapped=True, **EVERYDAY),
    ],
    "large-tiles": [
        Design(128, 256, cluster_m=2, cluster_n=2, swapped=True, **EVERYDAY),
        Design(128, 288, **EVERYDAY),
        Design(128, 272, cluster_m=2, swapped=True, overlap=True),
        Design(256, 160, cluster_n=2, **EVERYDAY),
        Design(256, 144, splits=3),
        Design(256, 136, swapped=True, **EVERYDAY),
    ],
    "turning": [
        Design(64, 96, turns_back=True, even_waves=True, **EVERYDAY),
        Design(64, 72, turns_back=True, swapped=True, teams=2),
    ],
    "ping-pong": [Design(64, 144, teams=2, **EVERYDAY), Design(128, 64, cluster_m=2, teams=2, **EVERYDAY)],
    "three-warpgroups": [Design(192, 112, **EVERYDAY)],
    "rings": [
        Design(64, 64, stages=3, **EVERYDAY),
        Design(64, 40, depth=2, cluster_n=2, **EVERYDAY),
        Design(64, 16, depth=4, swapped=True, turns_back=True, streams_weights=True, prefetched=3, **EVERYDAY),
        Design(64, 56, cluster_m=2, streams_weights=True, prefetched=5, **EVERYDAY),
    ],
    "cluster-sum": [
        Design(128, 96, splits=3, summing="cluster", **EVERYDAY),
        Design(64, 48, cluster_n=2, splits=4, summing="cluster", swapped=True, **EVERYDAY),
        Design(128, 256, cluster_m=2, splits=2, summing="cluster"),
        Design(64, 8, splits=5, summing="cluster", swapped=True, **EVERYDAY),
        Design(64, 56, cluster_n=4, splits=2, summing="cluster", depth=2, **EVERYDAY),
    ],
}
SCALED = [
    Design(64, 16, depth=2, **EVERYDAY),
    Design(192, 96, **EVERYDAY),
    Design(128, 176, cluster_n=2, **EVERYDAY),
    Design(128, 256, cluster_m=2, cluster_n=2, overlap=True),
    Design(192, 64, turns_back=True),
    Design(128, 64, teams=2),
    Design(64, 128, splits=3, overlap=True),
    Design(192, 88, swapped=True, cluster_m=2, **EVERYDAY),
    Design(128, 192, swapped=True),
    Design(64, 8, splits=4, summing="cluster", swapped=True, overlap=True),
    Design(128, 32, splits=3, summing="cluster"),
]


@pytest.fixture(scope="module")
def gpu():
    return open_backend(Setup())


def on_host(gpu, matrix):
    stored = gpu.download(matrix.storage)[:, : matrix.columns]
    return decode(stored.view({"bf16": "u2", "f16": "f2", "tf32": "f4", "e4m3": "u1"}[matrix.dtype]), matrix.dtype)


def multiplied(gpu, design, problem, sizes=()):
    probe = load_probe("gemm")
    kernels = [*design.kernels(problem), *problem.verify_kernels]
    probe = replace(probe, spec=replace(probe.spec, kernels=lambda case, target: kernels))
    with Builder(gpu.card, gpu.compile) as builder:
        [built] = builder.build(probe, [None])
    if isinstance(built.obstacle, Unsupported):
        pytest.skip(str(built.obstacle))
    assert not built.obstacle
    with gpu.case("test", built.kernels):
        if sizes:
            a, b = (normal(gpu, "bf16", rows, problem.k, rows) for rows in (problem.m, len(sizes) * problem.n))
            ours = OurGemm(gpu, design, Operands(gpu, a, b, sizes), sizes=gpu.upload(np.array(sizes, np.int32)))
        else:
            ours = OurGemm(gpu, design, normal_operands(gpu, problem))
        results = []
        for _ in range(3):  # a later launch finds the counter and the flags reset
            gpu.poison_outputs()
            ours.steps[0]()
            results.append(gpu.download(ours.c.view))
        ours.check()
    assert all(np.array_equal(result, results[0]) for result in results), "the launches differ"
    return ours


@pytest.mark.parametrize("design", DESIGNS, ids=str)
@pytest.mark.parametrize("dtype", ["bf16", "f16", "tf32", "e4m3"])
def test_edge_shapes_are_right_and_stay_in_bounds(gpu, dtype, design):
    if (design.math == "mma-sync" and dtype != "bf16") or (design.store == "deferred" and dtype in ("tf32", "e4m3")):
        design = Design(64, 64)
    for shape in EDGE_SHAPES:
        problem = Problem(dtype, *shape)
        multiplied(gpu, replace(design, splits=min(design.splits, design.tiling(problem).steps)), problem)


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("dtype", ["bf16", "e4m3"])
def test_each_mechanism_is_right_and_repeats_to_the_bit(gpu, dtype, mechanism):
    for design, shape in itertools.product(MECHANISMS[mechanism], PLAIN_SHAPES):
        if dtype == "bf16" or (design.tile_m < 256 and design.tile_n <= 256):  # FP8 has no registers for more
            multiplied(gpu, design, Problem(dtype, *shape))


@pytest.mark.parametrize(("folds", "depth", "epilogue"), [(2, 1, "none"), (3, 2, "bias-gelu"), (8, 1, "bias-silu")])
def test_folds_are_right_for_any_count_of_tokens_and_a_last_step_that_is_part_empty(gpu, folds, depth, epilogue):
    design = Design(64, 8 * folds, depth, store="direct", splits=folds, summing="block", swapped=True, **EVERYDAY)
    for shape in [(1, 8, 64), (3, 1000, 704), (8, 9000, 1216)]:
        multiplied(gpu, replace(design, streams_weights=True, prefetched=2), Problem("bf16", *shape, epilogue))


@pytest.mark.parametrize("mechanism", ["edges", *MECHANISMS])
def test_the_epilogue_is_applied_once_under_each_mechanism(gpu, mechanism):
    designs, shapes = (DESIGNS[:-1], EDGE_SHAPES) if mechanism == "edges" else (MECHANISMS[mechanism], PLAIN_SHAPES)
    kinds = itertools.cycle(itertools.product(DEFINITIONS, ("bf16", "f16")))
    for design, (epilogue, dtype) in zip(designs, kinds, strict=False):
        for shape in shapes:
            problem = Problem(dtype, *shape, epilogue)
            multiplied(gpu, replace(design, splits=min(design.splits, design.tiling(problem).steps)), problem)


@pytest.mark.parametrize("epilogue", DEFINITIONS)
def test_the_epilogues_reference_agrees_with_scipy(gpu, epilogue):
    """K is so shallow that the sums lie where the activations bend, and the check can tell the two GELUs apart."""
    problem = Problem("f16", 130, 263, 3, epilogue)
    multiplied(gpu, Design(64, 64), problem)
    operands = normal_operands(gpu, problem)
    a, b, bias, found = (on_host(gpu, one) for one in (operands.a, operands.b, operands.bias, operands.reference))
    np.testing.assert_allclose(found, DEFINITIONS[epilogue](a @ b.T + bias), rtol=2**-22, atol=2e-6)


@pytest.mark.parametrize("design", SCALED, ids=str)
def test_block_scales_reach_the_right_sums(gpu, design):
    is_plain = design.swapped or design.turns_back or design.splits > 1
    for shape in PLAIN_SHAPES if is_plain else EDGE_SHAPES:
        multiplied(gpu, design, Problem("e4m3", *shape, is_scaled=True))


def test_the_scaled_reference_agrees_with_numpy(gpu):
    problem = Problem("e4m3", 130, 263, 257, is_scaled=True)
    multiplied(gpu, Design(64, 64), problem)
    operands = normal_operands(gpu, problem)
    a, b, tokens, weights = (on_host(gpu, one) for one in (operands.a, operands.b, *operands.scales[:2]))
    a, b = a * tokens.T.repeat(128, 1)[:, :257], b * weights.T.repeat(128, 0).repeat(128, 1)[:263, :257]
    np.testing.assert_allclose(on_host(gpu, operands.reference), a @ b.T, atol=1e-4)


@pytest.mark.parametrize(
    "axes",
    [
        *({"epilogue": epilogue} for epilogue in DEFINITIONS),
        {"dtype": "e4m3", "scales": "block", "k": 1152},
        {"mode": "sustained"},
    ],
    ids=str,
)
def test_the_probes_further_axes_give_verified_figures_beside_cublaslt(gpu, axes):
    probe = load_probe("gemm")
    with Builder(gpu.card, gpu.compile) as builder:
        [built] = builder.build(probe, [probe.axes(**axes)])
    if isinstance(built.obstacle, Unsupported):
        pytest.skip(str(built.obstacle))
    case = run_case(probe, built, gpu).case
    assert (case.status, case.verified) == ("ok", True), case.reason
    assert "vs_cublaslt" in case.figures
    assert ("heuristic_card_joules" in case.figures) == ("mode" in axes)


@pytest.mark.parametrize("sizes", [(1,), (0, 5, 0, 300, 16, 129, 0), (40,) * 70])
def test_groups_of_any_size_are_right(gpu, sizes):
    for design, n in ((Design(64, 128, table="groups"), 263), (Design(128, 256, table="groups"), 520)):
        multiplied(gpu, design, Problem("bf16", sum(sizes), n, 200), sizes)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "tf32", "e4m3"])
def test_inputs_are_normal_and_the_reference_agrees_with_numpy(gpu, dtype):
    problem = Problem(dtype, 130, 263, 257)
    multiplied(gpu, Design(64, 64), problem)
    operands = normal_operands(gpu, problem)
    a, b = on_host(gpu, operands.a), on_host(gpu, operands.b)
    assert (a.mean(), a.std(), np.mean(a * b[: len(a)])) == pytest.approx((0, 1, 0), abs=0.03)
    np.testing.assert_allclose(on_host(gpu, operands.reference), a @ b.T, rtol=2**-23, atol=1e-12)


@pytest.mark.parametrize(
    ("place", "complaint"),
    [((129, 262), "1 of 34190 values"), ((0, 263), "past its edge"), ((130, 0), "past its edge")],
)
def test_one_wrong_element_fails_the_check(gpu, place, complaint):
    ours = multiplied(gpu, Design(64, 64), Problem("bf16", 130, 263, 257))
    with gpu.on_stream():
        ours.c.storage[place] ^= 0x4000
        with pytest.raises(WrongOutput, match=complaint):
            ours.check()
