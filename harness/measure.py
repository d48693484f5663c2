"""One case, from first launch to figures: verify, time, verify again, and judge."""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol

from msgspec.structs import replace

from gpuprobe.harness import stats
from gpuprobe.harness.answers import expect_yes
from gpuprobe.harness.build.audit import AuditedKernel
from gpuprobe.harness.build.compile import Cubin
from gpuprobe.harness.build.source import Unit
from gpuprobe.harness.counting import Counting
from gpuprobe.harness.energy import Metered, meter
from gpuprobe.harness.errors import Untimeable
from gpuprobe.harness.records import Case, Figure, Params, RunInfo, Telemetry, Timing
from gpuprobe.harness.sampling import HOST_CLOCK, Clock, Sample, Sampler, Samplers, sample_until_precise
from gpuprobe.harness.sharing import Gaps
from gpuprobe.harness.spec import Energy, Gpu, Step, Timed, Timer, Trial

METHOD_REVISION = 1  # goes up only when the harness makes a figure mean something else
CEILING_TOLERANCE = 0.01
# The power cap is how a busy card normally runs. These mean that the card is in trouble.
DISQUALIFYING_THROTTLES = ("hw-slowdown", "hw-thermal", "hw-power-brake", "sw-thermal")
TIMER_NOTE = "timer"
_OURS = ""


class Backend(Gpu, Metered, Protocol):
    """The card, as the harness sees it."""

    bundle: dict[str, Any]

    @staticmethod
    def load_driver() -> None:
        """The slow part of starting up that needs no context."""

    @staticmethod
    def current_device() -> int:
        """The one that the user's code has chosen."""

    def compile(self, unit: Unit) -> Cubin:
        """Compiles and loads a unit, and returns the very bytes that were loaded."""

    def jit(self, unit: Unit) -> Cubin:
        """The same, with the driver's compiler turning PTX into machine code."""

    def load(self, unit: Unit, cubin: Cubin) -> Cubin: ...

    def case(self, name: str, kernels: Sequence[AuditedKernel]) -> AbstractContextManager[None]:
        """Seeds `rng` from the name, and lets only these audited kernels be launched."""

    def on_stream(self) -> AbstractContextManager[None]:
        """Meanwhile CuPy, and PyTorch if it has been imported, put their work on `stream`."""

    def poison_outputs(self) -> None: ...

    def samplers(
        self, contenders: Mapping[str, Sequence[Step]], setup: Step | None, timer: Timer
    ) -> AbstractContextManager[Samplers]:
        """Raises Untimeable for a step whose calls have no one true time."""

    def watch(self, seconds: float) -> Gaps:
        """Occupies the card for this long, to see whether another process interrupts."""

    def count(
        self, steps: Sequence[Step], setup: Step | None, timer: Timer, metrics: Sequence[str]
    ) -> dict[str, float]:
        """Hardware counters for one call of a step, with L2 as that call finds it when it is timed."""

    def telemetry(self) -> Telemetry: ...

    def release(self) -> None:
        """Gives back the memory that it keeps from one case to the next."""


def measure(
    params: Params, trial: Trial, gpu: Backend, counting: Counting | None = None, clock: Clock = HOST_CLOCK
) -> Case:
    """Raises WrongOutput if either verification fails."""
    # Ours runs last, so that no rival's output can stand in for its own.
    contenders = {name: as_steps(step) for name, step in {**trial.rivals, _OURS: trial.step}.items()}
    with gpu.on_stream():
        verify(trial, gpu)
        counted = {}
        if counting and not trial.timer.host:
            counted = counting.figures(trial.counters, partial(gpu.count, contenders[_OURS], trial.setup, trial.timer))
        try:
            with _samplers(contenders, trial, gpu, clock) as samplers:
                # After capture, so that only the work that is timed can make the outputs right again.
                gpu.poison_outputs()
                if trial.timer.energy:
                    timings, energy = meter(samplers, gpu, clock)
                else:
                    timings, energy = sample_until_precise(samplers, trial.timer, gpu.watch, clock), None
                telemetry = gpu.telemetry()
                verified = _check(trial, gpu)
                case = _judged(params, trial, gpu, timings, telemetry, counted, energy, samplers)
        except Untimeable as reason:
            return Case(params, "invalid", str(reason))
    notes = dict(trial.notes) | ({TIMER_NOTE: samplers.why} if samplers.why else {})
    return replace(case, notes=notes, launched=samplers.launched.get(_OURS, ()), verified=verified)


def new_run_info(probe: str, bundle: Mapping[str, Any]) -> RunInfo:
    static, software = bundle["device"]["static"], bundle["software"]
    return RunInfo(
        id=str(uuid.uuid4()),
        probe=probe,
        started=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        device=static["device_name"],
        gpu_uuid=static["gpu_uuid"],
        driver=software["driver"],
        cuda=software["cuda_runtime"],
        method_revision=METHOD_REVISION,
        host=software.get("host", ""),
    )


def _judged(
    params: Params,
    trial: Trial,
    gpu: Backend,
    timings: Mapping[str, Timing],
    telemetry: Telemetry,
    counted: Mapping[str, float],
    energy: Energy | None,
    samplers: Samplers,
) -> Case:
    def timed(timing: Timing, rivals: Mapping[str, Timed]) -> Timed:
        clock_hz = timing.sm_clock_mhz * 1e6 if timing.sm_clock_mhz else None
        low = stats.low_quantile(timing.samples) if trial.timer.every_core else None
        return Timed(timing.median, clock_hz, gpu.card, telemetry, rivals, low, energy)

    ours, rivals = timings[_OURS], {name: timings[name] for name in trial.rivals}
    if not ours.median > 0:
        return Case(params, "invalid", "the timer gave no usable sample", telemetry=telemetry)
    found = timed(ours, {name: timed(timing, {}) for name, timing in rivals.items()})
    figures = _median_reading(trial, found, samplers) | {name: _plain(count) for name, count in counted.items()}
    doubt = reason_to_doubt(figures, telemetry)
    finite = {name: figure for name, figure in figures.items() if math.isfinite(figure.value)}
    return Case(params, "invalid" if doubt else "ok", doubt, finite, timing=ours, rivals=rivals, telemetry=telemetry)


def _median_reading(trial: Trial, timed: Timed, samplers: Samplers) -> dict[str, Figure]:
    """A launch that lost time to another process gives no reading."""
    readings = [trial.figures(timed)]
    for _ in range(trial.timer.more_readings):
        samples = [sampler() for sampler in samplers.by_name.values()]
        if not any(sample.lost for sample in samples):
            readings.append(trial.figures(timed))

    def median(name: str) -> Figure:
        ordered = sorted((_plain(one[name]) for one in readings if name in one), key=lambda figure: figure.value)
        return next((figure for figure in ordered if math.isnan(figure.value)), ordered[len(ordered) // 2])

    return {name: median(name) for name in readings[0]}


def as_steps(step: Step | Sequence[Step]) -> Sequence[Step]:
    return [step] if callable(step) else step


def verify(trial: Trial, gpu: Backend) -> None:
    """These launches are plain ones, so that lazy module loading never waits behind a graph."""
    gpu.poison_outputs()
    gpu.synchronize()  # a step may use a stream of its own
    for contender in (*trial.rivals.values(), trial.step):
        for step in as_steps(contender):
            if trial.setup:
                trial.setup()
            step()
    _check(trial, gpu)


def _check(trial: Trial, gpu: Gpu) -> bool:
    """Whether the output was verified."""
    gpu.synchronize()
    return trial.check is not None and expect_yes(trial.check())


def reason_to_doubt(figures: Mapping[str, Figure], telemetry: Telemetry) -> str:
    """Why the figures cannot be trusted, or nothing."""
    if throttles := [reason for reason in telemetry.throttle if reason in DISQUALIFYING_THROTTLES]:
        return f"the card was throttled ({', '.join(throttles)})"
    for name, figure in figures.items():
        if not math.isfinite(figure.value):
            return f"{name} is {figure.value}"
        if figure.share and figure.share > 1 + CEILING_TOLERANCE:
            return f"{name} is {figure.value:.5g}, above its physical ceiling of {figure.ceiling:.5g}"
    return ""


def _plain(figure: float | Figure) -> Figure:
    """Python floats, whatever NumPy type the probe's arithmetic gave."""
    if not isinstance(figure, Figure):
        return Figure(float(figure))
    return Figure(float(figure.value), None if figure.ceiling is None else float(figure.ceiling))


def _samplers(
    contenders: Mapping[str, Sequence[Step]], trial: Trial, gpu: Backend, clock: Clock
) -> AbstractContextManager[Samplers]:
    if not trial.timer.host:
        return gpu.samplers(contenders, trial.setup, trial.timer)
    by_name = {name: _host_sampler(steps, trial.setup, gpu.synchronize, clock) for name, steps in contenders.items()}
    return nullcontext(Samplers(by_name, "host"))


def _host_sampler(steps: Sequence[Step], setup: Step | None, synchronize: Callable[[], None], clock: Clock) -> Sampler:
    def time_one(step: Step) -> float:
        if setup:
            setup()
        synchronize()
        start = clock.now()
        own_time = step()
        elapsed = clock.now() - start
        return own_time if isinstance(own_time, float) else elapsed

    return lambda: Sample(sum(map(time_one, steps)) / len(steps), launches=len(steps))
