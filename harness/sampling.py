"""Takes samples until their median is precise, and keeps only those that had the card to themselves."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuprobe.harness import stats
from gpuprobe.harness.cores import Cores
from gpuprobe.harness.records import Launched, TimerKind, Timing
from gpuprobe.harness.sharing import CardShared, Sentry, Watch
from gpuprobe.harness.spec import Step, Timer

MOST_SAMPLES = 200
ATTEMPTS = 3
_PAUSE_SECONDS = 0.05
_MOST_SAMPLES_ON_EVERY_CORE = 600


class Sample(NamedTuple):
    seconds: float  # for one launch
    clock_mhz: float | None = None
    launches: int = 1
    lost: float | None = None  # seconds that the card spent on another process; None if this timer cannot tell


Sampler = Callable[[], Sample]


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


def sample_until_precise(samplers: Samplers, timer: Timer, watch: Watch, clock: Clock) -> dict[str, Timing]:
    """Raises CardShared when another process keeps taking the card."""
    for _ in range(ATTEMPTS - 1):
        try:
            return _attempt(samplers, timer, Sentry(watch, clock.now), clock)
        except CardShared:
            clock.sleep(_PAUSE_SECONDS)
    return _attempt(samplers, timer, Sentry(watch, clock.now), clock)


def _attempt(samplers: Samplers, timer: Timer, sentry: Sentry, clock: Clock) -> dict[str, Timing]:
    def turn() -> dict[str, Sample]:
        """The samplers take turns, so that drift in clock or temperature hits them alike."""
        while True:
            samples, busy = {}, 0.0
            for name, sampler in samplers.by_name.items():
                if timer.rest:
                    clock.sleep(timer.rest)
                start = clock.now()
                samples[name] = sampler()
                busy += clock.now() - start
            if sentry.admits([sample.lost for sample in samples.values()], busy):
                return samples

    def collect(
        enough: Callable[[Sequence[float]], bool],
        fewest: int,
        seconds: float,
        most: int,
        kept: Mapping[str, Sequence[Sample]] = {},
    ) -> dict[str, list[Sample]]:
        taken = {name: list(kept.get(name, ())) for name in samplers.by_name}
        deadline = clock.now() + seconds
        for count in range(1, most + 1):
            for name, sample in turn().items():
                taken[name].append(sample)
            done = all(enough([sample.seconds for sample in samples]) for samples in taken.values())
            if done or (count >= fewest and clock.now() >= deadline):
                break
        return taken

    def by_name(turns: Sequence[Mapping[str, Sample]]) -> dict[str, list[Sample]]:
        return {name: [samples[name] for samples in turns] for name in samplers.by_name}

    held_until = clock.now() + timer.hold
    while clock.now() < held_until:
        for sampler in samplers.by_name.values():
            sampler()
    if timer.every_core:  # which needs no warm-up, since every move to another core starts cold
        with clock.cores.in_turn(timer.deadline) as turns:
            taken = by_name([turn() for _ in itertools.islice(turns, _MOST_SAMPLES_ON_EVERY_CORE)])
    elif samplers.lap:  # whole laps, so that every step counts alike
        taken = by_name([turn() for _ in range(samplers.lap * math.ceil(stats.FEWEST_SAMPLES / samplers.lap))])
    else:
        warm_up = collect(stats.has_settled, 1, timer.deadline / 2, MOST_SAMPLES)
        settled = all(stats.has_settled([sample.seconds for sample in samples]) for samples in warm_up.values())
        kept = {name: samples[-stats.SETTLE_WINDOW :] for name, samples in warm_up.items() if settled}
        taken = collect(stats.is_precise, 3, timer.deadline, MOST_SAMPLES - stats.SETTLE_WINDOW, kept)
    sentry.finish()
    return {
        name: stats.summarise(
            [sample.seconds for sample in samples],
            samples[0].launches,
            [sample.clock_mhz for sample in samples if sample.clock_mhz],
            timer=samplers.timer,
            discarded=sentry.discarded,
        )
        for name, samples in taken.items()
    }
