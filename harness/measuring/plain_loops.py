"""Times a contender's calls by the wall clock, in plain loops with no instrument attached."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuprobe.harness.measuring import stats
from gpuprobe.harness.measuring.real_calls import Rig
from gpuprobe.harness.records import Timing
from gpuprobe.harness.spec import Step

_SAMPLES, _SHORTEST_SECONDS, _LONGEST_SECONDS = 5, 0.004, 0.1
_LOOP_OVER_ITS_ENDS, _CALLS_IN_A_LOOP = 20, 4
_LONG_OVER_SHORT, _LONG_OVER_STALL, _LONG_SECONDS = 15, 25, 2.0


class Loop(NamedTuple):
    """Seconds a call."""

    whole: float  # until the card was done
    host: float


class PlainLoops:
    """A short loop has enough calls to mix those that differ, and to outweigh its ends, where host or card is alone."""

    def __init__(self, rig: Rig, steps: Sequence[Step], traced_seconds: float) -> None:
        self._rig, self._calls, self.short = rig, list(steps), list[Loop]()
        start, least = rig.now(), _LONGEST_SECONDS if rig.hold else _SHORTEST_SECONDS
        alone = self.take()
        if rig.preludes:
            rounds = max(1, math.floor(least / (rig.now() - start)))
        else:
            if traced_seconds < least:  # a short call may have met a slow allocation, or rare work
                alone = min(alone, self.take())
            shorter, longer = sorted((alone.host * len(steps), (alone.whole - alone.host) * len(steps)))
            wanted = max(_LOOP_OVER_ITS_ENDS * shorter, _CALLS_IN_A_LOOP * longer)
            rounds = math.ceil(max(least, min(wanted, _LONGEST_SECONDS)) / longer)
        self._calls *= rounds
        self.calls, self.host_alone = len(self._calls), alone.host

    def take(self, *, waits: bool = True) -> Loop:
        """Preludes part the calls, untimed."""
        wait = self._rig.synchronize if waits else lambda: None
        rig, whole, host = self._rig, 0.0, 0.0
        for stretch in [[call] for call in self._calls] if rig.preludes else [self._calls]:
            for prelude in (*rig.preludes, wait):
                prelude()
            start = rig.now()
            for call in stretch:
                call()
            host += rig.now() - start
            wait()
            whole += rig.now() - start
        return Loop(whole / len(self._calls), host / len(self._calls))

    def median(self) -> tuple[Timing, float]:
        """Of the short loops: the wall time, and the host's seconds in it."""
        return self._timing([one.whole for one in self.short]), statistics.median(one.host for one in self.short)

    def mean_of_long(self, gpu_seconds: float) -> tuple[Timing, float]:
        """The same of one long loop, which holds the host's recurring stalls, such as logging, in their true share.

        It never waits for the card, which works on through a stall. So the host may run ahead of the card's pace.
        """
        laps, start = list[Loop](), self._rig.now()
        while len(laps) < _LONG_OVER_SHORT or not self._is_long_enough(laps):
            laps.append(self.take(waits=bool(self._rig.preludes)))
        self._rig.synchronize()
        pace = min(max(min(self.short).whole, gpu_seconds), (self._rig.now() - start) / self.calls / len(laps))
        laps[laps.index(max(laps))] = sorted(laps)[-2]  # it may have happened once
        wholes = [lap.whole for lap in laps]
        # The interval comes from parts of equal time, which mostly end with a stall and so hold whole periods.
        starts, parts = [0.0, *itertools.accumulate(wholes)], dict[int, list[float]]()
        for whole, at in zip(wholes, starts, strict=False):
            parts.setdefault(int(_SAMPLES * at / starts[-1]), []).append(whole)
        wall = self._timing([max(statistics.fmean(part), pace) for part in parts.values()])
        mean = float(f"{max(statistics.fmean(wholes), pace):.6g}")
        return replace(wall, median=mean), statistics.fmean(lap.host for lap in laps)

    def _is_long_enough(self, laps: Sequence[Loop]) -> bool:
        seconds = self.calls * max(sum(lap.whole for lap in laps), min(self.short).whole * len(laps))
        hosts = sorted(loop.host for loop in (*self.short, *laps))
        stall = self.calls * (hosts[-2] - hosts[0])  # the longest that recurred
        return seconds >= min(_LONG_OVER_STALL * stall, _LONG_SECONDS)

    def _timing(self, wholes: Sequence[float]) -> Timing:
        return stats.summarise(wholes, self.calls, (), timer="host")


def take_short(contenders: Sequence[PlainLoops], rig: Rig) -> None:
    """The contenders take turns, unless each must first bring the card to its own state."""
    for together in [[one] for one in contenders] if rig.hold else [list(contenders)]:
        end = rig.now() + rig.hold
        while rig.now() < end:
            together[0].take()
        for loops in together * _SAMPLES:
            loops.short.append(loops.take())
