import itertools
import math
import os
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from gpuprobe.harness.measuring import cores, stats
from gpuprobe.harness.measuring.neighbours import CardShared, Gaps
from gpuprobe.harness.measuring.sampling import Clock, Sample, Samplers, each_in_turn, shuffled
from gpuprobe.harness.measuring.timers import timer_for
from gpuprobe.harness.spec import Timer


def sample_until_precise(samplers, timer, watch, clock):
    return timer_for(timer, SimpleNamespace(watch=watch, stopwatches=[]), clock).sample(samplers).timings


class ScriptedTime:
    def __init__(self):
        self.seconds = 0.0
        self.clock = Clock(lambda: self.seconds, self.advance)

    def advance(self, seconds):
        self.seconds += seconds

    def sampler(self, durations):
        def sample():
            self.advance(duration := next(durations))
            return Sample(duration)

        return sample


def timing_of(durations, **timer):
    time = ScriptedTime()
    return sample_until_precise(Samplers({"": time.sampler(durations)}), Timer(**timer), Gaps, time.clock)[
        ""
    ], time.seconds


@pytest.mark.parametrize(("seconds", "count"), [(2e-3, 6), (3e-4, 8)])
def test_steady_samples_stop_early_but_short_ones_leave_a_neighbour_time_to_show(seconds, count):
    timing, _ = timing_of(itertools.repeat(seconds))
    assert (timing.median, timing.noisy, len(timing.samples)) == (seconds, False, count)


def test_warm_up_lasts_until_the_figure_settles():
    timing, _ = timing_of(1e-3 * (1 + 0.4 * math.exp(-n / 8)) for n in itertools.count())
    assert timing.median == pytest.approx(1e-3, rel=0.002)


def test_noisy_samples_stop_at_the_deadline_and_say_so():
    rng = np.random.default_rng(1)
    timing, spent = timing_of(iter(rng.uniform(0.005, 0.015, 1000)), deadline=0.5)
    assert timing.noisy
    assert timing.p10 < timing.low < timing.median < timing.high < timing.p90
    assert 0.5 <= spent < 0.8


def test_a_sustained_figure_comes_after_the_hold():
    timing, _ = timing_of(itertools.chain([0.001] * 300, itertools.repeat(0.002)), hold=0.5)
    assert timing.median == 0.002


def test_rivals_take_turns():
    order = []
    samplers = {name: lambda name=name: order.append(name) or Sample(1e-3) for name in "ab"}
    sample_until_precise(Samplers(samplers), Timer(), Gaps, ScriptedTime().clock)
    assert "".join(order) == "ab" * (len(order) // 2)


@pytest.mark.parametrize(("places", "laps"), [(3, 3), (48, 1)])
def test_each_place_is_warmed_and_then_sampled_as_often_as_any_other(places, laps):
    order = []
    steps = [lambda place=place: order.append(("warm", place)) for place in range(places)]
    samplers = [lambda place=place: order.append(("time", place)) or Sample(1 + place) for place in range(places)]
    in_turn = Samplers({"": each_in_turn(steps, samplers, warm=True)}, lap=places)
    timing = sample_until_precise(in_turn, Timer(each_step=True, deadline=0), Gaps, ScriptedTime().clock)[""]
    assert order == [(act, place) for place in range(places) for act in ("warm", "time")] * laps
    assert timing.median == (1 + places) / 2


@pytest.mark.parametrize(("places", "shuffles", "laps"), [(48, 6, 1), (8, 8, 8), (3, 2, 6)])
def test_a_shuffled_sample_is_the_mean_of_several_and_places_still_count_alike(places, shuffles, laps):
    order = []
    steps = [lambda: order.append("warm")] * places
    samplers = [lambda place=place: order.append(place) or Sample(1 + place, launches=5) for place in range(places)]
    in_turn = Samplers({"": each_in_turn(steps, samplers, warm=True)}, lap=places)
    mixed = shuffled(in_turn, lambda: order.append("shuffle"), shuffles)
    timing = sample_until_precise(mixed, Timer(each_step=True), Gaps, ScriptedTime().clock)[""]
    assert order == [act for place in range(places) for act in ("shuffle", "warm", place)] * laps
    assert timing.samples[0] == (1 + shuffles) / 2
    assert (timing.median, timing.launches_per_sample) == ((1 + places) / 2, 5 * shuffles)


@pytest.mark.parametrize("count", [8, 20, 101])
def test_the_interval_holds_the_true_median_19_times_in_20(count):
    draws = np.random.default_rng(count).lognormal(size=(2000, count))
    assert np.mean([low <= 1 <= high for low, high in map(stats.median_interval, draws)]) >= 0.95


def test_host_calls_visit_every_core_and_the_thread_is_set_free_again():
    allowed, visited, time = os.sched_getaffinity(0), [], ScriptedTime()

    def sample():
        visited.append(frozenset(os.sched_getaffinity(0)))
        time.advance(2e-4)
        return Sample(2e-4)

    sample_until_precise(Samplers({"": sample}), Timer(host=True, every_core=True), Gaps, time.clock)
    assert len({pinned for pinned in visited if len(pinned) == 1}) >= min(len(allowed), 16)
    assert os.sched_getaffinity(0) == allowed


class SharedHost(ScriptedTime):
    """Sixteen cores. Work takes twice as long on those that `is_shared` names at the time."""

    def __init__(self, monkeypatch, is_shared):
        super().__init__()
        self.pinned, self.is_shared, self.sampled = set(range(16)), is_shared, []
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: self.pinned)
        monkeypatch.setattr(os, "sched_setaffinity", self.move)
        monkeypatch.setattr(cores, "_spin", lambda: self.work(5e-6))

    def move(self, _, allowed):
        self.pinned = allowed
        self.advance(5e-5)

    def work(self, seconds):
        self.advance(taken := seconds * (1 + self.is_shared(min(self.pinned), self.seconds)))
        return taken

    def time(self):
        def sample():
            self.sampled.append(min(self.pinned))
            return Sample(self.work(2e-4))

        return sample_until_precise(Samplers({"": sample}), Timer(host=True, every_core=True), Gaps, self.clock)[""]


@pytest.mark.parametrize(
    "is_shared",
    [lambda core, now: core != 11, lambda core, now: core != int(now / 0.02) * 5 % 16],
    ids=["one-free-core", "it-moves"],
)
def test_host_calls_are_timed_on_the_cores_that_other_work_leaves_free(monkeypatch, is_shared):
    timing = SharedHost(monkeypatch, is_shared).time()
    assert timing.p90 == 2e-4
    assert len(timing.samples) >= 500


def test_a_host_whose_cores_all_become_shared_is_still_timed_on_each_of_them(monkeypatch):
    host = SharedHost(monkeypatch, lambda core, now: now > 1e-4)
    assert host.time().median == 4e-4
    assert len(set(host.sampled)) == 16
    assert host.seconds < 3.5 * Timer().deadline


def test_a_case_that_meets_no_free_core_by_its_deadline_waits_for_one(monkeypatch):
    busy_until = 0.0
    host = SharedHost(monkeypatch, lambda core, now: now < busy_until)
    assert host.time().median == 2e-4
    busy_until = host.seconds + 1.5 * Timer().deadline
    assert host.time().p10 == 2e-4


def test_host_calls_are_sampled_however_short_the_deadline():
    timer = Timer(host=True, every_core=True, deadline=0)
    timing = sample_until_precise(Samplers({"": lambda: Sample(2e-4)}), timer, Gaps, Clock())[""]
    assert len(timing.samples) >= 3


class SharedCard(ScriptedTime):
    """A neighbour takes the first `burst` seconds of every `period`, while it works."""

    def __init__(self, burst, period, works=lambda now: True):
        super().__init__()
        self.burst, self.period, self.works = burst, period, works

    def watch(self, seconds):
        start, lost, gaps, was_away = self.seconds, 0.0, 0, False
        while self.seconds - start - lost < seconds:
            is_away = self.seconds % self.period < self.burst and self.works(self.seconds)
            lost, gaps, was_away = lost + 5e-5 * is_away, gaps + (is_away and not was_away), is_away
            self.advance(5e-5)
        return Gaps(self.seconds - start, lost, gaps)

    def time(self, seconds, pings=lambda gaps: gaps.lost):
        def sample():
            gaps = self.watch(seconds)
            return Sample(gaps.watched, lost=pings(gaps))

        return sample_until_precise(Samplers({"": sample}), Timer(), self.watch, self.clock)[""]


WITNESSES = pytest.mark.parametrize("pings", [lambda gaps: gaps.lost, lambda gaps: None], ids=["pings", "no-pings"])


@WITNESSES
@pytest.mark.parametrize("seconds", [0.0003, 0.002, 0.05])
def test_a_busy_neighbour_leaves_no_figure(seconds, pings):
    with pytest.raises(CardShared, match="another process was using the card"):
        SharedCard(burst=0.002, period=0.004).time(seconds, pings)


def test_a_display_costs_only_the_samples_that_it_hit():
    timing = SharedCard(burst=0.0003, period=1 / 60).time(0.004)
    assert timing.discarded > 0
    assert timing.samples == pytest.approx([0.004] * len(timing.samples), rel=0.02)


def test_without_pings_a_display_leaves_the_median_true():
    assert SharedCard(0.0003, 1 / 60).time(0.002, lambda gaps: None).median == pytest.approx(0.002, rel=0.03)


@WITNESSES
def test_a_sample_too_long_to_escape_the_display_leaves_no_figure(pings):
    with pytest.raises(CardShared):
        SharedCard(burst=0.0003, period=1 / 60).time(0.05, pings)


@WITNESSES
def test_a_neighbour_that_leaves_is_waited_out(pings):
    assert SharedCard(0.002, 0.004, works=lambda now: now < 0.06).time(0.002, pings).median == pytest.approx(
        0.002, rel=0.03
    )


@pytest.mark.exhaustive
@WITNESSES
@pytest.mark.parametrize(("busy", "idle"), [(0.03, 0.02), (0.01, 0.007), (0.1, 0.03), (0.02, 0.06)])
def test_a_neighbour_that_works_in_bursts_gives_the_true_time_or_none(busy, idle, pings):
    for start in np.linspace(0, busy + idle, 12):
        card = SharedCard(0.002, 0.004, works=lambda now: now % (busy + idle) < busy)
        card.advance(start)
        with suppress(CardShared):
            assert card.time(0.0025, pings).median == pytest.approx(0.0025, rel=0.03)
