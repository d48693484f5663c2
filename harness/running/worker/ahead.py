"""Work done for later probes on the host's cores, while the GPU measures the present one."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from gpuprobe.harness.running.plan import Request
from gpuprobe.harness.running.worker.process import Worker, WorkerLost

# A worker takes longer to get ready than a short probe takes to run.
_SPARE_WORKERS = 6
JOBS = "gpuprobe.harness.running.worker.job"


class WorkerSupply:
    """Spare workers do their imports and load the driver, but make no context on the card."""

    def __init__(self, stack: ExitStack, backend: str, expected: int, libraries: Path | None = None) -> None:
        self._backend, self._expected, self._libraries = backend, expected, libraries
        self._spares: deque[Worker] = deque()
        self._current: Worker | None = None
        self.served: list[str] = []  # the probes that the current worker has measured
        stack.callback(self._stop_all)

    def take(self, *, quietly: bool) -> Worker:
        """The current worker, or a fresh one. `quietly` leaves no other busy, for a probe that times the host."""
        if not self._current:
            if not self._spares:  # a quiet probe must wait for a new one, and several start as fast as one
                self._top_up(max(1, min(self._expected, _SPARE_WORKERS)) if quietly else 1)
            self._current = self._spares.popleft()
            self._expected -= 1
        if quietly:
            for spare in self._spares:
                spare.wait_until_ready()
        else:
            self._top_up(min(self._expected, _SPARE_WORKERS))
        return self._current

    def wait_until_idle(self, deadline: float) -> None:
        if self._current:
            self._current.wait_until_idle(deadline)

    def retire(self) -> None:
        if self._current:
            self._current.stop()
        self._current, self.served = None, []

    def _top_up(self, count: int) -> None:
        while len(self._spares) < count:
            self._spares.append(Worker(f"{JOBS}:prepare", self._backend, libraries=self._libraries))

    def _stop_all(self) -> None:
        self.retire()
        for spare in self._spares:
            spare.stop()


class CompileAhead:
    """Fills the cache, once a worker has said what the card is.

    It has a process of its own: as threads of the parent, it would hold up the storing that the worker waits for.
    If it fails, the worker that needs a kernel compiles it, and reports what is wrong.
    """

    def __init__(self, stack: ExitStack, requests: Sequence[Request]) -> None:
        self._wanted = {request.probe.reference: request.params for request in requests}
        self._worker = stack.enter_context(Worker(f"{JOBS}:compiler_name")) if requests else None

    def start(self, bundle: Mapping[str, Any]) -> None:
        if self._worker and not self._worker.is_busy:
            self._worker.start(f"{JOBS}:fill_cache", self._wanted, bundle["device"]["static"])
            with suppress(WorkerLost):
                self._worker.go_on()

    def finish(self, deadline: float) -> None:
        if self._worker:
            with suppress(WorkerLost):
                self._worker.wait_until_ready()
                self._worker.wait_until_idle(deadline)
