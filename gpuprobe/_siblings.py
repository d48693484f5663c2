"""Finds the launches of a CUDA graph that need not wait for those before them, such as a layer's keys and values.

Only a capture shows that nothing lies between two launches. The first of such siblings waits as usual, and only then
lets the second start, so all else has ended by then. Each sibling ends after the one before it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpuprobe.harness.device.driver import cu

_MOST_SIBLINGS = 8


class Footprint(NamedTuple):
    """A launch's addresses."""

    read: tuple[range, ...]
    written: range

    def spoils(self, other: "Footprint") -> bool:
        own = self.written
        return any(own.start < one.stop and one.start < own.stop for one in (*other.read, other.written))


class _Siblings(threading.local):
    place: tuple[int, ...] = ()  # of the capture, just after the last of them
    footprints: tuple[Footprint, ...] = ()


_last = _Siblings()


def _place(stream: int) -> tuple[int, ...]:
    """The capture, and the nodes that its next one will follow."""
    _, capture, _, nodes, *_ = cu.cuStreamGetCaptureInfo(stream)
    return int(capture), *map(int, nodes)


@contextmanager
def capturing(stream: int, own: Footprint) -> Iterator[bool]:
    """Says whether the launch that is made inside it is independent."""
    earlier = _last.footprints if _place(stream) == _last.place else ()
    if len(earlier) == _MOST_SIBLINGS or any(own.spoils(one) or one.spoils(own) for one in earlier):
        earlier = ()
    yield bool(earlier)
    _last.place, _last.footprints = _place(stream), (*earlier, own)
