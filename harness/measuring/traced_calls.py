"""What each call of a step gave the card, and whether one time can stand for them all."""

import bisect
import functools
import math
import operator
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuprobe.harness.build.names import demangled
from gpuprobe.harness.errors import Untimeable
from gpuprobe.harness.records import KernelTime, Launched

TO_THE_GPU, TO_THE_HOST = "copy to the GPU", "copy to the host"
USE_SETUP = "if a call changes what the next one starts from, put that back in `setup`"
_NO_SHAPE = (0, 0, 0)
_HIDDEN = "untraced in a CUDA graph, such as a loop's other turns"
_LEAST_HIDDEN_NANOSECONDS = 20_000  # a graph takes less to start, and to go from one node to the next
# Calls of the same kernels differ by less, once caches are warm.
_UNEVEN_RATIO, _UNEVEN_SECONDS = 2.0, 5e-6


class Work(NamedTuple):
    """A kernel, a copy or a fill, as it ran. Times are nanoseconds."""

    start: int
    end: int
    device: int
    stream: int
    kind: str
    grid: tuple[int, int, int] = _NO_SHAPE
    block: tuple[int, int, int] = _NO_SHAPE
    registers: int = 0
    size: int = 0  # the bytes of a copy or a fill
    in_graph: bool = False

    @property
    def shape(self) -> tuple[object, ...]:
        return self.kind, self.grid, self.block, self.size


@dataclass(frozen=True)
class Call:
    work: tuple[Work, ...]  # in order of starting
    waited: bool = False  # the host waited for the card
    other_stream: bool = False
    other_device: bool = False
    graph_launches: tuple[tuple[int, int], ...] = ()  # when the host began and ended each, in order

    @property
    def kernels(self) -> list[Work]:
        return [one for one in self.work if one.grid != _NO_SHAPE]

    @property
    def seconds(self) -> float:
        """How long the card was busy: overlapping work counts once, and waiting for the host not at all."""
        busy = reached = 0
        for one in self.work:
            busy += max(0, one.end - max(one.start, reached))
            reached = max(reached, one.end)
        return busy / 1e9 + self.hidden_seconds

    @property
    def hidden_seconds(self) -> float:
        """The trace shows one turn of a graph's loop. But a graph that has been launched never waits for the host."""
        hidden, reached = 0, -math.inf
        for one in self.work:
            if one.in_graph and (launches := bisect.bisect(self.graph_launches, (one.start,))):
                gap = one.start - round(max(reached, self.graph_launches[launches - 1][1]))
                hidden += gap * (gap > _LEAST_HIDDEN_NANOSECONDS)
            reached = max(reached, one.end)
        return hidden / 1e9

    @property
    def summed_seconds(self) -> float:
        """As if nothing overlapped."""
        return sum(one.end - one.start for one in self.work) / 1e9 + self.hidden_seconds

    @property
    def shape(self) -> Counter[tuple[object, ...]]:
        return Counter(one.shape for one in self.work)

    @property
    def obstacle(self) -> str:
        """Why a graph cannot hold this call, or nothing."""
        if self.waited:
            return "it waits for the GPU"
        return "it uses a stream of its own" if self.other_stream else ""

    def only(self, kinds: Collection[str]) -> "Call":
        return replace(self, work=tuple(one for one in self.work if one.kind in kinds))

    def last_like(self, other: "Call") -> "Call":
        """Of each shape, as many as `other` has."""
        wanted, kept = other.shape, []
        for one in reversed(self.work):
            wanted[one.shape] -= 1
            kept += [one] * (wanted[one.shape] >= 0)
        return Call(tuple(reversed(kept)))

    def launched(self) -> tuple[Launched, ...]:
        counts = Counter(one._replace(start=0, end=0, stream=0, in_graph=False) for one in self.kernels)
        return tuple(
            Launched(demangled(one.kind), count, one.grid, one.block, one.registers) for one, count in counts.items()
        )


def kernel_times(calls: Sequence[Call], seconds: float) -> tuple[KernelTime, ...]:
    """Each kind's share of a typical call, the longest first, of a call that takes `seconds`."""
    kinds, by_kind = [Counter(one.kind for one in call.work) for call in calls], [Counter[str]() for _ in calls]
    counts = functools.reduce(operator.or_, kinds)
    # A median would leave out a kind that under half of the calls run.
    typical = statistics.median if all(own.keys() == counts.keys() for own in kinds) else statistics.fmean
    for call, own in zip(calls, by_kind, strict=True):
        own[_HIDDEN] = round(call.hidden_seconds * 1e9)
        for one in call.work:
            own[one.kind] += one.end - one.start
    scale = seconds / typical(call.seconds for call in calls) / 1e9
    times = [
        KernelTime(demangled(kind), count, float(f"{scale * typical(own[kind] for own in by_kind):.4g}"))
        for kind, count in {**counts, _HIDDEN: 1}.items()
    ]
    return tuple(sorted((one for one in times if one.seconds), key=lambda one: -one.seconds))


def require_same_work(calls: Sequence[Call]) -> None:
    if any(call.other_device for call in calls):
        raise Untimeable("it ran work on another GPU than the one being timed: make that GPU the current device")
    require_same_counts([len(call.work) for call in calls])


def require_repeats(typical: Sequence[Call], batch: Call) -> None:
    """`batch` holds a call like each of these, traced as one."""
    counts = [len(call.work) for call in typical]
    if abs(len(batch.work) - sum(counts)) > sum(map(_leeway, counts)):
        raise Untimeable(
            f"it does some of its work on only some calls: {len(counts)} calls gave the GPU {len(batch.work)} "
            f"operations, and not {sum(counts)}"
        )
    if batch.other_stream and not any(call.other_stream for call in typical):
        raise Untimeable("it uses a stream of its own on only some calls")


def require_same_counts(counts: Sequence[int]) -> None:
    """`counts` has the kernels, copies and fills of each call."""
    if not any(counts):
        raise Untimeable(f"it gave the GPU no work in {len(counts)} calls")
    if idle := counts.count(0):
        raise Untimeable(f"it does its work on only some calls: {idle} of {len(counts)} gave the GPU none")
    if max(counts) - min(counts) > _leeway(min(counts)):
        raise Untimeable(
            f"its calls do not all do the same work, but {min(counts)} to {max(counts)} GPU operations: {USE_SETUP}"
        )


def _leeway(operations: int) -> int:
    """A model picks a few kernels otherwise as its cache grows."""
    return operations // 10


def unevenness(calls: Sequence[Call], mean_in_batch: float = 0.0) -> str:
    """The same kernel can skip its work on some calls, which only its time shows."""
    least, most = min(call.seconds for call in calls), max(mean_in_batch, *(call.seconds for call in calls))
    if most < _UNEVEN_RATIO * least + _UNEVEN_SECONDS:
        return ""
    return f"its calls do not all do the same work: they take from {least * 1e6:.1f} to {most * 1e6:.1f} us"
