"""What is stored about a run. Reports read these records and nothing else."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

from gpuprobe.harness.errors import UsageError
from gpuprobe.harness.records.drivers import driver_text

Scalar = bool | int | float | str  # the value of an axis
Params = dict[str, Scalar]  # a case's value for each axis
# Narrows cases by axis, to one value or any of several: `{"n": 8192, "layout": ("naive", "padded")}`.
Where = dict[str, Scalar | tuple[Scalar, ...]]
Better = Literal["higher", "lower", ""]  # which way a figure improves; "" is neither
# How a case ended. "invalid" is measured, but not to be trusted. "failed" is bad machine code, wrong output, a crash
# or a hang. "unsupported" needs what the card or the installation lacks.
Status = Literal["ok", "invalid", "failed", "unsupported"]
WRONG_OUTPUT = "wrong output"  # how such a failed case's reason starts
Build = Literal["nvrtc", "driver-jit", "replayed", "imported", "callable"]
# "" is CUDA events in a graph, "activity" is CUPTI's activity records, and "host" is the CPU's clock.
TimerKind = Literal["", "activity", "host"]
# What an instruction does, as far as a cause cares.
Operation = Literal[
    "",
    "global load",
    "global store",
    "global atomic",
    "shared load",
    "shared store",
    "shared atomic",
    "local",
    "fp64",
    "special",
    "barrier",
    "shuffle",
]
PRECISION = 0.005  # a figure is noisy if its median's 95% interval reaches further from it than this
NO_CEILING_NOTE = "no_ceiling"  # a case's note on what has a physical limit, but none that is known for the card
UNKNOWN_THROTTLE = "unknown"  # a `Telemetry`'s one reason when NVML would not say
DEEP_PROBE = "health-deep"  # the name under which `health --deep` stores its run
DEEP_PATHS = ("tensor", "fp32", "fp64", "half", "integer", "shared")  # the parts of an SM that it tests


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """Fields are stored by name, so a record may gain fields with defaults but never lose one."""


class Metric(Record, frozen=True):
    """A quantity that a probe reports. `PROBE.metric` makes one."""

    name: str  # its key in a trial's figures, and in exports
    unit: str  # such as "GB/s"; "" for a pure number
    better: Better = ""  # which way it improves, so that `compare` can tell a regression from a gain
    title: str = ""  # its column's heading, where the unit alone is not enough
    decimals: int | None = None  # the decimals shown; None shows four significant digits
    least_change: float = 0.01  # the smallest relative change that `compare` calls a change


class Table(Record, frozen=True):
    """A table of a run's figures. `PROBE.table` makes one. Axes that vary and are not named join the rows."""

    title: str  # its heading
    rows: tuple[str, ...]  # the axes whose values make the rows
    show: tuple[str, ...]  # the metrics or notes shown under each column
    columns: tuple[str, ...] = ()  # the axes whose values make the columns
    where: Where = {}  # only the cases that match are shown
    lead: tuple[str, ...] = ()  # the metrics or notes that a whole row shares, shown once before the columns


class Plot(Record, frozen=True):
    """A plot of a run's figures. `PROBE.plot` makes one."""

    title: str  # its heading
    x: str  # the probe's axis that runs across
    y: str  # the metric that is plotted
    series: tuple[str, ...] = ()  # the axes that get a line or a bar colour for each combination of their values
    where: Where = {}  # only the cases that match are drawn
    kind: Literal["line", "bar", "chip"] = "line"  # lines, bars, or the SMs in the note `map`, as `chip-map` gives it
    log_x: bool = False  # whether the horizontal scale is logarithmic
    log_y: bool = False  # whether the vertical scale is logarithmic
    baseline: str = ""  # a second metric in the same unit, drawn for comparison


class Headline(Record, frozen=True):
    """A line of the card's summary. `PROBE.headline` makes one."""

    title: str  # what the line is called
    metric: str  # the metric whose best value is shown
    where: Where = {}  # only the cases that match count


class Description(Record, frozen=True):
    """All that is needed to render a run without its probe."""

    question: str
    method: str = ""
    axes: tuple[str, ...] = ()
    metrics: tuple[Metric, ...] = ()
    tables: tuple[Table, ...] = ()
    plots: tuple[Plot, ...] = ()
    headlines: tuple[Headline, ...] = ()
    unproven: str = ""  # shown wherever the probe appears, until a run has a valid case
    terms: dict[str, str] = {}  # what each axis, or `axis=value`, means to a reader who has not seen the probe
    defaults: Params = {}  # each axis's declared default, which runs from before that axis are taken to have

    def widened(
        self, axes: Iterable[str], metrics: Iterable[Metric], defaults: Mapping[str, Scalar] = {}
    ) -> "Description":
        """With those of the axes, metrics and defaults that it lacks."""
        known = {metric.name for metric in self.metrics}
        return msgspec.structs.replace(
            self,
            axes=tuple(dict.fromkeys((*self.axes, *axes))),
            metrics=(*self.metrics, *(metric for metric in metrics if metric.name not in known)),
            defaults={**defaults, **self.defaults},
        )


class Figure(Record, frozen=True):
    """A metric's value in one case, with its limit. A trial's `figures` may give a plain number where it knows none."""

    value: float  # in the metric's unit
    ceiling: float | None = None  # the physical limit in that unit; a value over 1% above it makes the case invalid

    @property
    def share(self) -> float | None:
        """The value over the ceiling, or None without one."""
        return self.value / self.ceiling if self.ceiling else None


class Timing(Record, frozen=True):
    """The samples of one step. Times are seconds for one launch."""

    median: float  # of the samples; the time that figures come from
    p10: float  # the 10th percentile
    p90: float  # the 90th percentile
    low: float  # the lower end of the median's 95% interval
    high: float  # the upper end of that interval
    noisy: bool  # whether the interval reaches further than 0.5% from the median
    samples: tuple[float, ...]  # every sample that was kept
    launches_per_sample: int = 1  # how many launches each sample is the mean of
    sm_clock_mhz: float | None = None  # the SM clock, counted on the SMs while the samples ran
    timer: TimerKind = ""  # where the times came from
    discarded: int = 0  # how many samples were dropped for losing time to another process


class Telemetry(Record, frozen=True):
    """NVML's view just after timing. None means that NVML would not say."""

    clock_mhz: int | None = None  # the SM clock
    power_w: float | None = None  # the power drawn
    temperature_c: int | None = None  # the GPU's temperature
    throttle: tuple[str, ...] = ()  # what held the clock down, such as "hw-thermal", or "unknown"


class KernelRecord(Record, frozen=True):
    """One kernel as it was timed. `source` and `cubin` are keys of stored blobs, or empty if not kept."""

    file: str
    entry: str
    arch: str
    options: tuple[str, ...]
    compiler: str
    source: str
    cubin: str
    sass_hash: str
    registers: int
    opcodes: dict[str, int]


class Launched(Record, frozen=True):
    """A kernel that one call of a step was seen to run, whoever built it."""

    name: str
    count: int
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    registers: int


class KernelTime(Record, frozen=True):
    """One kind of kernel or copy in a call of a step."""

    name: str  # the kernel's C++ name, or what was copied or filled
    count: int  # how many of them a call runs
    seconds: float  # what they take together in a call


class Profile(Record, frozen=True):
    """A user's step as it really runs."""

    wall: Timing  # a call in a plain loop, by the wall clock. If the loops are uneven, its `median` is their mean
    host_seconds: float  # the part of that for which the host is inside the call
    kernels: tuple[KernelTime, ...] = ()  # where the GPU's time goes, the longest first


class SampledInstruction(Record, frozen=True):
    text: str
    file: str = ""
    line: int = 0
    operation: Operation = ""
    stalls: dict[str, float] = {}  # by CUPTI's reason: the share of the call's time for which it holds warps up
    orderly: bool = False  # an access whose lanes are seen to lie side by side, or in different banks


class SampledKernel(Record, frozen=True):
    name: str
    share: float  # of the call's time
    blocks: int
    sm_count: int
    seconds: float  # of one launch
    instructions: tuple[SampledInstruction, ...]
    branch: tuple[str, int] | None = None  # the file and line at which a warp's lanes most likely part
    figures: dict[str, Figure] = {}  # from counters that cover it alone


class Explanation(Record, frozen=True):
    """Where samples of the program counter found a call's time."""

    kernels: tuple[SampledKernel, ...] = ()  # those that take a tenth of the time or more, the longest first
    sources: dict[str, str] = {}  # by file
    gaps: tuple[tuple[str, str], ...] = ()  # each such kernel that could not be examined, and why


class Case(Record, frozen=True):
    """The stored result of one case, as `Results.cases` gives it. It is not the probe's own class of axes."""

    params: Params  # the value of each axis
    status: Status = "ok"  # how it ended
    reason: str = ""  # why the status is not "ok"
    figures: dict[str, Figure] = {}  # by metric
    notes: dict[str, str] = {}  # the text of `Trial.notes`
    timing: Timing | None = None  # the step's samples
    rivals: dict[str, Timing] = {}  # each rival's samples
    telemetry: Telemetry | None = None  # the card's state just after timing
    kernels: tuple[KernelRecord, ...] = ()  # each declared kernel's options, registers and opcode counts
    wall_seconds: float = 0.0  # how long the case took to prepare, check and time
    launched: tuple[Launched, ...] = ()  # the kernels that one call ran; empty where the step is one audited kernel
    verified: bool = True  # False when no check that can fail looked at the output
    # For figures that were read many times, as from a `Stopwatch`: how far the 95% interval of their median reaches
    # from it, as a share of it. Any other figure has the noise of its timings.
    noise: dict[str, float] = {}
    profiles: dict[str, Profile] = {}  # for a user's steps: by the rival's name, and under "" the step's own
    remarks: tuple[str, ...] = ()  # what else a reader must know before trusting the figures
    explanation: Explanation | None = None  # only if it was asked for

    def matches(self, where: Mapping[str, Any]) -> bool:
        """Whether the case has these axis values. They are compared as text, so they may come from a command line."""
        return all(
            axis in self.params
            and axis_text(self.params[axis]).lower()
            in [axis_text(one).lower() for one in (wanted if isinstance(wanted, tuple | list) else [wanted])]
            for axis, wanted in where.items()
        )


class RunInfo(Record, frozen=True):
    """One probe in one process on one card."""

    id: str
    probe: str
    started: str  # ISO 8601, UTC
    device: str
    gpu_uuid: str
    driver: str  # the release of the libcuda that ran
    cuda: str
    label: str = ""
    build: Build = "nvrtc"
    default_cases: bool = False
    definition: str = ""  # hash of the probe's code and kernels; empty for imported runs
    command: str = ""
    finished: bool = False
    retraction: str | None = None  # the reason, if the run was withdrawn
    has_valid_case: bool = True
    revision: int = 1  # the probe's: runs of one revision are compared
    method_revision: int = 1  # the harness's
    host: str = ""
    kernel_module: str = ""  # its release, where that is not the driver's

    @property
    def drivers(self) -> str:
        """The driver, with the kernel module where the two differ."""
        return driver_text(self.driver, self.kernel_module)

    @property
    def full(self) -> bool:
        return self.finished and self.default_cases and self.build == "nvrtc"


class Run(Record, frozen=True):
    info: RunInfo
    description: Description
    bundle: dict[str, Any] = {}
    cases: tuple[Case, ...] = ()
    findings: tuple[str, ...] = ()
    finding_ids: tuple[str, ...] = ()  # one for each finding; none in runs of format 1

    @property
    def static(self) -> dict[str, Any]:
        """What the card is. Like `dynamic`, it is empty for a run with no bundle."""
        return self.bundle.get("device", {}).get("static") or {}

    @property
    def dynamic(self) -> dict[str, Any]:
        """The card's state, as NVML gave it."""
        return self.bundle.get("device", {}).get("dynamic") or {}


def checked(value: object, kind: Any, what: str) -> None:
    """Records are built unchecked but read back strictly, and what is stored cannot be taken back."""
    try:
        msgspec.json.decode(msgspec.json.encode(value), type=kind)
    except (TypeError, msgspec.ValidationError) as error:
        raise UsageError(f"{what} cannot be stored: {error}") from None


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def axis_text(value: Scalar) -> str:
    """An axis value as `--set` takes it."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def rival_in_metrics(rival: str) -> str:
    """A rival's name as its metrics spell it, as in `vs_full_waves` and `full_waves_micros`."""
    return rival.replace("-", "_")


def params_text(params: Mapping[str, Scalar]) -> str:
    return " ".join(f"{axis}={axis_text(value)}" for axis, value in params.items())
