"""Spreads a run that times the host over the runs before it.

The host has slow spells of seconds, and a run of two seconds may lie wholly in one.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuprobe.harness.device.nvml import NvmlCard
from gpuprobe.harness.records import Run
from gpuprobe.harness.running.plan import Request
from gpuprobe.harness.running.worker.ahead import WorkerSupply

_LEAST_MEMORY_BYTES = (
    32 << 30
)  # a probe may take nine tenths, and the rest must hold three more contexts and their buffers


def has_room(bundle: Mapping[str, Any]) -> bool:
    """Whether the card can stay open in further workers."""
    static = bundle["device"]["static"]
    return static["total_global_mem"] >= _LEAST_MEMORY_BYTES and not NvmlCard(static["gpu_uuid"]).is_exclusive()


def due(requests: Sequence[Request], now: int) -> Iterator[int]:
    """The places of the interleaved runs that are each their probe's next, after the run at `now`."""
    met = {requests[now].probe.reference}
    for place, request in enumerate(requests[now:], now):
        if request.probe.reference not in met and request.probe.spec.interleaved:
            yield place
        met.add(request.probe.reference)


class Spread:
    """A run's steps, of which about `count` are left, and the workers that take them."""

    def __init__(self, steps: Iterator[Run | None], count: int, workers: WorkerSupply) -> None:
        self._steps, self._count, self._workers = steps, count, workers
        self._finished: list[Run] = []

    def advance(self, share: float, deadline: float) -> None:
        """Takes that share of the steps that are left, and leaves the card idle."""
        count = math.ceil(share * self._count)
        self._count -= count
        self._finished += filter(None, itertools.islice(self._steps, count))
        self._workers.wait_until_idle(deadline)

    def finish(self) -> list[Run]:
        return [*self._finished, *filter(None, self._steps)]
