"""One case, from first launch to figures: verify, time, verify again, and judge."""

import math
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from gpuprobe.harness.errors import Untimeable
from gpuprobe.harness.measuring.answers import expect_yes
from gpuprobe.harness.measuring.backend import Backend
from gpuprobe.harness.measuring.counters import Counted, Counting
from gpuprobe.harness.measuring.figures import OURS, figures_of
from gpuprobe.harness.measuring.host_timer import HostTimer
from gpuprobe.harness.measuring.sampling import HOST_CLOCK, Clock, Contenders, Sampled, Samplers
from gpuprobe.harness.measuring.timers import AnyTimer, timer_for
from gpuprobe.harness.records import Case, Figure, Params, RunInfo, Telemetry
from gpuprobe.harness.spec import Gpu, Step, Trial

METHOD_REVISION = 1  # goes up only when the harness makes a figure mean something else
CEILING_TOLERANCE = 0.01
# The power cap is how a busy card normally runs. These mean that the card is in trouble.
DISQUALIFYING_THROTTLES = ("hw-slowdown", "hw-thermal", "hw-power-brake", "sw-thermal")
TIMER_NOTE = "timer"
_UNDER_MPS = "measured under MPS, where other processes may have used the card at the same time, unseen"


def measure(
    params: Params, trial: Trial, gpu: Backend, counting: Counting | None = None, clock: Clock = HOST_CLOCK
) -> Case:
    """Raises WrongOutput if either verification fails."""
    timer = timer_for(trial.timer, gpu, clock)
    with gpu.on_stream():
        verify(trial, gpu)
        counted = counted_figures(trial, gpu, timer, counting)
        try:
            with timer.samplers(contenders_of(trial), trial.setup) as samplers:
                # After capture, so that only the work that is timed can make the outputs right again.
                gpu.poison_outputs()
                return judged(params, trial, gpu, samplers, timer.sample(samplers), counted)
        except Untimeable as reason:
            return Case(params, "invalid", str(reason))


def contenders_of(trial: Trial) -> Contenders:
    """Ours runs last, so that no rival's output can stand in for its own."""
    return {name: as_steps(step) for name, step in {**trial.rivals, OURS: trial.step}.items()}


def counted_figures(trial: Trial, gpu: Backend, timer: AnyTimer, counting: Counting | None) -> Counted | None:
    """An explanation reads its counters itself, after the timing."""
    if not counting or counting.explains or isinstance(timer, HostTimer):
        return None
    return counting.figures(trial.counters, partial(gpu.count, as_steps(trial.step), trial.setup, timer.launching))


def judged(
    params: Params, trial: Trial, gpu: Backend, samplers: Samplers, sampled: Sampled, counted: Counted | None = None
) -> Case:
    """Checks what the timed work left, and works out the figures."""
    telemetry = gpu.telemetry()
    verified = expect_yes(checked(trial, gpu)) and trial.check is not None
    if not sampled.timings[OURS].median > 0:
        raise Untimeable("the timer gave no usable sample")
    figures, noise = figures_of(trial, sampled, samplers, gpu.card, telemetry)
    if counted:
        figures |= {name: Figure(float(count)) for name, count in counted(sampled.timings[OURS]).items()}
    doubt = reason_to_doubt(figures, telemetry)
    return Case(
        params,
        "invalid" if doubt else "ok",
        doubt,
        {name: figure for name, figure in figures.items() if math.isfinite(figure.value)},
        notes=dict(trial.notes) | ({TIMER_NOTE: samplers.why} if samplers.why else {}),
        timing=sampled.timings[OURS],
        rivals={name: sampled.timings[name] for name in trial.rivals},
        telemetry=telemetry,
        launched=samplers.launched.get(OURS, ()),
        verified=verified,
        noise=noise,
        remarks=(_UNDER_MPS,) if gpu.is_under_mps else (),
    )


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
        kernel_module=module if (module := software.get("kernel_module", "")) != software["driver"] else "",
    )


def as_steps(step: Step | Sequence[Step]) -> Sequence[Step]:
    return [step] if callable(step) else step


def verify(trial: Trial, gpu: Backend) -> object:
    """Gives the check's answer. The launches are plain, so that lazy module loading never waits behind a graph."""
    gpu.poison_outputs()
    gpu.synchronize()  # a step may use a stream of its own
    for contender in (*trial.rivals.values(), trial.step):
        for step in as_steps(contender):
            if trial.setup:
                trial.setup()
            step()
    return checked(trial, gpu)


def checked(trial: Trial, gpu: Gpu) -> object:
    """The check's answer, unless that is no."""
    gpu.synchronize()
    expect_yes(answer := trial.check() if trial.check else None)
    return answer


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
