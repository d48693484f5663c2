import dataclasses
import itertools
import typing
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpuprobe.harness.build.compile import compile_cubin
from gpuprobe.harness.build.source import unit_of
from gpuprobe.harness.errors import BuildError
from gpuprobe.harness.records import Case, Figure, Telemetry, Timing
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.plan import plan
from gpuprobe.harness.spec import Stopwatch, Target, Timed, Unsupported
from gpuprobe.harness.spec.stopwatch import LAP
from gpuprobe.probes._common.number_formats import decode, encode, rounded
from gpuprobe.probes.gemm._burst import fastest
from gpuprobe.probes.gemm._matrices import Operands, Problem, normal, require_memory
from gpuprobe.probes.gemm._tiling import divisor
from gpuprobe.probes.gemm.sm90 import _design, _launch, _search, gemm, gemm_tail, grouped_gemm, tile_scheduling
from gpuprobe.probes.gemm.sm90._cost_model import columns, traits
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._settings import other_settings, with_settings, without_overlap
from gpuprobe.probes.gemm.sm90._tuning import shortlist, tuned
from tests.scripted import ScriptedGpu
from tools.gemm import fit, sweep
from tools.lock.libraries import stand_in_libraries
from tools.lock.stand_in import CARDS, StandInGpu

H100 = Target("sm_90a", 132, 232448)
sides = st.integers(0, 20).flatmap(lambda power: st.integers(1, 1 << power))
problems = st.builds(Problem, st.sampled_from(("bf16", "f16", "tf32", "e4m3")), sides, sides, sides)
targets = st.sampled_from([dataclasses.replace(H100, sm_count=count) for count in (16, 78, 114, 132)])


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
@example(1, 2**31 - 1)
@example(7, 2**31 - 3)
def test_a_multiply_and_a_shift_divide(value, number):
    _, multiplier, shift = divisor(value)
    assert multiplier < 2**32
    assert number * multiplier >> shift == number // value


@given(problems, targets, st.booleans())
def test_every_shortlisted_design_can_be_launched_for_any_shape(problem, target, is_cold):
    designs = shortlist(problem, target, is_cold)
    assert designs
    for design in designs:
        tiling, stages, (m, n) = design.tiling(problem), design.stage_count(problem, target), design.sides(problem)
        layout = design.layout(problem)
        assert stages >= 2
        assert layout.size(stages) <= target.shared_per_block
        assert tiling.rows * design.cluster_m * (design.tile_m // design.folds) >= m
        assert tiling.columns * design.cluster_n * design.tile_n >= n
        loads = (
            design.loaded_rows(problem),
            (design.cluster_n, design.b_slices),
            (design.a_rows(problem), design.tile_n),
        )
        for rows, slices, held in zip(*loads, strict=True):
            assert 1 <= rows <= 256
            assert slices == 1 or rows * slices == held
        assert tiling.splits <= tiling.steps
        assert design.cluster <= 8
        assert design.chunk_bytes(problem.output_bytes, layout.warp_staging) <= design.stored_n * problem.output_bytes
        assert design.tile_n * problem.output_bytes % 16 == 0
        if design.swapped or design.turns_back or design.tile_n % 16:
            assert (problem.is_ragged, problem.output_bytes) == (False, 2)
        if design.sums_in("cluster"):
            assert design.stack * design.stored_n >= design.tile_n
            assert 1024 + design.consumer_warps * design.stack * 16 * design.stored_n * 4 <= layout.size(stages)
            assert (design.teams, design.store, design.row_blocks) == (1, "staged", 1)
        for other in (*other_settings(problem, design), without_overlap(design)):
            assert other.kernels(problem) == design.kernels(problem)


@pytest.mark.parametrize("shape", [(32, 8192, 8192), (128, 128, 65536), (1440, 1440, 1440), (8192, 8192, 8192)])
@pytest.mark.parametrize("sm_count", [78, 132])
def test_the_tuned_design_gives_most_sms_work(shape, sm_count):
    problem = Problem("bf16", *shape)
    design = tuned(problem, dataclasses.replace(H100, sm_count=sm_count))
    assert design.tiling(problem).patches * design.patch_blocks > 0.45 * sm_count


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"table": "groups", "overlap": True}, "before the wait"),
        ({"table": "depths", "overlap": True}, "before the wait"),
        ({"specialised": False}, "no producer warp"),
        ({"splits": 2, "summing": "block"}, "a folded tile is"),
        ({"splits": 2, "store": "direct"}, "parts for a second kernel"),
        ({"tile_n": 100}, "tile_n cannot be 100"),
        ({"summing": "atomic"}, "summing cannot be 'atomic'"),
        ({"cluster_m": 4, "splits": 3, "summing": "cluster"}, "at most 8 blocks"),
        ({"scheduler": "atomic", "splits": 2, "summing": "cluster"}, "exclude each other"),
        ({"swapped": True, "store": "direct"}, "only TMA stores"),
    ],
)
def test_a_design_that_cannot_work_is_refused_however_it_was_made(fields, complaint):
    with pytest.raises(ValueError, match=complaint):
        Design(**fields)
    with pytest.raises(ValueError, match=complaint):
        Design().but(**fields).kernels(Problem("bf16", 256, 256, 256))


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [("_CONTROL_BYTES", 0, "the barriers fit"), ("LOADED_SCALE_BLOCKS", 4, "the host has another")],
)
def test_a_size_on_which_the_host_and_the_kernel_disagree_stops_the_build(monkeypatch, name, value, complaint):
    monkeypatch.setattr(_design, name, value)
    [kernel] = Design().kernels(Problem("bf16", 256, 256, 256))
    with pytest.raises(BuildError, match=complaint):
        compile_cubin(unit_of(kernel, "sm_90a"))


def test_the_rule_answers_for_a_card_with_little_shared_memory():
    problem, small = Problem("bf16", 4096, 4096, 4096), Target("sm_86", 84, 101376)
    assert tuned(problem, small).stage_count(problem, small) >= 2


def test_a_shape_that_no_design_fits_is_unsupported():
    with pytest.raises(Unsupported, match="shared memory"):
        tuned(Problem("f16", 45535, 257, 200), Target("sm_86", 84, 101376))


def test_set_selects_the_searched_default_cases_but_never_moves_them():
    def chosen(**settings):
        [request] = plan(["gemm"], settings=[f"{axis}={value}" for axis, value in settings.items()])
        return request.cases

    assert chosen(kernel="tuned", dtype="bf16", m=777, n=888, k=999) == [gemm.Case(m=777, n=888, k=999)]
    assert {*gemm.LADDER, "tuned", "autotuned"} == {case.kernel for case in chosen(m=6000, n=6000, k=6000)}
    assert len(chosen(kernel="autotuned")) == 9


def test_each_step_of_the_ladder_changes_one_thing():
    steps = typing.get_args(typing.get_type_hints(gemm.Case)["kernel"])
    assert steps == (*gemm.LADDER, "tuned", "autotuned")
    designs = [dataclasses.astuple(*gemm.designs_of(gemm.Case(step), H100)) for step in gemm.LADDER]
    for before, after in itertools.pairwise(designs):
        assert sum(old != new for old, new in zip(before, after, strict=True)) == 1


@pytest.mark.parametrize("dtype", ["bf16", "f16", "tf32"])
@pytest.mark.parametrize("k", [30, 1024, 8192])
def test_the_tolerance_passes_truncated_sums_and_fails_one_lost_product(dtype, k):
    problem = Problem(dtype, 16, 16, k)
    a, b = rounded(np.random.default_rng(k).standard_normal((2, 16, k)), dtype)
    exact, summed = a @ b.T, np.zeros((16, 16))
    for first in range(0, k, 8):
        fraction, exponent = np.frexp(summed + a[:, first : first + 8] @ b[:, first : first + 8].T)
        summed = np.ldexp(np.trunc(fraction * 2**24), exponent - 24)

    def passes(sums):
        stored = rounded(sums, "f32" if dtype == "tf32" else dtype)
        return (abs(stored - exact) <= problem.summing_error + problem.rounding * abs(exact)).all()

    assert passes(summed)
    assert not passes(summed - np.outer(a[:, -1], b[:, -1]))


def test_the_fp8_tolerance_passes_cut_products_and_fails_one_lost_product():
    problem = Problem("e4m3", 32, 32, 1024)
    a, b = decode(encode(np.random.default_rng(0).standard_normal((2, 32, 1024)), "e4m3"), "e4m3")
    unit = 2.0 ** (3 - 13)  # the last bit kept beside a sum of 8 to 16
    summed, exact = (np.trunc(a[:, None] * b / unit) * unit).sum(axis=2), a @ b.T
    allowed = problem.summing_error + problem.rounding * abs(exact)
    assert (abs(rounded(summed, "bf16") - exact) <= allowed).all()
    assert (abs(summed - np.outer(a[:, -1], b[:, -1]) - exact) > allowed).any()


@pytest.mark.parametrize(
    ("heat", "final", "winner"),
    [([3, 1, 2], None, 1), ([1.02, 1, 1.1, 1.03, 9], [5, 4, 6], 0), ([1.03, 1, 2], [1, 2], 1)],
)
def test_a_close_heat_is_settled_by_a_final(heat, final, winner):
    gpu = MagicMock(**{"race.side_effect": [heat, final]})
    assert fastest(gpu, [[place] for place in range(len(heat))], 1e9) == winner


def test_the_search_finds_a_setting_that_the_rule_lacks_and_a_plain_winner_of_its_own(monkeypatch):
    problem, designs = Problem("bf16", 200, 1000, 512), [Design(64, 64, overlap=True), Design(128, 96, overlap=True)]

    def seconds(design):
        """The narrow tile wins only when it starts early, and more so when it is pulled in."""
        if design.tile_m == 128:
            return 1.0
        return (0.99 if design.early and design.overlap else 1.02) - 0.01 * design.pulled_in

    monkeypatch.setattr(_search, "output", MagicMock())
    monkeypatch.setattr(_search, "OurGemm", lambda gpu, design, *_: MagicMock(design=design, steps=design))
    gpu = MagicMock(card=H100, race=lambda contenders, *_: list(map(seconds, contenders)))
    ours, serial = _search.searched(gpu, designs, MagicMock(problem=problem))
    assert ours.design == dataclasses.replace(designs[0], pulled_in=True)
    assert (serial.design.tile_m, serial.design.overlap) == (128, False)


@pytest.mark.parametrize(("k", "is_late"), [(512, False), (16384, True)])
def test_a_late_launch_is_raced_only_in_a_product_long_enough_to_gain_by_it(monkeypatch, k, is_late):
    monkeypatch.setattr(_search, "output", MagicMock())
    monkeypatch.setattr(_search, "OurGemm", lambda gpu, design, *_: MagicMock(design=design, steps=design))
    gpu = MagicMock(race=lambda contenders, *_: [1.0 + design.early for design in contenders])
    ours, _ = _search.searched(gpu, [Design(overlap=True)], MagicMock(problem=Problem("bf16", 512, 512, k)))
    assert ours.design.early != is_late


def test_under_lasting_load_only_designs_that_multicast_are_raced():
    problem = Problem("bf16", 4096, 4096, 4096)
    burst, sustained = ({one.patch_blocks for one in shortlist(problem, H100, False, held)} for held in (False, True))
    assert 1 in burst - sustained


@pytest.mark.parametrize(
    "problem", [Problem("bf16", 9, 64, 64), Problem("bf16", 8, 64, 72), Problem("e4m3", 8, 64, 128)]
)
def test_folds_are_refused_for_too_many_tokens_a_ragged_k_or_another_type(problem):
    design = Design(64, 16, store="direct", splits=2, summing="block", swapped=True)
    assert design.kernels(Problem("bf16", 8, 64, 64))
    with pytest.raises(ValueError, match="folds need"):
        design.kernels(problem)


def test_the_sweeps_rows_are_what_the_fit_reads(tmp_path, monkeypatch):
    problem = Problem("bf16", 8, 256, 512, "bias-gelu")
    designs = sweep.designs_to_time(problem, H100, is_cold=False)[:3]
    with stand_in_libraries() as libraries:
        gpu = libraries.gpu = StandInGpu(CARDS[0])
        gpu.poison_outputs = lambda: None
        monkeypatch.setattr(_launch.OurGemm, "check", lambda self: None)
        rows = list(sweep.timings(gpu, problem, False, designs))
    monkeypatch.setattr(fit, "TIMINGS", tmp_path / "timings.csv")
    pd.DataFrame(rows, columns=sweep.COLUMNS).to_csv(fit.TIMINGS, index=False)
    expected = columns(traits(problem, design, H100, False) for design in designs)
    np.testing.assert_equal(vars(fit.traits_of(fit.load())), vars(expected))


def test_waves_are_even_and_nearly_square_and_turn_back_only_where_l2_overflows():
    large, small = (Problem("bf16", 4096, 4096, k) for k in (4096, 256))
    design = with_settings(large, H100, Design(128, 256), is_cold=False)
    assert (design.whole_clusters(design.tiling(large), 132), design.band, design.turns_back) == (128, 16, True)
    assert not with_settings(small, H100, Design(128, 256), is_cold=False).turns_back


@pytest.mark.parametrize(
    ("m", "n", "is_cold", "streams"),
    [(32, 8192, False, True), (32, 2048, False, False), (32, 2048, True, True), (500, 8192, True, False)],
)
def test_weights_are_evicted_first_only_if_they_come_from_dram_and_have_one_reader(m, n, is_cold, streams):
    assert with_settings(Problem("bf16", m, n, 8192), H100, Design(64, 64), is_cold).streams_weights == streams


def test_cold_weights_are_copies_that_exceed_l2_several_times():
    gpu = StandInGpu(CARDS[0])
    warm = Operands(gpu, normal(gpu, "bf16", 8, 4096, 0), normal(gpu, "bf16", 2048, 4096, 1))
    copies = warm.with_cold_weights().weights
    assert len({one.address for one in copies}) * warm.b.storage.nbytes >= 4 * gpu.card.l2_bytes
    assert warm.weights == [warm.b]
    with pytest.raises(Unsupported, match="400 KiB or more"):
        Operands(gpu, warm.a, warm.a).with_cold_weights()


@pytest.mark.parametrize("is_cold", [False, True])
def test_streamed_weights_are_copies_that_no_other_contender_leaves_in_l2(monkeypatch, is_cold):
    gpu, read = StandInGpu(CARDS[0]), []
    monkeypatch.setattr(_launch, "_input_map", lambda matrix, *_: read.append(matrix))
    operands = Operands(gpu, normal(gpu, "bf16", 8, 4096, 0), normal(gpu, "bf16", 2048, 4096, 1))
    operands.weights_apart()
    operands = operands.with_cold_weights() if is_cold else operands

    def weights_read(design):
        read.clear()
        with stand_in_libraries() as libraries:
            libraries.gpu = gpu
            _launch.OurGemm(gpu, design, operands)
        return {one.address for one in read} - {operands.a.address}

    plain, streamed = (weights_read(Design(64, 64, streams_weights=streams)) for streams in (False, True))
    assert plain == {one.address for one in operands.weights}
    assert len(streamed - plain) == len(plain)


@pytest.mark.parametrize(("heuristic", "best"), [(3.0, 3.0), (5.0, 4.0)])
def test_the_strongest_rival_is_the_faster_of_the_default_and_the_heuristic(heuristic, best):
    with stand_in_libraries() as libraries:
        gpu = libraries.gpu = StandInGpu(CARDS[0])
        trial = gemm.trial(gemm.Case("autotuned", m=256, n=256, k=256), gpu)
        seconds = {"cublas": 4.0, "heuristic": heuristic, "serial": 2.5}
        rivals = {name: Timed(one, None, gpu.card, Telemetry()) for name, one in seconds.items()}
        figures = trial.figures(Timed(2.0, None, gpu.card, Telemetry(), rivals))
    assert trial.rivals.keys() == seconds.keys()
    assert (figures["vs_cublaslt"], figures["vs_cublaslt_serial"]) == (best / 2, best / 2.5)


def test_groups_are_uneven_and_each_has_its_own_weights():
    sizes, gpu = grouped_gemm.group_sizes(128, 512), StandInGpu(CARDS[0])
    assert (sum(sizes), min(sizes)) == (512, 0)
    operands = Operands(gpu, normal(gpu, "bf16", 7, 8, 0), normal(gpu, "bf16", 3 * 16, 8, 1), [2, 0, 5])
    starts = [
        ((a.address - operands.a.address) // 16, a.rows, (b.address - operands.b.address) // 16)
        for a, b, _ in operands.groups(operands.reference)
    ]
    assert starts == [(0, 2, 0), (2, 5, 32)]


def test_a_shape_too_large_for_the_card_is_refused():
    with pytest.raises(Unsupported, match="GiB"):
        require_memory(ScriptedGpu(), Problem("bf16", 1 << 20, 1 << 20, 64))


@given(st.integers(1, 8192), targets)
def test_the_tail_study_changes_one_cause_at_a_time(size, target):
    problem = gemm_tail.Case(size).problem
    padded = gemm_tail.padded_to_tiles(problem)
    full = gemm_tail.grown_to_waves(padded, target.sm_count)
    given_tiles, padded_tiles, full_tiles = map(gemm_tail.FIXED.tiling, (problem, padded, full))
    assert given_tiles.patches == padded_tiles.patches
    assert given_tiles.steps == padded_tiles.steps == full_tiles.steps
    assert full_tiles.patches % target.sm_count == 0
    assert 0 <= full_tiles.patches - padded_tiles.patches < target.sm_count


@pytest.mark.parametrize(
    ("slowest", "advice", "edges"),
    [
        (1.02, "Look at wave quantisation first.", "by -6%, or by +0% with the edge tiles pulled in"),
        (1.18, "Look at wave quantisation first.", "by -6% to +11%,"),
        (1.60, "No one cause stands out.", "by -6% to +50%,"),
    ],
)
def test_the_cost_of_edges_is_a_range_when_bursts_fall_on_two_levels(slowest, advice, edges):
    values = {"micros": 31, "tflops": 190, "boundary": 0.94, "padded_work": 1.14, "quantisation": 1.49}
    values |= {"padded_micros": 33, "pulled_in_micros": 33}
    figures, timing = {name: Figure(value) for name, value in values.items()}, Timing(1, 1, 1, 1, slowest, True, ())
    cases = [Case({"size": size}, figures=figures, timing=timing, notes={"waves": "1.09"}) for size in (1440, 1536)]
    found = load_probe("gemm-tail").findings_by_id(cases)
    assert found["causes_at_1440"].startswith(advice)
    assert edges in found["neighbouring_sizes"]


@pytest.mark.parametrize("sm_count", [114, 132, 148])
def test_scheduling_workloads_have_the_waves_that_they_claim(sm_count):
    def waves(workload):
        design = tile_scheduling.design_of(tile_scheduling.Case(workload), H100)
        return design.tiling(tile_scheduling.problem_of(workload, sm_count)).patches / sm_count

    assert waves("even") == waves("uneven") == 8
    assert 8 < waves("partial-wave") < 8.25


def test_uneven_rows_differ_widely_and_stay_within_k():
    problem = tile_scheduling.problem_of("uneven", 132)
    depths = tile_scheduling.row_steps("uneven", problem) * tile_scheduling.STEP
    assert (depths.min(), depths.max()) == (problem.k / 32, problem.k)


@pytest.mark.parametrize(("median_ns", "utilisation"), [(2000, 50), (900, 100)])
def test_utilisation_stays_within_100_when_the_traced_launch_was_slower_than_the_median(
    monkeypatch, gpu, median_ns, utilisation
):
    laps = np.zeros(gpu.card.sm_count, LAP)
    laps["sm"], laps["ns"] = range(len(laps)), 1000
    monkeypatch.setattr(Stopwatch, "read", lambda self: laps)
    monkeypatch.setattr(tile_scheduling, "operands_of", lambda *_: MagicMock(problem=Problem("bf16", 128, 128, 128)))
    monkeypatch.setattr(tile_scheduling, "OurGemm", MagicMock())
    monkeypatch.setattr(gpu, "race", lambda *_: [median_ns / 1e9], raising=False)
    trial = tile_scheduling.PROBE.probe().trial(tile_scheduling.Case(), gpu)
    figures = trial.figures(Timed(median_ns / 1e9, None, gpu.card, Telemetry()))
    assert figures == pytest.approx({"utilisation": utilisation, "imbalance": 1})
