"""Progress of a run, on standard error: a bar in a terminal, a line for each probe in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from gpuprobe.cli.common import note
from gpuprobe.harness.records import Case
from gpuprobe.reports.render.words import counted


class CaseProgress:
    def __init__(self, total: int) -> None:
        console = Console(stderr=True)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task("compiling", total=total)
        self._started = time.perf_counter()

    def __enter__(self) -> "CaseProgress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.live.stop()

    def advance(self, probe: str, case: Case | None = None) -> None:
        self._bar.update(self._task, advance=1, description=probe)

    @contextmanager
    def paused(self, finished: str, cases: int) -> Iterator[None]:
        """Clears the bar while what has finished is printed."""
        self._bar.live.stop()
        task, seconds = self._bar.tasks[0], time.perf_counter() - self._started
        place = f"[{task.completed:.0f}/{task.total:.0f}]"
        note(f"{place} {finished}: {counted(cases, 'case')}, after {seconds:.1f} s in all")
        yield
        self._bar.update(self._task, description="compiling")
        self._bar.start()
