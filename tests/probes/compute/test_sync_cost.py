"""The roll call against a model of the kernels, the launches, and the findings."""

import pytest

from gpuprobe.harness.spec import Unsupported, WrongOutput
from gpuprobe.probes.compute import sync_cost
from tests.cards.models import H100, RTX_4090, RTX_5060, trial_on
from tests.probes.made_up import checked_trial, findings_of


def barrier(missed):
    def model(kernel, grid, block, warps, trips, counter, roll, present, laps):
        present[:] = kernel.defines["ROLL_CALLS"] * grid * warps
        present[-1] -= missed

    return model


def fence(passes):
    def model(kernel, grid, block, trips, counts, laps):
        counts[: grid * block] = sum((1, trips)[:passes]) * kernel.defines["UNROLL"]

    return model


@pytest.mark.parametrize(("sync", "blocks"), [("block", 1), ("named", 1), ("mbarrier", 1), ("cluster", 2), ("grid", 4)])
def test_one_warp_that_gets_past_early_fails_the_case(sync, blocks, gpu, driver):
    checked_trial("sync-cost", gpu, barrier(missed=0), sync=sync, blocks=blocks)
    with pytest.raises(WrongOutput, match="past the barrier"):
        checked_trial("sync-cost", gpu, barrier(missed=1), sync=sync, blocks=blocks)


def test_fences_that_stop_after_warming_up_fail_the_case(gpu):
    checked_trial("sync-cost", gpu, fence(passes=2), sync="fence-gpu")
    with pytest.raises(WrongOutput, match="stores"):
        checked_trial("sync-cost", gpu, fence(passes=1), sync="fence-gpu")


@pytest.mark.parametrize("words", [32, 96, 256, 1024, 3 * 1024])
def test_places_fill_an_aligned_span_and_none_straddles_two_of_its_parts(gpu, words):
    part = max(4096, 4 * words)
    places = sync_cost.spread_out(gpu.output, 32, words)
    starts = [place.data.ptr for place in places]
    assert [len(place) for place in places] == [words] * 32
    assert [start // part % 32 for start in starts] == list(range(32))
    assert all(start % part + 4 * words <= part for start in starts)
    assert len({start % part for start in starts}) == min(32, part // (4 * words))


@pytest.mark.parametrize(
    ("card", "sync", "blocks"), [(RTX_5060, "grid", 64), (H100, "grid", 133), (RTX_4090, "mbarrier", 1)]
)
def test_a_barrier_that_the_card_could_not_pass_is_never_launched(card, sync, blocks):
    with pytest.raises(Unsupported):
        trial_on(card, "sync-cost", sync=sync, blocks=blocks)


def test_a_block_barrier_takes_one_block():
    with pytest.raises(ValueError, match="within one block"):
        sync_cost.Case("named", blocks=2)


def findings(cycles):
    return findings_of("sync-cost", lambda case: {"cycles": cycles.get(case.sync, 1000)})


@pytest.mark.parametrize(("cycles", "verdict"), [(700, "less than"), (1020, "about the same as"), (1500, "more than")])
def test_a_grid_barrier_is_weighed_against_a_launch(cycles, verdict):
    assert (
        f"128 blocks takes {cycles:,} cycles, which is {verdict} the 1,000"
        in findings({"grid": cycles})["grid_barrier"]
    )


@pytest.mark.parametrize(("cycles", "is_advised"), [(500, True), (980, False), (2000, False)])
@pytest.mark.parametrize(
    ("sync", "finding", "advice"),
    [
        ("mbarrier-per-warp", "mbarrier_arrivals", "Let one thread"),
        ("cluster-relaxed", "cluster_barrier", "arrive relaxed"),
        ("fence-acq-rel", "fences", "fence.acq_rel.gpu"),
    ],
)
def test_a_lighter_form_is_advised_only_past_the_noise(sync, finding, advice, cycles, is_advised):
    assert (advice in findings({sync: cycles})[finding]) == is_advised


@pytest.mark.parametrize(("worst", "words"), [(780, "Allow 780 cycles"), (360, "on whichever SMs")])
def test_a_cluster_barrier_is_said_to_depend_on_its_place_only_past_the_noise(worst, words):
    figures = {"best_place_cycles": 354, "worst_place_cycles": worst}
    assert words in findings_of("sync-cost", lambda case: figures)["cluster_places"]
