"""How to launch one case, what its output must be, and what its figures are."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuprobe.harness.device.card import Card
from gpuprobe.harness.records import Figure, Telemetry
from gpuprobe.harness.spec.counters import Counter
from gpuprobe.harness.spec.kernel import Kernel, MachineCode
from gpuprobe.harness.spec.timer import Timer

Array = Any  # an array in device memory: CuPy's, which has no type stubs
Dim = int | tuple[int, ...]  # a size in one or more dimensions
# What is timed: a function of no arguments that gives the GPU the same work at each call. `Gpu.launch` makes one, and
# your own may call PyTorch, Triton, CuPy or the driver.
Step = Callable[[], object]
Figures = Mapping[str, float | Figure]  # a case's figures, by the name of the metric
Level = Literal["auto", "dram", "l2", "l1"]  # where a step's bytes come from: see `Trial.level`


class Gpu(Hashable, Protocol):
    """The card, as a probe sees it. Inputs that cases share can be cached with it as the key."""

    card: Card  # the card's sizes and peak rates
    rng: np.random.Generator  # random numbers on the host, seeded afresh for each case
    xp: Any  # the `cupy` module, for references too large for the host
    stream: int  # the CUstream that all work goes to
    stopwatches: list[Any]  # each `Stopwatch` of this case, which adds itself

    def upload(self, host: NDArray[Any]) -> Array:
        """A copy of a NumPy array in device memory."""

    def download(self, array: Array) -> NDArray[Any]:
        """A copy of a device array on the host."""

    def zeros(self, shape: Dim, dtype: DTypeLike) -> Array:
        """A device array that is zeroed once, now."""

    def output(self, shape: Dim, dtype: DTypeLike) -> Array:
        """An array filled with 0xFF bytes (NaN as floats) before each verified pass of this case."""

    def random_words(self, count: int) -> Array:
        """Seeded random uint32 values, made on the device."""

    def fill(self, array: Array, byte: int) -> None:
        """Enqueues a memset of every byte of `array`."""

    def launch(
        self,
        kernel: Kernel,
        grid: Dim,
        block: Dim,
        *args: object,
        shared: int = 0,
        cluster: int = 0,
        overlap: bool = False,
    ) -> Step:
        """A step that launches `kernel`.

        Device arrays pass as pointers, NumPy values by value, and numbers are converted to the type of
        the kernel's parameter. One that does not fit it, such as 2.5 for an `int`, is a TypeError.
        Pass a PyTorch tensor as `tensor.data_ptr()`, and keep it alive yourself.
        `shared` is the bytes of dynamic shared memory, `cluster` the blocks in a cluster, and
        `overlap` allows programmatic dependent launch.
        """

    def race(self, contenders: Sequence[Sequence[Step]], turns: int, burst: float) -> list[float]:
        """The median seconds of a step of each contender, over `turns` bursts of `burst` seconds. Its steps alternate.

        This is for choosing among many. Nothing is verified, so time the winner afresh as a `Trial`.
        """

    def function(self, kernel: Kernel) -> int:
        """The kernel's CUfunction, for driver calls through `cu`."""

    def machine_code(self, kernel: Kernel) -> MachineCode:
        """The audited SASS of one of the case's kernels."""

    def synchronize(self) -> None:
        """Waits for all enqueued work."""


@dataclass(frozen=True)
class Energy:
    """What the card's energy counter showed, with `Timer.energy`."""

    watts: float  # the whole card's power while the step ran
    idle_watts: float  # its power with a context open and no work
    joules: float  # what one launch adds to the idle card's energy


@dataclass(frozen=True)
class Timed:
    """What timing found, and the rates that follow from it. A trial's `figures` function gets one."""

    seconds: float  # the median time of one launch
    clock_hz: float | None  # the clock that the SMs really ran at; None for host timing
    card: Card  # the card that it ran on
    telemetry: Telemetry  # the card's power, temperature and throttling just after timing
    # The same for each rival, by its name in `Trial.rivals`.
    rivals: Mapping[str, "Timed"] = field(default_factory=dict)
    # With `Timer.every_core`: the 2% quantile, which is far steadier between processes than the median.
    low_seconds: float | None = None
    energy: Energy | None = None  # with `Timer.energy`
    samples: Sequence[float] = ()  # seconds, in the order taken: a rival's sample at the same place is of the same turn

    @property
    def micros(self) -> float:
        """The median launch in microseconds."""
        return self.seconds * 1e6

    def gb_per_s(self, moved_bytes: float, *, per_sm_clock: float | None = None) -> Figure:
        """The bandwidth of one launch. It has a ceiling if `per_sm_clock` gives one SM's most bytes in a clock."""
        return self._rate(moved_bytes, per_sm_clock, 1e9)

    def dram_gb_per_s(self, moved_bytes: float) -> Figure:
        """The bandwidth of one launch, with DRAM's pin bandwidth as its ceiling."""
        return Figure(moved_bytes / self.seconds / 1e9, self.card.dram_gb_per_s)

    def tflops(self, operations: float, *, per_sm_clock: float | None) -> Figure:
        """The TFLOP/s of one launch. It has a ceiling if `per_sm_clock` gives one SM's most FLOP in a clock."""
        return self._rate(operations, per_sm_clock, 1e12)

    def _rate(self, amount: float, per_sm_clock: float | None, scale: float) -> Figure:
        value = amount / self.seconds / scale
        if per_sm_clock is None or self.clock_hz is None:
            return Figure(value)
        return Figure(value, per_sm_clock * self.card.sm_count * self.clock_hz / scale)


def no_figures(timed: Timed) -> Figures:
    return {}


@dataclass(frozen=True)
class Trial:
    """How to run one case, what its output must be, and what its figures are.

    The standard figures are `micros`; `gb_per_s`, given `moved`; `tflops`, given `flop`; and for each rival
    `vs_<rival>` (its time over ours), `<rival>_micros`, `<rival>_gb_per_s` and `<rival>_tflops`. `Timer.energy` adds
    `watts`, `idle_watts`, `card_joules` (the whole card's, in one launch), and over idle `pj_per_byte` and
    `pj_per_flop`, for each rival too. The case reports those that the probe has as metrics, and all that `figures`
    gives. A trial with `figures` and neither `moved` nor `flop` reports its own figures alone. In a probe of your own,
    `wall_micros` stands beside `micros`, and `wall_vs_<rival>` beside `vs_<rival>`.
    """

    step: Step | Sequence[Step]  # what is timed; several steps take turns, to rotate buffers
    # Called with no argument before and after timing. `equals` and `close` make one. The case fails if it raises
    # or answers False, 0 or NaN. It is verified if it answers None, True, 1 or an array of True, and fails on a spoiled
    # output. Otherwise, or with no check, the case is unverified.
    check: Callable[..., Any] | None = None
    figures: Callable[[Timed], Figures] = no_figures  # gives the probe's own figures, once the step has been timed
    timer: Timer = Timer()  # how the step is timed
    setup: Step | None = None  # runs before every launch, outside the timed span
    # Other ways to do the same work, by name; they are timed in turn with `step`.
    rivals: Mapping[str, Step | Sequence[Step]] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)  # text for the tables, by name, such as an opcode
    _: KW_ONLY
    moved: float | None = None  # bytes read and written by one step
    # Where those bytes come from, which sets the ceiling: pin bandwidth for "dram", the SMs' data path for "l1" (shared
    # memory too), none for "l2". "auto" is "dram" with a cold timer or when `moved` is at least 8 times the size of L2,
    # and else "l2". A smaller cold step's writes may stay in L2, so "auto" drops the ceiling if L2 explains the excess.
    level: Level = "auto"
    flop: float | None = None  # operations in one step; a fused multiply-add is two
    # The ceiling of `tflops`: a pipe such as "fma.f32" or "tensor.bf16" (see `Rates`), or one SM's FLOP in a clock.
    # Without it, `tflops` is held to the card's fastest pipe.
    peak: str | float | None = None
    counters: Mapping[str, Counter] = field(default_factory=dict)  # further figures by metric, under `run --counters`
