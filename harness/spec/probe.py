"""A probe's declaration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from gpuprobe.harness.device.card import Target
from gpuprobe.harness.errors import UsageError
from gpuprobe.harness.records import Headline, Metric, Plot, Table
from gpuprobe.harness.records.results import Results
from gpuprobe.harness.spec.kernel import Kernel
from gpuprobe.harness.spec.metrics import standard_metrics
from gpuprobe.harness.spec.trial import Gpu, Trial

Axes = TypeVar("Axes")


def no_kernels(case: object, target: Target) -> Sequence[Kernel]:
    return ()


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What `define` and `Probe` both take as keywords."""

    revision: int = 1  # goes up only when a figure comes to mean something else
    times_host: bool = False  # keeps background compilation off the CPU while this probe runs
    unproven: str = ""  # shown with the probe until it has run on real hardware
    # A built-in probe that leaves a setting in its CUDA context shares no process with the next. A file never does.
    changes_context: bool = False
    # With `times_host`: every case is prepared first, and then the cases take turns at being sampled, so that a slow
    # spell of the host strikes no one case alone. They must fit in memory together, and leave each other's state alone.
    interleaved: bool = False
    # For figures that differ from one process to the next. Under `--repeat`, each run is measured in this many,
    # spread between the other probes, and a figure is their geometric mean.
    processes: int = 1

    def __post_init__(self) -> None:
        if self.processes < 1:
            raise UsageError("processes must be 1 or more")
        if self.interleaved and not self.times_host:
            raise UsageError("interleaved is for probes that time the host: set times_host too")


@dataclass(frozen=True, kw_only=True)
class Probe(Settings, Generic[Axes]):
    """The long form of a probe, which `define` builds. It can be assigned to `PROBE` itself, and takes `Settings` too.

    `Axes` is a frozen dataclass. Its `__post_init__` raises ValueError for a combination that
    makes no sense; `kernels` and `trial` raise Unsupported for one that the card cannot run.
    """

    cases: Sequence[Axes]  # the default cases
    kernels: Callable[[Axes, Target], Kernel | Sequence[Kernel]] = no_kernels  # gives a case's kernels
    trial: Callable[[Axes, Gpu], Trial]  # gives a case's trial
    metrics: Sequence[Metric] = standard_metrics()  # what is reported; `micros`, `gb_per_s` and `tflops` unless given
    quick: Sequence[Axes] = ()  # the cases of `--quick`; the first default case if empty
    tables: Sequence[Table] = ()  # if empty, one table lists every case
    plots: Sequence[Plot] = ()  # the plots of a report
    headlines: Sequence[Headline] = ()  # the probe's lines in the card's summary
    # Each gives a sentence, and is left out when a figure that it asks for was not measured.
    findings: Sequence[Callable[[Results], str]] = ()
    pinned: Sequence[Axes] = ()  # those of `cases` that `--set` can select, but never moves to other values
