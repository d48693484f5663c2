"""Moves a thread that times the host from core to core, and keeps it off those that other work shares."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_MOST_CORES = 16
_TURNS_A_CORE, _SECONDS_A_CORE = 3, 0.002  # at the least: the first turns find the core's caches cold
_SHARED_PACE = 1.25  # a busy sibling hyperthread makes a core 1.5 to 2 times as slow, and a step of its clock 4%
_LAPS_OF_A_SEARCH = 2
_STAY_OVER_SEARCH = 4  # where free cores are scarce, finding one must not take most of the time


def _spin() -> None:
    """A few microseconds of work that needs the core alone."""
    sum(range(400))


@contextmanager
def core_by_core(now: Callable[[], float]) -> Iterator[Iterator[None]]:
    """Each step of the iterator is a turn. Cores differ in speed, and a process tends to stay on one."""
    allowed = os.sched_getaffinity(0)
    cores = sorted(allowed)[:: max(1, len(allowed) // _MOST_CORES)]
    best = float("inf")

    def seconds_to_spin() -> float:
        start = now()
        _spin()
        return now() - start

    def is_free() -> bool:
        nonlocal best
        pace = min(seconds_to_spin() for _ in range(3))
        best = min(best, pace)
        return pace <= _SHARED_PACE * best

    def moved_to_a_free_one(core: int) -> bool:
        os.sched_setaffinity(0, {core})
        return is_free()

    def turns() -> Iterator[None]:
        for core in cores:  # to learn the pace of a free one
            moved_to_a_free_one(core)
        ring = itertools.cycle(cores)
        while True:
            began = now()
            # If none is free, it settles for the last. The odd step makes that another one each time.
            any(map(moved_to_a_free_one, itertools.islice(ring, _LAPS_OF_A_SEARCH * len(cores) + 1)))
            leave = now() + max(_SECONDS_A_CORE, _STAY_OVER_SEARCH * (now() - began))
            yield from [None] * _TURNS_A_CORE
            while now() < leave and is_free():
                yield

    try:
        yield turns()
    finally:
        os.sched_setaffinity(0, allowed)
