"""Times driver calls from Python, and takes Python's own cost back out.

The calls go straight to the driver's library through ctypes, with their arguments built beforehand. The same
arguments are also passed, in turn, to a C function that does nothing. The difference is the driver's time.

Whatever else the host does only adds time, and cores differ, so medians move by about 6% between processes. The 2%
quantile over every core and the whole run moves far less. The median is kept beside it, since a driver can also
add stalls.
"""

import ctypes
import functools
import math
import operator
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuprobe.harness.spec import CudaError, Definition, Figures, Step, Timed, Timer, Trial, cu

HOST_LEAST_CHANGE = 0.10
_EVERY_CORE = Timer(host=True, every_core=True, deadline=0.04)


@functools.cache
def driver_function(name: str) -> Callable[..., int]:
    return ctypes.CDLL("libcuda.so.1")[name]


def idle_function() -> Callable[..., int]:
    """It returns a flag and reads no argument; the C calling convention lets a caller pass them anyway."""
    return ctypes.CDLL(None)["Py_IsInitialized"]


def wide(value: Any) -> ctypes.c_uint64:
    """A handle, address or size. A bare Python int would be passed as a 32-bit one."""
    return ctypes.c_uint64(int(value))


class Call:
    """A driver function, by its exported name, with its arguments."""

    def __init__(self, name: str, *args: Any) -> None:
        self.name, self.args = name, args

    def status(self) -> int:
        return driver_function(self.name)(*self.args)

    def __call__(self) -> None:
        _raise_on(self.status(), [self])


@dataclass(frozen=True)
class Script:
    """The calls of one sample, which make up `rounds` of the operation. `before` and `after` are not timed."""

    calls: Sequence[Call]
    rounds: int = 1
    before: Step = lambda: None
    after: Step = lambda: None

    def steps(self) -> tuple[Step, Step]:
        """With the driver and with the idle function. Each returns the seconds of one round."""
        idle = idle_function()
        real = [functools.partial(driver_function(call.name), *call.args) for call in self.calls]
        empty = [functools.partial(idle, *call.args) for call in self.calls]

        def run_warm(calls: Sequence[Callable[[], int]]) -> tuple[float, int]:
            _run(empty[:1])  # after other work Python's first call costs up to 0.4 us more, on one side only
            return _run(calls)

        def with_driver() -> float:
            self.before()
            seconds, status = run_warm(real)
            _raise_on(status, self.calls)
            self.after()
            return seconds / self.rounds

        return with_driver, lambda: run_warm(empty)[0] / self.rounds


def declare_host_metrics(probe: Definition[Any], *, decimals: int | None = None) -> None:
    """The metrics that `host_trial` gives."""
    probe.metric("host_us", title="CPU", decimals=decimals, least_change=HOST_LEAST_CHANGE)
    probe.metric("host_median_us", title="CPU, median", decimals=decimals, least_change=0.25)
    probe.metric("python_us", better="", title="Python's cost, taken out", decimals=2, least_change=0.5)
    probe.metric("python_median_us", better="", title="Python's, median", decimals=2, least_change=0.5)


def host_trial(
    script: Script,
    check: Callable[[], object],
    derived: Callable[[float], Mapping[str, float]] = lambda seconds: {},
) -> Trial:
    """Gives the metrics of `declare_host_metrics`, and what `derived` makes of the seconds of `host_us`."""
    with_driver, python_alone = script.steps()

    def figures(timed: Timed) -> Figures:
        python = timed.rivals["python"]
        assert timed.low_seconds is not None
        assert python.low_seconds is not None
        # Turn by turn, since two quantiles can fall on either side of a slow spell.
        turns = sorted(zip(timed.samples, python.samples, strict=True), key=sum)
        quickest = turns[: math.ceil(len(turns) / 10)]
        low = _above_noise(timed.low_seconds * statistics.median(1 - idle / whole for whole, idle in quickest))
        median = _above_noise(statistics.median(whole - idle for whole, idle in turns))
        micros = {"host_us": low * 1e6, "host_median_us": median * 1e6, "python_us": python.low_seconds * 1e6}
        return {**micros, "python_median_us": python.micros, **derived(low)}

    return Trial(with_driver, check=check, figures=figures, timer=_EVERY_CORE, rivals={"python": python_alone})


def _above_noise(seconds: float) -> float:
    """NaN marks the case invalid: the driver's time was lost in the noise of Python's."""
    return seconds if seconds > 0 else float("nan")


def _run(calls: Sequence[Callable[[], int]]) -> tuple[float, int]:
    """The seconds taken and the worst status. No bytecode runs between the calls."""
    start = time.perf_counter()
    status = max(map(operator.call, calls))
    return time.perf_counter() - start, status


def _raise_on(status: int, calls: Sequence[Call]) -> None:
    if status:
        names = " or ".join(dict.fromkeys(call.name for call in calls))
        raise CudaError(f"{names}: {cu.CUresult(status).name}")
