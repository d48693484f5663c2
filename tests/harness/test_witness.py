"""Each time is held against the user's own calls. tests/gpu/test_workloads.py has the same on a real card."""

import dataclasses
import itertools
import random
import re
from pathlib import Path

import numpy as np
import pytest

from gpuprobe.api import Untimeable, measure
from gpuprobe.harness.measuring import users_case
from gpuprobe.harness.measuring.neighbours import Gaps
from gpuprobe.harness.measuring.plain_loops import PlainLoops
from gpuprobe.harness.measuring.sampling import Clock
from gpuprobe.harness.measuring.witness import Witness
from gpuprobe.harness.running.inprocess import subject
from gpuprobe.harness.spec import Timer, Trial
from gpuprobe.harness.store.database import Store
from tests.harness.simulated_card import SimulatedCard


@pytest.fixture
def card(monkeypatch):
    card = SimulatedCard()
    monkeypatch.setattr(subject, "current_gpu", lambda: card)
    # In the card's own time, so that how long it is loaded and sampled does not hang on how busy this machine is.
    monkeypatch.setattr(users_case, "HOST_CLOCK", Clock(lambda: card.host / 1e6, lambda pause: card.think(pause * 1e6)))
    return card


def times(result):
    return pytest.approx((result.figures["micros"], result.figures["wall_micros"]), rel=0.06)


def test_a_plain_kernel_is_timed_in_a_graph(card):
    result = measure(lambda: card.run(100, reads="x"))
    assert times(result) == (100, 100)
    assert not {"CUPTI", "host", "burst"} & set(str(result).replace("'", " ").split())


def test_other_work_under_capture_is_not_what_is_timed(card):
    result = measure(lambda: card.run(130 if card.captured is None else 255))
    assert times(result) == (130, 130)
    assert "its calls take 130.0 us, but replays of them in a graph 255.0 us" in str(result)


def test_a_training_step_that_breaks_off_under_capture_is_timed(card):
    gradients = []

    def step():
        card.run(1000, "backward")
        if gradients:
            card.run(10, "accumulate")
        gradients.append(1)
        if card.captured is not None:
            raise RuntimeError("the optimizer is not capturable")
        card.run(200, "optimizer")
        gradients.clear()

    assert times(measure(step)) == (1200, 1200)


def test_inputs_that_change_from_call_to_call_stay_cold(card):
    calls = itertools.count()
    assert times(measure(lambda: card.run(150, reads=next(calls)))) == (300, 300)


def test_a_rival_whose_graph_is_false_moves_all_to_the_trace(card):
    calls = itertools.count()
    result = measure(lambda: card.run(100), rivals={"fresh": lambda: card.run(100, reads=next(calls))})
    assert result.figures["vs_fresh"] == pytest.approx(2)
    assert "because rival fresh: its calls take" in str(result)


def test_calls_that_overlap_are_timed_alone(card):
    result = measure(lambda: card.run(100, overlaps=True))
    assert result.figures["micros"] == 100
    assert result.figures["wall_micros"] < 10
    assert "wall clock, since calls overlap each other" in str(result)


def test_a_graph_counts_whole_with_all_turns_of_its_loop(card):
    result = measure(lambda: card.run_graph(50, turns=20))
    assert times(result) == (1000, 1000)
    assert [(one.name[:8], round(one.seconds * 1e6, -1)) for one in result.kernels] == [("untraced", 950), ("body", 50)]


def test_a_short_loop_loses_nothing_to_the_launches_behind_it(card):
    assert measure(lambda: card.run_graph(6, turns=10)).figures["micros"] == pytest.approx(60)


def test_work_that_only_the_wall_clock_sees_leaves_no_figure(card):
    with pytest.raises(Untimeable, match=r"the host waited .* but the timer saw"):
        measure(lambda: (card.run(50), card.run(900, unseen=True)), cold=True)


@pytest.mark.parametrize(("first", "later"), [(450, 26), (26, 450), (140, 100)])
def test_a_step_that_changes_its_input_needs_a_setup(card, first, later):
    table = {}

    def step():
        card.run(table.get("sorted", first))
        table["sorted"] = later

    with pytest.raises(Untimeable, match=f"first call took {first}.0 us and later ones {later}.0 us.*`setup`"):
        measure(step)
    assert times(measure(step, setup=lambda: (table.clear(), card.run(999, "restore")))) == (first, first + 5)


@pytest.mark.parametrize(("first", "later"), [(12, 3), (3, 12), (30, 20), (6, 3)])
def test_a_short_step_that_changes_its_input_needs_a_setup_too(card, first, later):
    table = np.array([3, 1, 2])
    with pytest.raises(Untimeable, match=f"first call took {first}.0 us and later ones {later}.0 us.*`setup`"):
        measure(lambda: (card.run(later if table[0] == 1 else first), table.sort()))


@pytest.mark.parametrize("slow_call", range(30))
def test_a_short_step_may_write_its_output_and_have_one_slow_call(card, slow_call):
    out, calls = np.zeros(3), itertools.count()
    result = measure(lambda: (card.run(5.5 if next(calls) == slow_call and card.captured is None else 3), out.fill(7)))
    assert (result.figures["micros"], out.tolist()) == (pytest.approx(3), [7, 7, 7])


@pytest.mark.parametrize("insertion", ["", "other"])
def test_no_contender_is_timed_on_an_input_that_another_has_sorted(card, insertion):
    table = np.array([3, 1, 2])

    def sorts(name):
        card.run(26 if name == insertion and table[0] == 1 else 450)
        table.sort()

    with pytest.raises(Untimeable, match=r"first call took 450.0 us and later ones 26.0 us.*`setup`") as refusal:
        measure(lambda: sorts(""), rivals={"radix": lambda: sorts("radix"), "other": lambda: sorts("other")})
    assert ("rival other" in str(refusal.value)) == bool(insertion)


def test_a_step_that_skips_work_on_its_own_output_needs_a_setup_but_one_that_prepares_does_not(card):
    table, prepared = np.array([3, 1, 2]), []

    def sorts_unless_sorted():
        card.run(20, "is_sorted")
        if table[0] != 1:
            card.run(400, "sort"), table.sort()

    def prepares():
        prepared or prepared.append(card.run(400, "prepare"))
        card.run(20), table.fill(7)

    with pytest.raises(Untimeable, match=r"first call took 420.0 us and later ones 20.0 us.*`setup`"):
        measure(sorts_unless_sorted)
    assert times(measure(prepares)) == (20, 20)


def test_a_loop_that_converges_in_the_first_call_needs_a_setup(card):
    turns = itertools.chain([30], itertools.repeat(1))
    with pytest.raises(Untimeable, match=r"first call took 600.0 us"):
        measure(lambda: [card.run(20) for _ in range(next(turns))])


def test_a_first_call_may_tune_meet_a_slow_clock_or_lose_time_to_a_display(card):
    tuned = []

    def tunes():
        for micros in () if tuned else (300, 200, 100):
            card.run(50, "clear"), card.run(micros)
        tuned.append(card.run(100))

    assert times(result := measure(tunes)) == (100, 100)
    assert "a first call ran more kernels" in str(result)
    card.loaded, card.clock_after = 0, lambda loaded: 1000.0 if loaded else 200.0
    assert times(measure(lambda: card.run(100))) == (100, 100)
    card.watch = lambda seconds: Gaps(seconds, 3e-4 * (seconds > 0.02), seconds > 0.02)
    lengths = itertools.chain([400], itertools.repeat(100))
    assert times(measure(lambda: card.run(next(lengths)))) == (100, 100)


def test_a_graph_whose_loop_converges_in_the_first_call_needs_a_setup(card):
    turns = itertools.chain([20], itertools.repeat(1))
    with pytest.raises(Untimeable, match=r"first call took 1,000.0 us"):
        measure(lambda: card.run_graph(50, next(turns)))


def test_a_copy_over_the_link_is_timed_by_the_trace(card):
    assert "copies to or from the host" in str(measure(lambda: card.run(300, "copy to the GPU")))


def test_copies_from_the_host_may_be_slow_at_first(card):
    lengths = itertools.chain([1900], [1400] * 12, itertools.repeat(1000))
    assert times(measure(lambda: (card.run(next(lengths), "copy to the GPU"), card.synchronize()))) == (1000, 1005)


def test_a_cache_may_grow_until_that_changes_the_time(card):
    def decode(growth):
        lengths = itertools.count(1000)
        return lambda: card.run(2000 + growth * ((length := next(lengths)) - 1000), blocks=length)

    result = measure(decode(0.5))
    assert times(result) == (2020, 2040)
    assert "shapes change from call to call" in str(result)
    for growth in (8, 16, 32):
        with pytest.raises(Untimeable, match=r"at first and .* later.*`setup`"):
            measure(decode(growth))


@pytest.mark.parametrize("period", [35, 41, 50, 71, 74, 155, 200, 300])
@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("rare", [(100, 20_000), (20_000,), (9000,)], ids=["another kernel", "a longer one", "less"])
def test_rare_work_leaves_no_figure(card, rare, waits, period):
    calls = itertools.count(1)

    def step():
        for micros in (100,) if next(calls) % period else rare:
            card.run(micros)
        if waits:
            card.synchronize()

    with pytest.raises(Untimeable, match=r"some calls|do not all do the same work"):
        measure(step)


def test_a_host_that_stalls_now_and_then_is_no_rare_work(card):
    calls = itertools.count(1)
    result = measure(lambda: (card.think(20_000 * (next(calls) % 200 == 0)), card.run(100)))
    assert times(result) == (100, 5 + 20_000 / 200)


@pytest.mark.parametrize("period", [40, 50, 110, 150, 170, 200, 230])
@pytest.mark.parametrize("micros", [10_000, 40_000])
@pytest.mark.parametrize("waits", [False, True])
def test_host_work_that_recurs_is_in_the_wall_time(card, period, micros, waits):
    calls = itertools.count(1)

    def step():
        if next(calls) % period == 0:
            if waits and card.captured is None:  # as in logging a loss
                card.synchronize()
            card.think(micros)
        card.run(100)

    true = 100 + micros / period if waits else max(100, 5 + micros / period)
    assert measure(step).figures["wall_micros"] == pytest.approx(true, rel=0.08)


@pytest.mark.parametrize("start", range(0, 100, 7))
def test_a_stall_in_every_short_loop_is_averaged_though_the_trace_slows_the_host(card, monkeypatch, start):
    """On an H200 this read 147 us, since each loop's last kernels ran after its stall."""
    calls, take = itertools.count(start), card.take
    is_traced = []
    monkeypatch.setattr(card, "take", lambda: (is_traced.append(True), take())[1])

    def step():
        card.think(10_000 * (next(calls) % 100 == 99) + 120 * bool(is_traced))
        is_traced.clear()
        card.run(44)

    assert measure(step).figures["wall_micros"] == pytest.approx(105, rel=0.08)


def test_a_link_whose_pace_wanders_is_not_taken_for_calls_that_differ(card):
    """As on an H200 whose host had other tenants."""
    rng = random.Random(0)
    result = measure(
        lambda: card.run(rng.uniform(380, 420) if card.host < 60_000 else rng.uniform(280, 340), "copy to the GPU")
    )
    assert 280 < result.figures["micros"] < 420


def test_a_stall_too_long_to_average_leaves_a_noisy_wall_time_that_holds_the_truth(card):
    calls = itertools.count(1)
    result = measure(lambda: (card.think(200_000 * (next(calls) % 70 == 0)), card.run(100)))
    low, high = re.search(r"wall clock \(noisy: (\S+) to (\S+)\)", str(result).replace(",", "")).groups()
    assert float(low) < 5 + 200_000 / 70 < float(high)


@pytest.mark.parametrize(("period", "micros"), [(200, 40_000), (150, 40_000), (50, 10_000)])
def test_host_work_that_recurs_is_in_the_wall_time_and_the_verdict(card, period, micros):
    calls = itertools.count(1)
    result = measure(
        lambda: (card.think(micros * (next(calls) % period == 0)), card.run(100)),
        rivals={"steady": lambda: card.run(130)},
    )
    assert result.figures["micros"] == pytest.approx(100)
    assert result.figures["wall_micros"] == pytest.approx(5 + micros / period, rel=0.08)
    assert "so slower" in str(result)


def test_a_host_that_stalls_once_changes_no_time(card):
    for at in range(100, 800, 50):
        calls = itertools.count()
        result = measure(lambda at=at, calls=calls: (card.think(40_000 * (next(calls) == at)), card.run(100)))
        assert times(result) == (100, 100)


@pytest.mark.parametrize("sizes", [(5000, 9000), (9000, 5000), (1500, 2800), (5000, 5000, 9000), (9000, 9000, 5000)])
@pytest.mark.parametrize("grids_differ", [False, True])
def test_batches_of_several_sizes_get_their_mean_or_no_figure(card, sizes, grids_differ):
    lengths = itertools.cycle(sizes)
    try:
        result = measure(lambda: card.run(micros := next(lengths), blocks=micros if grids_differ else 1))
    except Untimeable as refusal:
        found = str(refusal)
        assert f"from {min(sizes):,.1f} us to {max(sizes):,.1f} us" in found
    else:
        assert times(result) == (np.mean(sizes), np.mean(sizes))


@pytest.mark.parametrize(
    "cycle", [(1, 1, 1.8), (1, 1.8), (1.8, 1.8, 1), (1, 1.4, 1.8), (1, 1, 1.25), (1, 1, 1, 1, 1.8)]
)
@pytest.mark.parametrize("micros", [10, 100, 1000, 5000])
@pytest.mark.parametrize("way", ["warm", "waits", "cold"])
def test_calls_that_differ_get_their_mean_or_no_figure(card, cycle, micros, way):
    lengths = itertools.cycle(cycle)

    def step():
        card.run(micros * next(lengths))
        if way == "waits":
            card.synchronize()

    for _ in cycle:
        next(lengths)
        try:
            found = measure(step, cold=way == "cold").figures["micros"]
        except Untimeable as refusal:
            found = str(refusal)
            assert "more work on some calls" in found
        else:
            assert found == pytest.approx(micros * np.mean(cycle), rel=0.04)


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize("slow", [180, 5000])
def test_one_slow_call_changes_no_time_wherever_it_falls(card, monkeypatch, cold, slow):
    monkeypatch.setattr(Witness, "_may_hold_rare_work", lambda *_: True)  # as on a noisy host
    for at in [*range(2, 40), *range(40, 900, 23)]:
        calls = itertools.count()

        def step(at=at, calls=calls):
            card.run(slow if next(calls) == at and card.captured is None else 100)

        assert measure(step, cold=cold).figures["micros"] == pytest.approx(100)


@pytest.mark.parametrize(("kernels", "micros", "jitter"), [(1, 1, 0.5), (1, 100, 0.5), (1, 1000, 20), (600, 5, 0.1)])
@pytest.mark.parametrize("cold", [False, True])
def test_jitter_costs_no_further_calls(card, monkeypatch, kernels, micros, jitter, cold):
    monkeypatch.delattr(Witness, "_require_the_mean")
    monkeypatch.delattr(PlainLoops, "mean_of_long")
    rng = random.Random(0)

    def step():
        length = micros + rng.uniform(0, jitter)
        for _ in range(kernels):
            card.run(length)

    assert kernels * micros <= measure(step, cold=cold).figures["micros"] <= kernels * (micros + jitter)


def test_a_displays_turns_are_not_taken_for_calls_that_differ(card):
    card.watch = lambda seconds: Gaps(seconds, 0.05 * seconds, 1)
    lengths = itertools.cycle([1000] * 4 + [1250])
    assert measure(lambda: card.run(next(lengths)), cold=True).figures["micros"] == pytest.approx(1000)


def test_an_optimizer_on_every_sixteenth_slow_call_leaves_no_figure(card):
    calls = itertools.count(1)
    with pytest.raises(Untimeable, match="more work on some calls"):
        measure(lambda: [card.run(micros) for micros in [100] * 100 + [8000] * 5 * (next(calls) % 16 == 0)])


def test_a_kernel_that_grows_with_one_grid_needs_a_setup_though_a_graph_can_hold_it(card):
    calls = itertools.count()
    with pytest.raises(Untimeable, match=r"at first and .* later.*`setup`"):
        measure(lambda: card.run(20 + 0.03 * next(calls)))


def test_kernels_that_take_turns_each_get_their_share(card):
    turns = itertools.cycle([(100, "red"), (150, "black")])
    shares = {one.name: one.seconds * 1e6 for one in measure(lambda: card.run(*next(turns))).kernels}
    assert shares == pytest.approx({"black": 75, "red": 50}, abs=6)


def test_steps_that_differ_and_are_timed_apart_are_no_rare_work(card, monkeypatch):
    monkeypatch.setattr(Witness, "_may_hold_rare_work", lambda *_: True)
    steps = [lambda micros=micros: card.run(micros) for micros in (2000, 2000, 8000)]
    assert users_case.measure_users({}, Trial(steps, timer=Timer(each_step=True)), card).status == "ok"


def test_a_clock_that_falls_under_load_is_no_drift(card):
    card.clock_after = lambda loaded: max(700.0, 1000 - loaded / 200)
    result = measure(lambda: (card.run(2000), card.synchronize()))
    assert card.clock_mhz == 700
    assert result.figures["micros"] > 2000


def test_the_verdict_and_the_first_sentence_follow_the_wall_clock(card):
    def on_the_host():
        card.run(15, "copy"), card.synchronize(), card.think(2400)

    result = measure(on_the_host, rivals={"card": lambda: card.run(77, "sort")})
    assert (result.figures["vs_card"], result.figures["wall_vs_card"]) == pytest.approx((77 / 15, 77 / 2420), rel=0.01)
    lines = str(result).splitlines()
    assert "limited by the host" in lines[0]
    assert next(line for line in lines[1:] if line[0] != " ").startswith("The host is the limit: a call takes 2,420 us")
    assert "so slower" in str(result)


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"), [(100, 101, "faster"), (100, 100, "no different"), (2, 4, "no different")]
)
def test_the_gpus_times_decide_only_where_the_host_limits_neither(card, ours, theirs, verdict):
    assert f"so {verdict}" in str(measure(lambda: card.run(ours), rivals={"other": lambda: card.run(theirs)}))


def test_a_model_is_never_captured_and_its_kernels_are_listed_and_stored(card, cli):
    def model():
        assert card.captured is None
        for layer in range(20):
            card.run(10, "norm"), card.run(48, "gemm", blocks=1 + layer % 2), card.run(42, f"attention{layer % 10}")

    result = measure(model, rivals={"fused": lambda: card.run(900, "fused")}, name="model", db="a.db")
    assert [(one.name, one.count, one.seconds) for one in result.kernels[:2]] == [
        ("gemm", 20, pytest.approx(960e-6)),
        ("norm", 20, pytest.approx(200e-6)),
    ]
    assert [one.name for one in result.rival_kernels["fused"]] == ["fused"]
    for line in ("48%  960.0 us  20 x gemm", "25%  504.0 us  12 more, of 6 kinds", "100%  900.0 us  1 x fused"):
        assert line in str(result)
    store = Store(Path("a.db"))
    assert list(store.load(store.runs()[0].id).cases[0].profiles[""].kernels) == result.kernels
    assert "Kernels: 48% 960.0 us 20 x gemm; 10% 200.0 us 20 x norm;" in cli("show", "model", "--db", "a.db").out


def test_a_cold_call_is_timed_alone(card):
    assert times(measure(lambda: card.run(100, reads="x"), cold=True)) == (200, 205)
    assert "because each call" in str(measure(lambda: card.run(9), rivals={"other": lambda: card.run(9)}, cold=True))


def test_a_burst_says_so_and_a_sustained_figure_is_another_case(card, monkeypatch):
    monkeypatch.setattr(subject, "_SUSTAINED", dataclasses.replace(subject._SUSTAINED, hold=0.2, batch=0.005))
    card.clock_after = lambda loaded: 900.0 if loaded < 1e5 else 750.0
    burst = measure(lambda: card.run(90))
    sustained = measure(lambda: card.run(90), sustained=True)
    assert (times(burst), times(sustained)) == ((100, 100), (120, 120))
    assert "900 MHz of 1,000. This is a burst" in str(burst)
    assert "sustained=true" in str(sustained)
    assert "750 MHz, under sustained load" in str(sustained)


def test_under_mps_a_result_says_that_it_may_have_shared_the_card(card):
    card.is_under_mps = True
    assert "under MPS" in str(measure(lambda: card.run(100)))


def test_without_cupti_the_plain_timer_decides(card):
    card.has_cupti = False
    assert measure(lambda: None).figures == {"micros": 1000}
