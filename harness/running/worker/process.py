"""Worker processes. Everything that initialises CUDA runs in one, never in the parent."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpuprobe.harness.errors import GpuprobeError

_START_SECONDS = 300
_GRACE_SECONDS = 2


class WorkerLost(GpuprobeError):
    """The worker crashed, or missed its deadline."""


class Worker:
    """Functions are named as `module:function`, so that the parent need not import them."""

    def __init__(self, *preparation: str, libraries: Path | None = None) -> None:
        """`preparation` is a function and its arguments, called as soon as the worker is up.

        The worker looks for shared libraries, such as the driver's, in `libraries` first.
        """
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        if libraries:
            folders = filter(None, (str(libraries), os.environ.get("LD_LIBRARY_PATH")))
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
        self._is_ready = self.is_busy = False
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "gpuprobe.harness.running.worker.child",
                    str(theirs.fileno()),
                    *preparation,
                ],
                stdin=subprocess.PIPE,
                stdout=2,  # what a probe prints is no result
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, function: str, *args: object) -> None:
        self._request: object = (function, args)

    def go_on(self) -> None:
        """Lets the worker make its next message, and no more than that."""
        self.wait_until_ready()
        if not self.is_busy:
            request, self._request, self.is_busy = self._request, None, True
            with suppress(ConnectionError):  # a crash, which `receive` reports
                self._connection.send(request)

    def receive(self, deadline: float) -> Any:
        """An error in the worker is raised here."""
        self.go_on()
        message, self.is_busy = self._next_message(deadline), False
        if isinstance(message, GpuprobeError):
            raise message
        return message

    @contextmanager
    def kept_on(self, core: int) -> Iterator[None]:
        self._run_on({core})
        yield
        self._run_on(os.sched_getaffinity(0))

    def _run_on(self, cores: set[int]) -> None:
        with suppress(ProcessLookupError):  # a crash, which `receive` reports
            os.sched_setaffinity(self._process.pid, cores)

    def wait_until_idle(self, deadline: float) -> None:
        """Its message is left for `receive`."""
        if self.is_busy:
            self._connection.poll(deadline)

    def wait_until_ready(self) -> None:
        if not self._is_ready:
            self._next_message(_START_SECONDS)
            self._is_ready = True

    def _next_message(self, deadline: float) -> Any:
        if not self._connection.poll(deadline):
            raise WorkerLost(f"no answer within the deadline of {deadline:g} s")
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            code = self._process.wait()
            cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            raise WorkerLost(f"the worker crashed ({cause})") from None

    def stop(self) -> None:
        """Returns once the process has gone, and so has left the GPU."""
        self._connection.close()
        try:
            self._process.communicate(timeout=_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def ask_worker(function: str, *args: object, deadline: float = 60) -> Any:
    with Worker() as worker:
        worker.start(function, *args)
        return worker.receive(deadline)
