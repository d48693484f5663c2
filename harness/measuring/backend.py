"""What measuring needs of a card. `harness/gpu/` has the real one."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from gpuprobe.harness.build.audit import AuditedKernel
from gpuprobe.harness.build.builder import Compiler
from gpuprobe.harness.build.compile import Cubin
from gpuprobe.harness.build.source import Unit
from gpuprobe.harness.cupti.pc_sampling import FunctionSamples
from gpuprobe.harness.device.nvml import Tick
from gpuprobe.harness.measuring.neighbours import Gaps
from gpuprobe.harness.measuring.sampling import Contenders, Samplers
from gpuprobe.harness.measuring.traced_calls import Call
from gpuprobe.harness.measuring.witness import Witness
from gpuprobe.harness.records import Telemetry
from gpuprobe.harness.spec import Gpu, Step


class Launching(NamedTuple):
    """How launches make up a sample. The fields are as in `Timer`."""

    batch: float = 0.0
    cold: bool = False
    each_step: bool = False
    shuffles: int = 0
    hold: float = 0.0


class Backend(Gpu, Protocol):
    """The card, as the harness sees it."""

    bundle: dict[str, Any]

    @staticmethod
    def load_driver() -> None:
        """The slow part of starting up that needs no context."""

    @staticmethod
    def survey(index: int) -> dict[str, Any]:
        """A card's bundle, with no context made. Raises NoGpu unless several processes can have the card open."""

    @staticmethod
    def current_device() -> int:
        """The one that the user's code has chosen."""

    @property
    def is_under_mps(self) -> bool:
        """Then other processes can run at the same time as ours, unseen."""

    def keep_order_with_default_stream(self) -> None:
        """For a user's code, in which a kernel that names no stream runs in order with PyTorch's. Call it first."""

    def compile(self, unit: Unit) -> Cubin:
        """Compiles and loads a unit, and returns the very bytes that were loaded."""

    def drivers_compiler(self) -> AbstractContextManager[Compiler]:
        """The same, with the driver turning PTX into machine code. Time nothing meanwhile."""

    def load(self, unit: Unit, cubin: Cubin) -> Cubin: ...

    def case(self, name: str, kernels: Sequence[AuditedKernel]) -> AbstractContextManager[None]:
        """Seeds `rng` from the name, and lets only these audited kernels be launched."""

    def on_stream(self) -> AbstractContextManager[None]:
        """Meanwhile CuPy, and PyTorch if it has been imported, put their work on `stream`."""

    def poison_outputs(self) -> None: ...

    def samplers(
        self, contenders: Contenders, setup: Step | None, launching: Launching
    ) -> AbstractContextManager[Samplers]:
        """Raises Untimeable for a step whose calls have no one true time."""

    def witness(self, contenders: Contenders, setup: Step | None, launching: Launching) -> Witness:
        """For a user's steps, before their first call. It gives the samplers too."""

    def watch(self, seconds: float) -> Gaps:
        """Occupies the card for this long, to see whether another process interrupts."""

    def count(
        self, steps: Sequence[Step], setup: Step | None, launching: Launching, metrics: Sequence[str]
    ) -> dict[str, float]:
        """Hardware counters for one call of a step, with L2 as that call finds it when it is timed."""

    def count_each(
        self, steps: Sequence[Step], setup: Step | None, launching: Launching, metrics: Sequence[str], launches: int
    ) -> list[dict[str, float]]:
        """The same for each of the first kernels that the call launches."""

    def sample(
        self, steps: Sequence[Step], setup: Step | None, launching: Launching, calls: int, period: int
    ) -> tuple[Call, list[FunctionSamples]]:
        """A trace of one call, and samples of the program counter over `calls` more."""

    def telemetry(self) -> Telemetry: ...

    def energy_ticks(self) -> AbstractContextManager[Sequence[Tick]]:
        """A list that grows with each tick of the energy counter. Raises Unsupported where there is no counter."""

    def release(self) -> None:
        """Gives back the memory that it keeps from one case to the next."""
