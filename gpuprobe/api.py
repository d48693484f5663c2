"""The Python API: measure a callable of your own, and read stored results."""

import html
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprobe.harness.errors import GpuprobeError, Untimeable, UsageError, WrongOutput
from gpuprobe.harness.records import KernelTime, Run
from gpuprobe.harness.store.database import Store
from gpuprobe.harness.store.export import COLUMNS, export_rows
from gpuprobe.harness.store.locate import path_to_read
from gpuprobe.harness.store.selector import Selector
from gpuprobe.reports.run.causes import Cause

if TYPE_CHECKING:
    import pandas as pd
    from PIL.Image import Image

__all__ = [
    "Cause",
    "GpuprobeError",
    "KernelTime",
    "Result",
    "Untimeable",
    "WrongOutput",
    "load_results",
    "measure",
    "plot",
]


class Result:
    """What `measure` found. Printing it gives a short table, and says what bounds the kernel."""

    def __init__(self, run: Run, db: str | Path | None) -> None:
        self._run, self._case, self._db = run, run.cases[0], db

    @property
    def seconds(self) -> float:
        """The GPU's time for one call: the median of the samples."""
        return self.figures["micros"] / 1e6

    @property
    def figures(self) -> dict[str, float]:
        """By metric: `micros`, `gb_per_s`, `tflops`, `vs_<rival>` (its time over yours) and the counters.

        `wall_micros` and `wall_vs_<rival>` are by the wall clock, for calls in a plain loop.
        """
        return {name: figure.value for name, figure in self._case.figures.items()}

    @property
    def kernels(self) -> list[KernelTime]:
        """Each kind of kernel or copy in a call, the longest first."""
        return list(self._case.profiles[""].kernels)

    @property
    def rival_kernels(self) -> dict[str, list[KernelTime]]:
        """The same for each rival, by its name."""
        return {name: list(self._case.profiles[name].kernels) for name in self._case.rivals}

    @property
    def verified(self) -> bool:
        """Whether the output passed a check that can fail."""
        return self._case.verified

    @property
    def causes(self) -> list[Cause]:
        """With `explain=True`, what costs time, the largest first. Printing the result says why there is none."""
        from gpuprobe.reports.run.explanation import causes_of

        return causes_of(self._case, self._run, self._store())

    def page(self) -> str:
        """The explanation as one HTML page: the source with time and causes beside each line, and its SASS."""
        from gpuprobe.reports.run.explanation import page

        if not self._case.explanation:
            raise UsageError("this result has no explanation: it needs explain=True, and the privilege for counters")
        return page(self._run, self._store())

    def __repr__(self) -> str:
        from gpuprobe.reports.card.roofs import roofs_of
        from gpuprobe.reports.run.case_summary import case_text

        return case_text(self._case, self._run, roofs_of(self._run, self._store()), self.causes)

    def _repr_html_(self) -> str | None:
        """The page has a frame of its own, so that its styles leave the notebook's alone."""
        if not self._case.explanation:
            return None
        frame = f'<iframe sandbox srcdoc="{html.escape(self.page())}" width="100%" height="600"></iframe>'
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>{frame}'

    def _store(self) -> Store | None:
        path = Path(self._db).expanduser() if self._db else None
        return Store(path) if path and path.exists() else None


def measure(
    function: Callable[[], object],
    *,
    name: str = "",
    params: Mapping[str, object] | None = None,
    check: Callable[..., object] | None = None,
    moved: float | None = None,
    flop: float | None = None,
    peak: str | None = None,
    setup: Callable[[], object] | None = None,
    cold: bool = False,
    sustained: bool = False,
    counters: bool | str | Sequence[str] = False,
    explain: bool = False,
    rivals: Mapping[str, Callable[[], object]] | None = None,
    db: str | Path | None = None,
    label: str = "",
    revision: int = 1,
) -> Result:
    """Times the GPU work of one call of `function`, which may use PyTorch, Triton, CuPy or the driver.

    `function` takes no argument, is called many times, and must do the same work each time. `setup` runs untimed before
    every call, to put back what a call changes.
    `check` runs before and after timing, and raises or answers False when the output is wrong. If it takes an
    argument, it gets what `function` returned, and what each rival returned.
    It is also tried on a spoiled output. Without a check that fails then, the result is unverified.
    `moved` is the bytes that one call reads and writes, and `flop` its operations. `peak` names the pipe that does
    them, such as "fma.f32" or "tensor.bf16". `cold` empties L2 before each call, outside the timed span.
    `sustained` loads the card first, for the figure under its power cap.
    `counters` reads hardware counters in an untimed pass: True for the usual ones, or CUPTI metrics to add to them.
    `explain` reads them too, and samples the program counter, to give `Result.causes`.
    `rivals` are named callables that are timed in turn with `function`.
    With `db`, the result is stored there as a case of the probe `name`, with `params` as its axes and `label` to
    select it by. Raise `revision` when the figures come to mean something else.

    Raises WrongOutput when the check fails, and Untimeable when no true time can be given. Nothing is stored then.
    """
    from gpuprobe.harness.running.inprocess.subject import Subject, measure_and_store, plain_params

    subject = Subject(
        function,
        name=name,
        params=plain_params(params or {}),
        check=check,
        moved=moved,
        flop=flop,
        peak=peak,
        setup=setup,
        cold=cold,
        sustained=sustained,
        counters=counters,
        explain=explain,
        rivals=rivals or {},
        label=label,
        revision=revision,
    )
    return Result(measure_and_store(subject, db), db)


def plot(results: Iterable[Result], *, x: str = "", y: str = "") -> "Image":
    """Draws results across their `params`, with a line for each name and each rival.

    A notebook shows the picture, and its `save` writes a file. `x` is the param that runs across, by default the number
    with the most values. `y` is "tflops", "gb_per_s" or "micros", by default the first that every result has.
    """
    import PIL.Image

    from gpuprobe.reports.run.sweep import sweep_png

    return PIL.Image.open(io.BytesIO(sweep_png([result._run for result in results], x, y))).convert("RGB")


def load_results(db: str | Path | None = None, *, probe: str = "", select: str = "") -> "pd.DataFrame":
    """The rows and columns of `gpuprobe export`, with `params` as dicts and `started` as times.

    `select` is a selector such as "device=H200,label=before". With `probe`, each of its axes
    also gets a column, unless one of that name exists.
    """
    import pandas as pd

    store = Store(path_to_read(Path(db) if db else None))
    frame = pd.DataFrame(export_rows(store, store.runs(Selector.parse(select), probe=probe)), columns=list(COLUMNS))
    frame["started"] = pd.to_datetime(frame["started"], format="ISO8601", utc=True)
    frame["params"] = frame["params"].map(json.loads)
    if not probe:
        return frame
    return frame.join(pd.DataFrame(list(frame["params"])).drop(columns=list(COLUMNS), errors="ignore"))
