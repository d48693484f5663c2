"""What the three timers share: samples, taken in turns, of which only those that had the card to themselves count."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuprobe.harness.measuring import stats
from gpuprobe.harness.measuring.cores import Cores
from gpuprobe.harness.measuring.neighbours import CardShared, Sentry, Watch
from gpuprobe.harness.records import Launched, TimerKind, Timing
from gpuprobe.harness.spec import Energy, Step, Stopwatch
from gpuprobe.harness.spec.stopwatch import Laps

USUAL_SAMPLES, MOST_SAMPLES = 8, 200
_ENOUGH_SECONDS = 0.008  # for fewer than the usual samples: a neighbour shows only over several time slices
ATTEMPTS = 3
_PAUSE_SECONDS = 0.05
_Enough = Callable[[Sequence[float]], bool]


class Sample(NamedTuple):
    seconds: float  # for one launch
    clock_mhz: float | None = None
    launches: int = 1
    lost: float | None = None  # seconds that the card spent on another process; None if this timer cannot tell


Sampler = Callable[[], Sample]
Contenders = Mapping[str, Sequence[Step]]  # the steps of each, by its name


@dataclass(frozen=True)
class Samplers:
    """One for each contender, all on the same timer, so that their ratios are fair."""

    by_name: Mapping[str, Sampler]
    timer: TimerKind = ""
    why: str = ""  # why the timer is not the usual one
    launched: Mapping[str, tuple[Launched, ...]] = field(default_factory=dict)
    lap: int = 0  # with `Timer.each_step`: the samples that it takes to meet every step


def each_in_turn(steps: Sequence[Step], samplers: Sequence[Sampler], *, warm: bool) -> Sampler:
    """Each sample is of the next step. With `warm` that step first runs untimed, so that the caches hold its data."""
    ring = itertools.cycle(zip(steps, samplers, strict=True))

    def sample() -> Sample:
        step, sampler = next(ring)
        if warm:
            step()
        return sampler()

    return sample


def averaged(samplers: Sequence[Sampler]) -> Sampler:
    """Each sample is the mean of one from each of these, which must time equally many launches."""

    def sample() -> Sample:
        samples = [sampler() for sampler in samplers]
        seconds = sum(one.seconds for one in samples)
        lost = None if samples[0].lost is None else sum(one.lost or 0 for one in samples)
        return Sample(seconds / len(samples), samples[-1].clock_mhz, sum(one.launches for one in samples), lost)

    return sample


def shuffled(samplers: Samplers, shuffle: Step, times: int) -> Samplers:
    """As in `Timer.shuffles`."""

    def after_a_shuffle(sampler: Sampler) -> Sample:
        shuffle()
        return sampler()

    by_name = {
        name: averaged([functools.partial(after_a_shuffle, sampler)] * times)
        for name, sampler in samplers.by_name.items()
    }
    return replace(samplers, by_name=by_name, lap=samplers.lap // math.gcd(samplers.lap, times))


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.perf_counter
    sleep: Callable[[float], None] = time.sleep

    @functools.cached_property
    def cores(self) -> Cores:
        """Kept from case to case, since on a busy host one case may never meet a free core."""
        return Cores(self.now)


HOST_CLOCK = Clock()


class Sampled(NamedTuple):
    """What a timer found, by contender."""

    timings: Mapping[str, Timing]
    low_seconds: Mapping[str, float] = {}  # as in `Timed`
    energy: Mapping[str, Energy] = {}
    rounds: Sequence[tuple[Mapping[str, float], Laps]] = ()  # each pass over all steps: its seconds and its stopwatches


class Turn(NamedTuple):
    samples: Mapping[str, Sample]  # one of each contender
    laps: Laps | None = None


class Turns:
    """One attempt to sample. The contenders take turns, so that drift in clock or temperature hits them alike."""

    def __init__(self, samplers: Samplers, watch: Watch, clock: Clock, rest: float) -> None:
        self._samplers, self._clock, self._rest = samplers, clock, rest
        self._sentry = Sentry(watch, clock.now)

    def take(self, stopwatches: Sequence[Stopwatch] = ()) -> Turn:
        """The next turn that lost no time to another process."""
        clock = self._clock
        while True:
            samples, busy = {}, 0.0
            for name, sampler in self._samplers.by_name.items():
                if self._rest:
                    clock.sleep(self._rest)
                start = clock.now()
                samples[name] = sampler()
                busy += clock.now() - start
            if self._sentry.admits([sample.lost for sample in samples.values()], busy):
                return Turn(samples, Laps.on_card(stopwatches) if stopwatches else None)

    def until_precise(self, deadline: float, stopwatches: Sequence[Stopwatch] = (), fewest: int = 3) -> list[Turn]:
        """After a warm-up, whose last turns are kept if it settled. `fewest` more follow, whatever the deadline."""

        def collect(turns: list[Turn], enough: _Enough, fewest: int, seconds: float, most: int) -> bool:
            end = self._clock.now() + seconds
            for count in range(1, most + 1):
                turns.append(self.take(stopwatches))
                if all(enough([turn.samples[name].seconds for turn in turns]) for name in self._samplers.by_name):
                    return True
                if count >= fewest and self._clock.now() >= end:
                    break
            return False

        def is_precise(seconds: Sequence[float]) -> bool:
            has_looked = len(seconds) >= USUAL_SAMPLES or self._clock.now() - start >= _ENOUGH_SECONDS
            return has_looked and stats.is_precise(seconds)

        start, warm_up = self._clock.now(), list[Turn]()
        settled = collect(warm_up, stats.has_settled, 1, deadline / 2, MOST_SAMPLES)
        turns = warm_up[-stats.SETTLE_WINDOW :] if settled else []
        collect(turns, is_precise, fewest, deadline, MOST_SAMPLES - stats.SETTLE_WINDOW)
        return turns

    def timings(self, turns: Sequence[Turn]) -> dict[str, Timing]:
        """Raises CardShared if the attempt was disturbed too much."""
        self._sentry.finish()
        return {
            name: timing_of([turn.samples[name] for turn in turns], self._samplers.timer, self._sentry.discarded)
            for name in self._samplers.by_name
        }


def timing_of(samples: Sequence[Sample], timer: TimerKind, discarded: int = 0) -> Timing:
    seconds, clocks = [one.seconds for one in samples], [one.clock_mhz for one in samples if one.clock_mhz]
    return stats.summarise(seconds, samples[0].launches, clocks, timer=timer, discarded=discarded)


def keep_loaded(samplers: Samplers, seconds: float, clock: Clock) -> None:
    end = clock.now() + seconds
    while clock.now() < end:
        for sampler in samplers.by_name.values():
            sampler()


def undisturbed(attempt: Callable[[], Sampled], clock: Clock) -> Sampled:
    """Raises CardShared when another process keeps taking the card."""
    for _ in range(ATTEMPTS - 1):
        try:
            return attempt()
        except CardShared:
            clock.sleep(_PAUSE_SECONDS)
    return attempt()
