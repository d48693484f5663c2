"""What a worker does with a probe: build every case, then measure them one by one."""

import os
import pkgutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from gpuprobe.harness.build.builder import Builder, BuiltCase
from gpuprobe.harness.build.compile import INSTALL_ADVICE, Cubin, compiler_name
from gpuprobe.harness.build.given import GivenCubins
from gpuprobe.harness.build.loaded_probe import LoadedProbe
from gpuprobe.harness.build.source import Unit
from gpuprobe.harness.device.bundle import framework_versions, refreshed
from gpuprobe.harness.device.card import card_from_static
from gpuprobe.harness.device.nvml import NvmlCard
from gpuprobe.harness.errors import BuildError, GpuprobeError, NoGpu, Unsupported, UsageError, WrongOutput, one_line
from gpuprobe.harness.measuring.backend import Backend, Launching
from gpuprobe.harness.measuring.case import measure
from gpuprobe.harness.measuring.counters import Counting
from gpuprobe.harness.measuring.explanation import explained
from gpuprobe.harness.measuring.interleaving import TURNS, InterleavedCase, SharedWatch
from gpuprobe.harness.measuring.neighbours import LOOK_SECONDS
from gpuprobe.harness.measuring.users_case import measure_users
from gpuprobe.harness.records import Build, Case, Metric, Params, checked, params_text
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec import Trial
from gpuprobe.harness.spec.axes import params_of

REAL_GPU = "gpuprobe.harness.gpu.cupy_gpu:CupyGpu"
Wanted = Mapping[str, Sequence[Params]]  # cases, by their probe's reference


@dataclass(frozen=True)
class Setup:
    """Where and how probes run."""

    device: int = 0
    build: Build = "nvrtc"
    given: GivenCubins = field(default_factory=dict)  # for build="replayed"
    backend: str = REAL_GPU
    counters: Sequence[str] | None = None  # CUPTI metrics to add to the probe's own; None reads no counter at all
    turns: int = TURNS  # how many of them each interleaved case takes
    explain: bool = False  # which needs `counters` too


@dataclass(frozen=True)
class Outcome:
    case: Case
    blobs: dict[str, bytes] = field(default_factory=dict)
    spoils_worker: bool = False  # after a fault, every later CUDA call in the process fails
    metrics: Sequence[Metric] = ()  # of the case's figures that its probe does not declare
    warning: str = ""


@dataclass(frozen=True)
class Coming:
    """What the worker will do next, so that its parent can choose the core, and knows which case a crash is of."""

    params: Params
    turn: int  # 0 for preparing the case, which is not timed


def prepare(backend: str) -> None:
    """What a spare worker can do without disturbing the card."""
    compiler_name()
    pkgutil.resolve_name(backend).load_driver()


def work(reference: str, cases: Sequence[Params], setup: Setup) -> Iterator[dict[str, Any] | Coming | Outcome | None]:
    """Yields None once the card is open, then the device bundle, None once all is built, the cases' outcomes, and None
    once tidied up. Interleaved cases take turns first, and announce each.
    """
    is_reused = _worker_backend.cache_info().currsize
    (gpu, is_listed), probe = _worker_backend(setup.backend, setup.device), load_probe(reference)
    if is_reused:
        gpu.bundle = refreshed(gpu.bundle, is_listed=is_listed)
    counting = None
    if setup.counters is not None:
        counting = Counting(setup.counters, gpu.card.arch, probe.spec.metrics, explains=setup.explain)
    yield None
    yield _bundle(gpu)
    with _builder(gpu, setup) as builder:
        built = builder.build(probe, [probe.axes(**params) for params in cases])
    yield None
    one_by_one = (run_case(probe, one, gpu, counting) for one in built)
    for message in _interleaved(probe, built, gpu, setup.turns) if probe.spec.interleaved else one_by_one:
        yield message
        if isinstance(message, Outcome) and message.spoils_worker:
            return
    gpu.synchronize()  # a fault that no case noticed must not reach the next probe
    clear_caches("gpuprobe.probes.")  # they hold the buffers that cases share, and the next probe needs that memory
    gpu.release()
    yield None


def survey(setup: Setup) -> dict[str, Any]:
    with _needing_cuda():
        bundle: dict[str, Any] = pkgutil.resolve_name(setup.backend).survey(setup.device)
    return bundle


def fill_cache(wanted: Wanted, static: Mapping[str, Any]) -> None:
    """In the order given, and with no GPU. It gives way to the worker that measures."""
    os.nice(10)
    with Builder(card_from_static(static)) as builder:
        wait([task for probe, cases in _loaded(wanted) for task in builder.start(probe, cases)])


def build_ahead(wanted: Wanted, setup: Setup) -> list[list[GpuprobeError | None]]:
    """Fills the caches for many probes at once, on all cores, and gives what stands in each case's way."""
    (gpu, _), probes = _worker_backend(setup.backend, setup.device), list(_loaded(wanted))
    with _builder(gpu, setup) as builder:
        builder.start_all(probes)
        return [[one.obstacle for one in builder.build(probe, cases)] for probe, cases in probes]


def _loaded(wanted: Wanted) -> Iterator[tuple[LoadedProbe, list[Any]]]:
    for reference, cases in wanted.items():
        probe = load_probe(reference)
        yield probe, [probe.axes(**params) for params in cases]


@cache
def _worker_backend(backend: str, device: int) -> tuple[Backend, bool]:
    """The card, and whether NVML lists this process on it. In a container it may not."""
    gpu = open_backend(Setup(device, backend=backend))
    device = gpu.bundle["device"]
    before = device.get("dynamic", {}).get("compute_processes") or 0
    return gpu, (NvmlCard(device["static"]["gpu_uuid"]).compute_processes() or 0) > before


def clear_caches(*prefixes: str) -> None:
    """Of every cached function in the loaded modules whose names start so."""
    for name, module in list(sys.modules.items()):
        if name.startswith(prefixes):
            for member in vars(module).values():
                if hasattr(type(member), "cache_clear"):
                    member.cache_clear()


def open_backend(setup: Setup) -> Backend:
    with _needing_cuda():
        gpu: Backend = pkgutil.resolve_name(setup.backend)(setup.device)
    return gpu


def current_device() -> int:
    with _needing_cuda():
        return int(pkgutil.resolve_name(REAL_GPU).current_device())


def try_card(setup: Setup) -> tuple[dict[str, Any], str]:
    """The device bundle, once a kernel has been seen to compile and run, and why there are no counters, if so."""
    gpu = open_backend(setup)
    counting = Counting([], gpu.card.arch, [])
    with gpu.on_stream():
        counting.figures({}, partial(gpu.count, [lambda: gpu.random_words(1)], None, Launching()))
    return _bundle(gpu), counting.refusal


def _bundle(gpu: Backend) -> dict[str, Any]:
    """With the frameworks that the probe imported, and the share of the card that other processes take just now."""
    device = gpu.bundle["device"]
    dynamic = device.get("dynamic", {}) | {"others_share": round(gpu.watch(2 * LOOK_SECONDS).share, 3)}
    dynamic |= NvmlCard(device["static"]["gpu_uuid"]).link_in_use()  # the watch has just loaded the card
    software = gpu.bundle["software"] | framework_versions()
    return gpu.bundle | {"device": device | {"dynamic": dynamic}, "software": software}


@contextmanager
def _needing_cuda() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise NoGpu(f"{error.name or 'a CUDA package'} is not installed: {INSTALL_ADVICE}") from None


def run_case(probe: LoadedProbe, built: BuiltCase, gpu: Backend, counting: Counting | None = None) -> Outcome:
    def measured() -> Case:
        with _entered(probe, built, gpu):
            trial = probe.trial(built.case, gpu)
            case = (measure_users if probe.is_users else measure)(params_of(built.case), trial, gpu, counting)
            return explained(case, trial, gpu, counting, built.kernels)

    return _outcome(probe, built, measured, counting)


def _interleaved(
    probe: LoadedProbe, built: Sequence[BuiltCase], gpu: Backend, turns: int
) -> Iterator[Coming | Outcome]:
    def trial_of(one: BuiltCase, own_gpu: Backend) -> Trial:
        with _entered(probe, one, own_gpu):
            return probe.trial(one.case, own_gpu)

    watch = SharedWatch(gpu)
    cases = [(one, InterleavedCase(params_of(one.case), partial(trial_of, one), gpu, watch)) for one in built]
    for turn in range(turns + 1):
        for one, case in list(cases):
            yield Coming(case.params, turn)
            if turn and one is cases[0][0]:
                watch.look()
            case.take_turn(turn)
            if case.error:  # at once, since a fault would fail every other case too
                cases.remove((one, case))
                yield _outcome(probe, one, case.result)
    for one, case in cases:
        yield _outcome(probe, one, case.result, earlier_seconds=case.seconds)


def _entered(probe: LoadedProbe, built: BuiltCase, gpu: Backend) -> AbstractContextManager[None]:
    if built.obstacle:
        raise built.obstacle
    return gpu.case(f"{probe.name} {params_text(params_of(built.case))}", built.kernels)


def _outcome(
    probe: LoadedProbe,
    built: BuiltCase,
    measured: Callable[[], Case],
    counting: Counting | None = None,
    earlier_seconds: float = 0.0,
) -> Outcome:
    params, started, spoiled = params_of(built.case), time.perf_counter() - earlier_seconds, False
    added = counting.metrics if counting else []
    try:
        case = measured()
        checked(case, Case, "the result")
        if undeclared := case.figures.keys() - {metric.name for metric in (*probe.description.metrics, *added)}:
            case = Case(params, "failed", f"the probe's metrics lack {', '.join(sorted(undeclared))}")
    except Unsupported as error:
        case = Case(params, "unsupported", one_line(error))
    except WrongOutput as error:
        case = Case(params, "failed", f"wrong output: {one_line(error)}")
    except Exception as error:
        case, spoiled = Case(params, "failed", probe.explain(error)), not isinstance(error, BuildError | UsageError)
    kernels = tuple(kernel.record() for kernel in built.kernels)
    blobs = {key: blob for kernel in built.kernels for key, blob in kernel.blobs().items()}
    seconds = round(time.perf_counter() - started, 4)
    case, added = (
        replace(case, kernels=kernels, wall_seconds=seconds),
        [one for one in added if one.name in case.figures],
    )
    return Outcome(case, blobs, spoiled, added, counting.refusal if counting else "")


@contextmanager
def _builder(gpu: Backend, setup: Setup) -> Iterator[Builder]:
    def replay(unit: Unit) -> Cubin:
        if unit.key not in setup.given:
            raise BuildError(f"none of the given cubins was built from this source for {unit.arch}")
        return gpu.load(unit, setup.given[unit.key])

    plain = replay if setup.build == "replayed" else gpu.compile
    with (
        gpu.drivers_compiler() if setup.build == "driver-jit" else nullcontext(plain) as compiler,
        Builder(gpu.card, compiler) as builder,
    ):
        yield builder
