"""Holds the time of a user's step against its own calls: the first, some alone, and some in a plain loop.

A graph stands in for those calls only if it takes as long as they do. Otherwise the trace times the calls themselves.
"""

import itertools
import statistics
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import NamedTuple

from gpuprobe.harness.errors import Untimeable
from gpuprobe.harness.measuring.plain_loops import PlainLoops, take_short
from gpuprobe.harness.measuring.real_calls import RealCalls, Seen, Trace, blaming
from gpuprobe.harness.measuring.sampling import Sample, averaged
from gpuprobe.harness.measuring.traced_calls import TO_THE_GPU, TO_THE_HOST, USE_SETUP, Call, kernel_times
from gpuprobe.harness.records import Profile, Timing
from gpuprobe.harness.spec import Step

# Puts back, for a while, what a contender's arrays held before any call, and says whether that altered any.
# Told False, it goes through the same motions and puts nothing back.
AsGiven = Callable[[str, bool], AbstractContextManager[bool]]


class Leeway(NamedTuple):
    """By how much one true time of some work can exceed another."""

    share: float
    each_operation: float  # seconds
    each_call: float = 0.0

    def exceeded(self, longer: float, shorter: float, operations: int) -> bool:
        return longer > (1 + self.share) * shorter + operations * self.each_operation + self.each_call

    def unlike(self, pairs: Iterable[tuple[float, float]], operations: int) -> int:
        """How many of these pairs differ by more."""
        return sum(self.exceeded(max(pair), min(pair), operations) for pair in pairs)


_GRAPH_OVER_CALLS = Leeway(0.04, 1e-6)  # a graph counts the gaps between its nodes
_CALLS_OVER_GRAPH = Leeway(0.04, 0.4e-6)  # the trace slows each block a little
_DRIFT = Leeway(0.15, 1e-6)
_FIRST_CALL = Leeway(0.2, 1e-6, 10e-6)  # it also fetches its code, and finds no address translated
_FIRST_GRAPH_LAUNCH = Leeway(0.2, 1e-6, 200e-6)  # that also uploads the graph
_OTHER_DATA = Leeway(0.2, 0.5e-6, 1e-6)  # between calls that differ in nothing else
_PREPARING = Leeway(1, 0, 50e-6)
_JITTER = Leeway(0.06, 0.1e-6, 1e-6)  # between traced calls of the same work
_MEAN = Leeway(0.03, 0.1e-6, 0.3e-6)  # between the time and the mean of calls that differ
_LOOP_OVER_CALL = Leeway(0.04, 3e-6, 30e-6)
_WALL_OVER_GPU = Leeway(0.5, 3e-6, 30e-6)  # a stream's gaps are longer than a graph's, and the host must wake

_MOST_CAPTURED_OPERATIONS = 32  # more make a model, which the trace times as well, and whose state a capture can spoil
_PREPARED = "a first call ran more kernels, as in tuning or filling a cache, and the time is that of later calls"
_EARLY_SAMPLES, _LAST_CALLS = 3, 2
_PACED_BY_THE_HOST = {TO_THE_GPU, TO_THE_HOST}
_LOOK_FOR_DISPLAY_SECONDS = 0.04
_LOOKS_AT_THE_MEAN = _LOOKS_AT_THE_GIVEN = 2  # one slow call can spoil only one


class Witness:
    def __init__(self, calls: RealCalls) -> None:
        self._calls, self._rig = calls, calls.rig
        self.samplers = calls.samplers
        self.remarks: list[str] = []
        self._early: dict[str, list[Sample]] = {}
        self._firsts: dict[int, tuple[Call, float | None]] = {}  # by a step's id, with the clock that it ran at

    def first_calls(self, as_given: AsGiven, check: Callable[[], object]) -> None:
        """Calls each contender's steps on their inputs as given, runs `check`, and watches some more calls."""
        calls, contenders, firsts = self._calls, self._calls.contenders, self._firsts
        with self._rig.tracing() as trace:
            for name, steps in contenders.items():
                with as_given(name, True):
                    firsts |= {id(step): self._clocked(step, trace) for step in steps}
        check()
        calls.warm_up(contenders)  # untraced, since the graphs that a step makes meanwhile are the user's to keep
        with self._rig.tracing() as trace:
            calls.look(contenders, trace)
            if self._rig.preludes:  # events around a single call would add 3 us
                calls.rule_out_graphs("", "each call is timed alone, after its setup or the flush of L2")
            for name, steps in contenders.items():
                for step in steps:
                    with blaming(name):
                        self._require_like_first(step, *firsts[id(step)], trace, as_given(name, True))
                        self._require_like_on_given(step, trace, partial(as_given, name))
                    calls.rule_out_graphs(name, self._obstacle(calls.seen[id(step)]))
            traced = calls.traced(trace)
            turns = [[take() for take in traced.by_name.values()] for _ in range(traced.lap or _EARLY_SAMPLES)]
        for name, samples in zip(traced.by_name, zip(*turns, strict=True), strict=True):
            ordered = sorted(samples, key=lambda one: one.seconds)
            # Where each sample is of another step, the time is the median step's.
            self._early[name] = ordered[(traced.lap - 1) // 2 :][:2] if traced.lap else ordered

    def rejects_graph(self, timings: Mapping[str, Timing]) -> bool:
        """If so, the next samplers are the trace's."""
        for name, timing in timings.items():
            if timing.timer:
                break
            (least, real, most), operations = self._early_seconds(name, timing), self._operations(name)
            if _GRAPH_OVER_CALLS.exceeded(timing.median, most, operations) or (
                _CALLS_OVER_GRAPH.exceeded(least, timing.median, operations)
                # The wall clock tells whether it was the trace that slowed them.
                and _CALLS_OVER_GRAPH.exceeded(self._plain_loops(name).take().whole, timing.median, operations)
            ):
                why = f"its calls take {_us(real)}, but replays of them in a graph {_us(timing.median)}"
                self._calls.rule_out_graphs(name, why)
                return True
        return False

    def profiles(self, timings: Mapping[str, Timing]) -> dict[str, Profile]:
        """By the wall clock, with no instrument attached. Raises Untimeable where the calls belie their timing."""
        by_name = {name: self._plain_loops(name) for name in self._calls.contenders}
        take_short(list(by_name.values()), self._rig)
        profiles = {}
        for name, loops in by_name.items():
            timing, seen = timings[name], self._seen(name)
            is_uneven = self._may_hold_rare_work(name, loops, timing.median) or self._calls_differ(name, timing)
            with blaming(name):
                self._require_steady(name, timing, loops.short[-1].whole)
                if is_uneven:
                    self._require_the_mean(name, timing, 2 * len(loops.short) * loops.calls)
                waited = min(whole - host for whole, host in loops.short)
                if not self._rig.each_step and _WALL_OVER_GPU.exceeded(waited, timing.median, self._operations(name)):
                    raise Untimeable(
                        f"the host waited {_us(waited)} a call for the GPU, but the timer saw {_us(timing.median)}"
                    )
            wall, host = loops.mean_of_long(timing.median * (not seen.overlaps)) if is_uneven else loops.median()
            profiles[name] = Profile(wall, float(f"{host:.6g}"), kernel_times(seen.alone, timing.median))
        return profiles

    def _plain_loops(self, name: str) -> PlainLoops:
        return PlainLoops(self._rig, self._calls.contenders[name], self._seen(name).seconds)

    def _seen(self, name: str) -> Seen:
        return self._calls.seen[id(self._calls.contenders[name][0])]

    def _operations(self, name: str) -> int:
        return len(self._seen(name).alone[0].work)

    def _obstacle(self, seen: Seen) -> str:
        if any(one.in_graph for one in seen.alone[0].work):
            return "it launches a CUDA graph"
        if seen.alone[0].only(_PACED_BY_THE_HOST).work:  # a full link holds up the pings, as another process would
            return "it copies to or from the host"
        if seen.overlaps:
            return "its calls overlap each other, so each is timed alone"
        operations = len(seen.alone[0].work)
        return f"a call runs over {_MOST_CAPTURED_OPERATIONS} kernels" * (operations > _MOST_CAPTURED_OPERATIONS)

    def _early_seconds(self, name: str, timing: Timing) -> tuple[float, float, float]:
        """The least, the median and the most that they might take at the timing's clock, which they follow in part."""
        samples = self._early[name]
        either = [at for one in samples for at in _at_either_clock(one, timing)]
        return min(either), statistics.median(one.seconds for one in samples), max(either)

    def _require_steady(self, name: str, timing: Timing, wall: float) -> None:
        """The samples span too few calls to show a slow drift, so the last calls are also held against the earliest."""
        step, seen = self._calls.contenders[name][0], self._seen(name)
        least, _, most = self._early_seconds(name, timing)
        leeway = _DRIFT._replace(each_call=seen.alone[0].only(_PACED_BY_THE_HOST).seconds)
        # A graph's own time has been held closer than this.
        pairs = [(timing.median, most), (least, timing.median)] if self._calls.why_traced else []
        earliest, last = max(call.seconds for call in seen.alone), timing.median
        if leeway.exceeded(wall, earliest, self._operations(name)):  # or else the card's time cannot have grown
            with self._rig.tracing() as trace:
                last_calls = [self._clocked(step, trace) for _ in range(_LAST_CALLS)]
            last = min(call.seconds * min(1, _at(self._firsts[id(step)][1], 1, mhz)) for call, mhz in last_calls)
            pairs.append((last, earliest))
        if any(leeway.exceeded(*pair, self._operations(name)) for pair in pairs):
            raise Untimeable(f"its calls took {_us(seen.seconds)} at first and {_us(last)} later: {USE_SETUP}")

    def _may_hold_rare_work(self, name: str, loops: PlainLoops, timed: float) -> bool:
        """It may have fallen into some of the plain loops, into all of them, or into the timed calls."""
        wholes = [loop.whole for loop in loops.short]
        usual, seen, operations = statistics.median(wholes), self._seen(name), self._operations(name)
        recurring = max(usual, statistics.fmean(sorted(wholes)[:-1]))
        return (
            _DRIFT.exceeded(statistics.fmean(wholes), min(wholes), 1)
            or _LOOP_OVER_CALL.exceeded(recurring, max(timed, loops.host_alone), operations)
            or (not seen.overlaps and _GRAPH_OVER_CALLS.exceeded(timed, usual, operations))
        )

    def _calls_differ(self, name: str, timing: Timing) -> bool:
        """More than once, and not counting the first in a trace, which is often slower."""
        traced = ([one.seconds for one in some] for some in (self._seen(name).alone[1:], self._early[name]))
        pairs = [(one, statistics.median_low(some)) for some in (*traced, timing.samples) for one in some]
        return _JITTER.unlike(pairs, self._operations(name)) > 1

    def _require_the_mean(self, name: str, timing: Timing, calls: int) -> None:
        """A median, or the few calls in a graph, can be far from the mean. What the step does recurs in `calls`."""
        lap = len(self._calls.contenders[name]) if self._rig.each_step else 1  # its steps may differ
        operations, others_share = self._operations(name), 0.0
        copies = [call.only(_PACED_BY_THE_HOST) for call in self._seen(name).alone]
        # Where every call copies the same bytes, what varies is the link's pace and not the step's work.
        paced = copies[0].seconds * (1 if all(one.shape == copies[0].shape for one in copies) else _DRIFT.share)
        over = _MEAN if timing.timer else _GRAPH_OVER_CALLS
        for _ in range(_LOOKS_AT_THE_MEAN):
            with self._rig.tracing() as trace:
                take = averaged([self._calls.traced_sampler(name, trace)] * lap)
                samples = [take()]
                samples += [take() for _ in range((calls - 1) // samples[0].launches)]
            seconds = [one.seconds for one in samples]
            either = [_at_either_clock(one, timing) for one in samples]
            least, most = statistics.fmean(map(min, either)), statistics.fmean(map(max, either))
            # A falling clock moves the calls slowly, or once.
            if _JITTER.unlike(itertools.pairwise(seconds), operations) <= 1 or not (
                _MEAN.exceeded(least * (1 - others_share), timing.median + paced, operations)
                or over.exceeded(timing.median, most + paced, operations)
            ):
                return
            others_share = self._rig.watch(_LOOK_FOR_DISPLAY_SECONDS).share  # a display's turns are in a mean
        raise Untimeable(
            f"it does more work on some calls: they take from {_us(min(seconds))} to {_us(max(seconds))}, and "
            f"{_us(statistics.fmean(seconds))} on average. Measure each kind of call apart, or a whole cycle as one"
        )

    def _clocked(self, step: Step, trace: Trace, *before: Step) -> tuple[Call, float | None]:
        call = self._calls.alone(step, trace, *before, self._rig.bracket.before)
        self._rig.bracket.after()
        return call, self._rig.bracket.mhz()

    def _require_like_first(
        self, step: Step, first: Call, first_mhz: float | None, trace: Trace, as_given: AbstractContextManager[bool]
    ) -> None:
        """The first call finds the caches cold, so a later one that seems too quick is tried again with L2 flushed."""
        alone = self._calls.seen[id(step)].alone
        kinds = {one.kind for one in first.work} - _PACED_BY_THE_HOST
        # If it also prepared something, as an autotuner does, then what came last is the call itself.
        prepared = kinds - {one.kind for one in alone[0].work}
        if prepared and _PREPARING.exceeded(first.only(kinds).seconds, alone[0].seconds, 0):
            with as_given as were_altered:
                if were_altered and self._clocked(step, trace)[0].only(prepared).work:
                    raise _unlike(first, alone[0])
            self.remarks = [_PREPARED]
        first = first.only(kinds).last_like(alone[0]) if prepared else first.only(kinds)
        exceeded = _leeway_if_first(first).exceeded

        def shared(later: Call) -> Call:
            return later.last_like(first) if prepared else later.only(kinds)

        def differs(later: Call, mhz: float | None) -> int:
            """Positive if the first call was the slower. How far kernels overlap depends on the host's pace."""
            later, clocks = shared(later), (1, _at(mhz, 1, first_mhz))
            slower = exceeded(first.seconds * min(clocks), later.summed_seconds, len(later.work))
            # The first call's trace may lack the launch of a graph, and so its loop's other turns.
            traced = later.seconds - later.hidden_seconds
            return slower - exceeded(traced, first.summed_seconds * max(clocks), len(later.work))

        if not all(differs(call, first_mhz) for call in alone):
            return
        later, mhz = self._clocked(step, trace)
        if (sign := differs(later, mhz)) > 0:
            with suppress(MemoryError):
                sign = max(0, differs(*self._clocked(step, trace, self._rig.flush)))
        # Any other process, even a display, may have taken its turn during that one call.
        if sign and not self._rig.watch(_LOOK_FOR_DISPLAY_SECONDS).number:
            raise _unlike(first, shared(later))

    def _require_like_on_given(
        self, step: Step, trace: Trace, as_given: Callable[[bool], AbstractContextManager[bool]]
    ) -> None:
        """What a first call is allowed can hide all of a short step, so that is tried on the given inputs again."""
        alone = self._calls.seen[id(step)].alone
        allowed = _leeway_if_first(alone[0])
        if alone[0].seconds * allowed.share > allowed.each_call or alone[0].only(_PACED_BY_THE_HOST).work:
            return
        for _ in range(_LOOKS_AT_THE_GIVEN):
            with as_given(True) as were_altered:
                if not were_altered:
                    return
                given = self._clocked(step, trace)[0]
            with as_given(False):
                later = [self._clocked(step, trace)[0], *alone]
            if _OTHER_DATA.unlike([(given.seconds, one.seconds) for one in later], len(given.work)) < len(later):
                return
        raise _unlike(given, later[0])


def _leeway_if_first(call: Call) -> Leeway:
    return _FIRST_GRAPH_LAUNCH if call.graph_launches else _FIRST_CALL


def _unlike(first: Call, later: Call) -> Untimeable:
    return Untimeable(
        f"its first call took {_us(first.seconds)} and later ones {_us(later.seconds)}: "
        f"{USE_SETUP}. If the first call only prepares something, make that call yourself beforehand"
    )


def _at(mhz: float | None, seconds: float, own_mhz: float | None) -> float:
    """What the same cycles take at another clock."""
    return seconds * own_mhz / mhz if mhz and own_mhz else seconds


def _at_either_clock(sample: Sample, timing: Timing) -> tuple[float, float]:
    return sample.seconds, _at(timing.sm_clock_mhz, sample.seconds, sample.clock_mhz)


def _us(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} us"
