"""Measures what a step costs in energy, from the card's own counter.

The counter moves in ticks, 100 ms apart on an H100. They are evenly spaced, but NVML can show one some 20 ms late. So
power is the energy of a tick, while the step runs without a pause, over the median time between all the ticks seen on
that card. It is the whole card's power, so any time lost to another process spoils it.
"""

import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpuprobe.harness.device.nvml import Tick
from gpuprobe.harness.errors import Untimeable
from gpuprobe.harness.measuring.backend import Backend, Launching
from gpuprobe.harness.measuring.neighbours import LOOK_SECONDS, CardShared
from gpuprobe.harness.measuring.sampling import (
    ATTEMPTS,
    Clock,
    Contenders,
    Sample,
    Sampled,
    Samplers,
    keep_loaded,
    timing_of,
)
from gpuprobe.harness.records import Timing
from gpuprobe.harness.spec import Energy, Step

SETTLE_SECONDS = 0.07  # of the same load, before the first tick that counts: longer than a tick is ever late
SPAN_SECONDS = 0.18  # at the least, from that tick to the last
DEADLINE_SECONDS = 2.0
STEADY = 0.03  # the two halves of the span must agree this well
LEAST_INTERVALS = 5  # for the period: a late tick spoils two, which the median of five leaves out
_LEAST_OVER_IDLE = 1.05
_HARMLESS_SHARE = 0.01
_LEAST_BUSY = 0.96  # a quiet host keeps the card working 98% of the time or more
_NAP_SECONDS = 0.002


class _Span(NamedTuple):
    tick_joules: float
    turns_per_second: float
    samples: list[Sample]


@dataclass
class Counter:
    """What one card's ticks have shown so far."""

    intervals: list[float] = field(default_factory=list)
    idle_tick_joules: float | None = None  # measured once, since it takes as long as a case

    @property
    def period(self) -> float:
        return float(np.median(self.intervals))

    def note(self, ticks: Sequence[Tick]) -> None:
        self.intervals += [later.seconds - earlier.seconds for earlier, later in itertools.pairwise(ticks)]

    def steady_span(self, ticks: Sequence[Tick]) -> Sequence[Tick] | None:
        """The newest ticks that span long enough, if the power in their two halves agrees."""
        if len(self.intervals) < LEAST_INTERVALS:
            return None
        periods = max(2, math.ceil(SPAN_SECONDS / self.period))
        if len(span := ticks[-periods - 1 :]) <= periods:
            return None
        before, after = tick_joules(span[: periods // 2 + 1]), tick_joules(span[periods // 2 :])
        return span if abs(after - before) <= STEADY * after else None


_counters = weakref.WeakKeyDictionary[Backend, Counter]()


def tick_joules(ticks: Sequence[Tick]) -> float:
    """The median, since a slow call to NVML can show two ticks as one."""
    return float(np.median(np.diff([tick.joules for tick in ticks])))


@dataclass(frozen=True)
class EnergyTimer:
    gpu: Backend
    clock: Clock
    launching: Launching
    hold: float

    def samplers(self, contenders: Contenders, setup: Step | None) -> AbstractContextManager[Samplers]:
        return self.gpu.samplers(contenders, setup, self.launching)

    def sample(self, samplers: Samplers) -> Sampled:
        """Each contender alone."""
        found = {name: self._measured(replace(samplers, by_name={name: one})) for name, one in samplers.by_name.items()}
        timings = {name: timing for name, (timing, _) in found.items()}
        return Sampled(timings, energy={name: energy for name, (_, energy) in found.items()})

    def _measured(self, samplers: Samplers) -> tuple[Timing, Energy]:
        """Both from the same samples."""
        [sampler] = samplers.by_name.values()
        counter = _counters.setdefault(self.gpu, Counter())
        if counter.idle_tick_joules is None:
            counter.idle_tick_joules = _alone(self._nap, self.gpu, self.clock, counter).tick_joules
        keep_loaded(samplers, self.hold, self.clock)
        joules, turns_per_second, samples = _alone(sampler, self.gpu, self.clock, counter)
        watts, idle = joules / counter.period, counter.idle_tick_joules / counter.period
        if watts <= _LEAST_OVER_IDLE * idle:
            raise Untimeable("the step draws too little power to tell it from an idle card")
        energy = Energy(watts, idle, (watts - idle) / (turns_per_second * samples[0].launches))
        return timing_of(samples, samplers.timer), energy

    def _nap(self) -> Sample:
        self.clock.sleep(_NAP_SECONDS)
        return Sample(0.0)


def _alone(turn: Callable[[], Sample], gpu: Backend, clock: Clock, counter: Counter) -> _Span:
    """Raises Untimeable when another process keeps taking the card, or the host keeps leaving it idle."""
    for _ in range(ATTEMPTS):
        span = _steady(turn, gpu, clock, counter)
        lost = [one.lost for one in span.samples if one.lost is not None]
        share = sum(lost) / len(lost) * span.turns_per_second if lost else gpu.watch(2 * LOOK_SECONDS).share
        busy = np.mean([one.seconds * one.launches for one in span.samples]) * span.turns_per_second
        if share <= _HARMLESS_SHARE and (not busy or busy >= _LEAST_BUSY):  # idle's naps have no work
            return span
    if share > _HARMLESS_SHARE:
        raise CardShared(share)
    raise Untimeable("the host was too slow to keep the card busy, so its power would read low")


def _steady(turn: Callable[[], Sample], gpu: Backend, clock: Clock, counter: Counter) -> _Span:
    with gpu.energy_ticks() as arriving:
        times, samples, ticks = [clock.now()], [], list[Tick]()
        while times[-1] < times[0] + DEADLINE_SECONDS:
            samples.append(turn())
            times.append(clock.now())
            if not (new := [tick for tick in arriving[len(ticks) :] if tick.seconds <= times[-1]]):
                continue
            counter.note([*ticks[-1:], *new])
            ticks += new
            if span := counter.steady_span([tick for tick in ticks if tick.seconds >= times[0] + SETTLE_SECONDS]):
                first, last = span[0].seconds, span[-1].seconds
                begun, ended = np.interp([first, last], times, range(len(times)))
                return _Span(tick_joules(span), float(ended - begun) / (last - first), samples[int(begun) :])
        raise Untimeable("the card's power did not hold steady" if ticks else "the card's energy counter stood still")
