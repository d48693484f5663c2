"""Work done for later probes on the host's cores, while the GPU measures the present one."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gpuprobe.harness.running.plan import Request, subject_of
from gpuprobe.harness.running.worker.process import Worker

# A worker takes longer to get ready than a short probe takes to run.
_SPARE_WORKERS = 6
JOBS = "gpuprobe.harness.running.worker.job"


def sharing_groups(requests: Sequence[Request], *, with_counters: bool) -> list[int]:
    """A number for each request. Neighbours with one number share a worker, which saves making a CUDA context.

    A repeat never joins its earlier run, since the spread between processes is what repeats are for. Nor do the
    GEMMs join another subject, after which half of the runs of some have been 4% slower.
    """
    groups: list[int] = []
    together: dict[str, str] = {}  # the subject of each probe
    for probe in (request.probe for request in requests):
        alone = with_counters or probe.reference.endswith(".py") or probe.spec.interleaved or probe.spec.changes_context
        joins = bool(together) and not alone and probe.name not in together
        joins &= subject_of(probe) != "gemm" or "gemm" in together.values()
        groups.append(groups[-1] if joins else len(groups))
        together = {} if alone else {probe.name: subject_of(probe)} | (together if joins else {})
    return groups


def repeated(requests: Sequence[Request]) -> list[bool]:
    """Only repeats, which are for comparing, are worth further processes."""
    times = Counter(request.probe.reference for request in requests)
    return [times[request.probe.reference] > 1 for request in requests]


class Spares:
    """Spare workers do their imports and load the driver, but make no context on the card."""

    def __init__(self, stack: ExitStack, backend: str, expected: int, libraries: Path | None = None) -> None:
        self._backend, self._expected, self._libraries = backend, expected, libraries
        self._workers: deque[Worker] = deque()
        stack.callback(self._stop_all)

    def take(self, *, quietly: bool) -> Worker:
        if not self._workers:  # a quiet probe must wait for a new one, and several start as fast as one
            self._top_up(max(1, min(self._expected, _SPARE_WORKERS)) if quietly else 1)
        self._expected -= 1
        return self._workers.popleft()

    def top_up(self) -> None:
        self._top_up(min(self._expected, _SPARE_WORKERS))

    def wait_until_ready(self) -> None:
        for worker in self._workers:
            worker.wait_until_ready()

    @property
    def are_ready(self) -> bool:
        return all(worker.is_idle for worker in self._workers)

    def _top_up(self, count: int) -> None:
        while len(self._workers) < count:
            self._workers.append(Worker(f"{JOBS}:prepare", self._backend, libraries=self._libraries))

    def _stop_all(self) -> None:
        for worker in self._workers:
            worker.stop()


class WorkerSupply:
    """One worker at a time, from spares that other supplies may share."""

    def __init__(self, stack: ExitStack, spares: Spares) -> None:
        self._spares = spares
        self.current: Worker | None = None
        self.served: list[str] = []  # the probes that the current worker has measured
        stack.callback(self.retire)

    def take(self, *, quietly: bool) -> Worker:
        """The current worker, or a fresh one. `quietly` leaves no spare busy, for a probe that times the host."""
        self.current = self.current or self._spares.take(quietly=quietly)
        self._spares.wait_until_ready() if quietly else self._spares.top_up()
        return self.current

    def wait_until_idle(self, deadline: float) -> None:
        if self.current:
            self.current.wait_until_idle(deadline)

    def retire(self) -> None:
        if self.current:
            self.current.stop()
        self.current, self.served = None, []


class CompileAhead:
    """Fills the cache, once a worker has said what the card is.

    It has a process of its own: as threads of the parent, it would hold up the storing that the worker waits for.
    """

    def __init__(self, stack: ExitStack, requests: Sequence[Request]) -> None:
        self._wanted = {request.probe.reference: request.params for request in requests}
        self._worker = stack.enter_context(Worker(f"{JOBS}:compiler_name")) if requests else None

    def start(self, bundle: Mapping[str, Any]) -> None:
        if self._worker and not self._worker.is_busy:
            self._worker.start(f"{JOBS}:fill_cache", self._wanted, bundle["device"]["static"])
            self._worker.go_on()

    @property
    def is_idle(self) -> bool:
        return not self._worker or self._worker.is_idle

    def finish(self, deadline: float) -> None:
        """What went wrong is reported by the worker that needs the kernel."""
        if self._worker:
            self._worker.wait_until_ready()
            self._worker.wait_until_idle(deadline)
