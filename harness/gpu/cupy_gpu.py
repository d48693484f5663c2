"""The real card. This is the one module that imports CuPy."""

import functools
import itertools
import os
import statistics
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import cupy
import numpy as np
import nvtx
from numpy.typing import DTypeLike, NDArray

from gpuprobe.harness.build import compile as nvrtc
from gpuprobe.harness.build.audit import AuditedKernel
from gpuprobe.harness.build.builder import Compiler
from gpuprobe.harness.build.compile import Cubin
from gpuprobe.harness.build.cubin import kernel_code
from gpuprobe.harness.build.source import CUPY_FORCED, Unit, unit_of
from gpuprobe.harness.cupti import pc_sampling
from gpuprobe.harness.cupti.activity import tracing
from gpuprobe.harness.cupti.counters import Counters
from gpuprobe.harness.cupti.library import CuptiError, cupti_version
from gpuprobe.harness.cupti.modules import keeping_cubins
from gpuprobe.harness.device.bundle import capture_bundle
from gpuprobe.harness.device.card import shares_host_memory
from gpuprobe.harness.device.driver import CudaError, cu
from gpuprobe.harness.device.host import card_at_hand
from gpuprobe.harness.device.libraries import PTX_COMPILER, loaded_release
from gpuprobe.harness.device.nvml import NvmlCard, Tick, driver_release
from gpuprobe.harness.device.static import device_count, installed_runtime
from gpuprobe.harness.errors import BuildError, NoGpu, Unsupported
from gpuprobe.harness.gpu.cupy_cache import CacheHook
from gpuprobe.harness.gpu.graph_timer import GraphTimer
from gpuprobe.harness.gpu.jit import load_ptx
from gpuprobe.harness.gpu.launch import Launch, only_launches
from gpuprobe.harness.gpu.pings import LEAST_GAP_SECONDS, Pings
from gpuprobe.harness.gpu.pytorch import torch_on
from gpuprobe.harness.gpu.race import race
from gpuprobe.harness.measuring.backend import Launching
from gpuprobe.harness.measuring.neighbours import LOOK_SECONDS, Gaps
from gpuprobe.harness.measuring.real_calls import ClockBracket, RealCalls, Rig
from gpuprobe.harness.measuring.sampling import Contenders, Samplers
from gpuprobe.harness.measuring.traced_calls import Call
from gpuprobe.harness.measuring.witness import Witness
from gpuprobe.harness.records import Telemetry
from gpuprobe.harness.spec import Array, Kernel, Sass, Step, Stopwatch
from gpuprobe.harness.spec.trial import Dim

_FLUSH_OVER_L2 = 4  # replacement is not strictly least-recently-used, so once over is not enough
_SM_ID_LIMIT = 1024
_LONGEST_SAMPLING_SECONDS = 0.1

_cache_hook = CacheHook(cupy.cuda.compiler)
# By device and unit. CuPy loads a source once for the whole process, so the bytes show only that once.
_compiled: dict[tuple[int, str], tuple[Any, Cubin]] = {}


class CupyGpu:
    def __init__(self, index: int) -> None:
        self.bundle = capture_bundle(index)
        self.bundle["software"]["cupti"] = cupti_version()
        static = self.bundle["device"]["static"]
        self.card = card_at_hand(static)
        self.rng = np.random.default_rng(0)
        self.xp = cupy
        self._device = cupy.cuda.Device(index)
        self._enter_context()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self.stream = int(self._stream.ptr)
        self._nvml = NvmlCard(static["gpu_uuid"])
        self._modules: dict[str, Any] = {}
        self._audited: Sequence[AuditedKernel] = ()
        self._outputs: list[Array] = []
        self.stopwatches: list[Stopwatch] = []

    @staticmethod
    def load_driver() -> None:
        device_count()
        driver_release()
        installed_runtime()
        cupti_version()

    @staticmethod
    def survey(index: int) -> dict[str, Any]:
        bundle = capture_bundle(index)
        if cu.cuDeviceGetAttribute(cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, cu.cuDeviceGet(index)):
            raise NoGpu("the card's compute mode keeps a second process out: `nvidia-smi -c DEFAULT` lets it in")
        return bundle

    @staticmethod
    def current_device() -> int:
        device_count()
        return int(cupy.cuda.runtime.getDevice())

    def keep_order_with_default_stream(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=False)
        self.stream = int(self._stream.ptr)

    @functools.cached_property
    def is_under_mps(self) -> bool:
        with suppress(CudaError, Unsupported):
            return bool(cu.cuDeviceGetAttribute(cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MPS_ENABLED, self._device.id))
        return "CUDA_MPS_PIPE_DIRECTORY" in os.environ  # drivers before 545 do not say

    def compile(self, unit: Unit) -> Cubin:
        key = (self._device.id, unit.key)
        if key in _compiled and not unit.includes_unseen:
            self._modules[unit.key], cubin = _compiled[key]
            return cubin
        if unit.overrides_cupy or nvrtc.is_nvrtc_12_8():  # CuPy would give it a second -arch
            cubin = self.load(unit, nvrtc.compile_cubin(unit))
        else:
            cubin = self._compile_with_cupy(unit)
        _compiled[key] = self._modules[unit.key], cubin
        return cubin

    def _compile_with_cupy(self, unit: Unit) -> Cubin:
        options = tuple(option for option in unit.options if option not in CUPY_FORCED)
        module = cupy.RawModule(code=unit.text, options=(*options, *nvrtc.no_cache_options()))
        with _cache_hook.compiling(nvrtc.cubin_cache_name(unit)) as entry:
            try:
                self._load_module(unit, module)
            except cupy.cuda.compiler.CompileException as error:
                raise nvrtc.compile_error(unit, str(error)) from None
        if entry.cubin is None:
            raise BuildError(
                "CuPy bypassed its kernel cache, so the audit cannot see the code: unset CUPY_CACHE_IN_MEMORY"
            )
        return Cubin(entry.cubin, nvrtc.compiler_name())

    @contextmanager
    def drivers_compiler(self) -> Iterator[Compiler]:
        with ExitStack() as stack:
            try:
                stack.enter_context(keeping_cubins())
            except CuptiError as error:
                raise NoGpu(f"only CUPTI can show what the driver compiles ({error})") from None
            yield self._compile_with_driver

    def _compile_with_driver(self, unit: Unit) -> Cubin:
        self._enter_context()
        code = load_ptx(nvrtc.compile_ptx(unit))
        release = loaded_release(PTX_COMPILER) or self.bundle["software"]["driver"]
        return self.load(unit, Cubin(code, f"driver {release} loading {nvrtc.compiler_name()} PTX"))

    def load(self, unit: Unit, cubin: Cubin) -> Cubin:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin.code + b"\0")
            file.flush()
            self._load_module(unit, cupy.RawModule(path=file.name))
        return cubin

    @contextmanager
    def case(self, name: str, kernels: Sequence[AuditedKernel]) -> Iterator[None]:
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self._audited, self._outputs, self.stopwatches = kernels, [], []
        # Without kernels it may be the user's own function, whose memory is theirs to size.
        sparing = bool(kernels) and shares_host_memory(self.bundle["device"]["static"])
        with (
            self.on_stream(),
            nvtx.annotate(name, domain="gpuprobe"),
            self._sparing_the_host() if sparing else nullcontext(),
        ):
            yield

    @contextmanager
    def on_stream(self) -> Iterator[None]:
        self._enter_context()
        with self._stream:
            self.synchronize()  # inputs may still be in the making, on the user's stream
            try:
                with torch_on(self.stream):
                    yield
            finally:
                with suppress(CudaError):  # after a fault, which is the error to report
                    self.synchronize()

    def upload(self, host: NDArray[Any]) -> Array:
        array = cupy.asarray(np.ascontiguousarray(host))
        self.synchronize()
        return array

    def download(self, array: Array) -> NDArray[Any]:
        host: NDArray[Any] = array.get()
        return host

    def zeros(self, shape: Dim, dtype: DTypeLike) -> Array:
        return cupy.zeros(shape, dtype)

    def output(self, shape: Dim, dtype: DTypeLike) -> Array:
        self._outputs.append(cupy.empty(shape, dtype))
        return self._outputs[-1]

    def random_words(self, count: int) -> Array:
        words = cupy.empty(count, np.uint32)
        self._own_kernel("fill_random", words, count, int(self.rng.integers(1 << 63)))()
        return words

    def fill(self, array: Array, byte: int) -> None:
        cu.cuMemsetD8Async(array.data.ptr, byte, array.nbytes, self.stream)

    def poison_outputs(self) -> None:
        for array in self._outputs:
            self.fill(array, 0xFF)

    def launch(self, kernel: Kernel, grid: Dim, block: Dim, *args: object, **attributes: Any) -> Step:
        code = self.machine_code(kernel)
        sizes, types = code.parameter_sizes, code.parameter_types
        return Launch(self.function(kernel), self.stream, grid, block, args, sizes=sizes, types=types, **attributes)

    def function(self, kernel: Kernel) -> int:
        audited = self.machine_code(kernel)
        return self._function(audited.unit, audited.symbol)

    def machine_code(self, kernel: Kernel) -> AuditedKernel:
        for audited in self._audited:
            if audited.kernel == kernel:
                return audited
        raise BuildError(f"{kernel.entry} was not audited: the probe's `kernels` must return it")

    def synchronize(self) -> None:
        cu.cuCtxSynchronize()

    def samplers(
        self, contenders: Contenders, setup: Step | None, launching: Launching
    ) -> AbstractContextManager[Samplers]:
        calls = RealCalls(contenders, self._rig(setup, launching))
        # Any other step is watched, to learn what it runs.
        unknown = {name: [one for one in steps if not only_launches(one)] for name, steps in contenders.items()}
        if any(unknown.values()):
            calls.warm_up(unknown)
            with calls.rig.tracing() as trace:
                calls.look(unknown, trace)
        return calls.samplers()

    def witness(self, contenders: Contenders, setup: Step | None, launching: Launching) -> Witness:
        return Witness(RealCalls(contenders, self._rig(setup, launching)))

    def race(self, contenders: Sequence[Sequence[Step]], turns: int, burst: float) -> list[float]:
        graphs = GraphTimer(self.stream, self._clock_bracket, self._pings, (), nullcontext)
        return race(graphs, contenders, turns, burst)

    def watch(self, seconds: float) -> Gaps:
        with self._stream:
            self._watcher(seconds)()
            return self._last_gaps()

    def count(
        self, steps: Sequence[Step], setup: Step | None, launching: Launching, metrics: Sequence[str]
    ) -> dict[str, float]:
        previous = steps[0 if launching.each_step else -1]
        before = [*([] if launching.cold else [*filter(None, [setup]), previous]), *self._preludes(setup, launching)]
        return self._counters.collect(metrics, steps[0], lambda: [step() for step in before])

    def count_each(
        self, steps: Sequence[Step], setup: Step | None, launching: Launching, metrics: Sequence[str], launches: int
    ) -> list[dict[str, float]]:
        before = self._preludes(setup, launching)
        return self._counters.collect_each(metrics, steps[0], lambda: [step() for step in before], launches)

    def sample(
        self, steps: Sequence[Step], setup: Step | None, launching: Launching, calls: int, period: int
    ) -> tuple[Call, list[pc_sampling.FunctionSamples]]:
        preludes, turns = self._preludes(setup, launching), itertools.cycle(steps[:1] if launching.each_step else steps)

        def run() -> None:
            # `calls` counts on the GPU's time alone, and the host or a set-up may take a thousand times that.
            deadline = time.perf_counter() + _LONGEST_SAMPLING_SECONDS
            for step in itertools.islice(turns, calls):
                for one in (*preludes, step):
                    one()
                self.synchronize()
                if time.perf_counter() > deadline:
                    break

        _ = self._counters  # whose refusal says how to grant the privilege
        with tracing(self.stream) as trace:
            for one in (*preludes, steps[0], *preludes):  # the card may have idled since the timing
                trace.drop(one)
            steps[0]()
            call = trace.take()
        return call, pc_sampling.sample(run, period)

    def telemetry(self) -> Telemetry:
        return self._nvml.telemetry()

    def energy_ticks(self) -> AbstractContextManager[Sequence[Tick]]:
        return self._nvml.energy_ticks()

    def release(self) -> None:
        vars(self).pop("_flush_l2", None)
        cupy.get_default_memory_pool().free_all_blocks(stream=self._stream)

    @contextmanager
    def _sparing_the_host(self) -> Iterator[None]:
        pool = cupy.get_default_memory_pool()
        before = pool.get_limit()
        pool.set_limit(self.card.memory_bytes)
        try:
            yield
        except MemoryError:
            raise Unsupported("it needs more of the host's memory than is safely free") from None
        finally:
            pool.set_limit(before)

    def _watcher(self, seconds: float) -> Step:
        args = round(seconds * 1e9), round(LEAST_GAP_SECONDS * 1e9), self._seen_gaps
        return self._own_kernel("watch_for_gaps", *args, blocks=1, threads=1)

    def _last_gaps(self) -> Gaps:
        watched, lost, number = self._seen_gaps.get().tolist()
        return Gaps(watched / 1e9, lost / 1e9, number)

    def _enter_context(self) -> None:
        """Compiling threads start with no current context."""
        self._device.use()
        cupy.cuda.runtime.free(0)

    def _load_module(self, unit: Unit, module: Any) -> None:
        self._enter_context()
        try:
            module.compile()
        except cupy.cuda.driver.CUDADriverError as error:
            raise BuildError(f"the driver would not load the kernel: {error}") from None
        self._modules[unit.key] = module

    def _function(self, unit: Unit, entry: str) -> int:
        return int(self._modules[unit.key].get_function(entry).kernel.ptr)

    def _own_kernel(self, entry: str, *args: object, blocks: int = 0, threads: int = 1024) -> Step:
        sizes = kernel_code(self.compile(self._own_unit).code)[entry].parameter_sizes
        function = self._function(self._own_unit, entry)
        return Launch(function, self.stream, blocks or self.card.sm_count, threads, args, sizes=sizes)

    def _preludes(self, setup: Step | None, launching: Launching) -> list[Step]:
        if launching.cold:
            self._flush()  # allocates, which must not happen during a capture
        return [step for step in (setup, self._flush if launching.cold else None) if step]

    def _flush(self) -> None:
        if not self._stream.is_capturing():
            self.synchronize()
            with suppress(CudaError):  # a card or a MIG slice that cannot keep lines
                cu.cuCtxResetPersistingL2Cache()  # lines that a kernel asked L2 to keep would outlive the reading
        self._flush_l2()

    def _rig(self, setup: Step | None, launching: Launching) -> Rig:
        own_memory = functools.partial(cupy.cuda.using_allocator, cupy.cuda.MemoryPool().malloc)
        preludes = self._preludes(setup, launching)
        graphs = GraphTimer(self.stream, self._clock_bracket, self._pings, preludes, own_memory, launching.each_step)
        return Rig(
            tracing=functools.partial(tracing, self.stream),
            graph=lambda steps, seen: graphs.sampler(steps, launching.batch, seen),
            bracket=self._clock_bracket,
            watch=self.watch,
            synchronize=self.synchronize,
            flush=self._flush,
            shuffle=lambda: self._shuffle_sms(),
            now=time.perf_counter,
            preludes=preludes,
            batch=launching.batch,
            each_step=launching.each_step,
            shuffles=launching.shuffles,
            hold=launching.hold,
        )

    @functools.cached_property
    def _own_unit(self) -> Unit:
        return unit_of(Kernel("harness.cu", "", Sass()), self.card.arch)

    @functools.cached_property
    def _seen_gaps(self) -> Array:
        return cupy.zeros(3, np.int64)

    @functools.cached_property
    def _pings(self) -> Pings:
        """Streams may share a queue, as with CUDA_DEVICE_MAX_CONNECTIONS=1. Then our own graph silences them."""
        pings, watcher = Pings(), self._watcher(LOOK_SECONDS)
        watcher()  # loads the kernel before the capture
        with GraphTimer(self.stream, self._clock_bracket, pings, (), nullcontext).sampler([watcher], 0, {}) as sample:

            def are_held_up() -> bool:
                silence, gaps = sample().lost or 0, self._last_gaps()
                return silence - gaps.lost > 0.8 * (gaps.watched - gaps.lost)

            pings.get_through = not (are_held_up() and are_held_up())
        return pings

    @functools.cached_property
    def _counters(self) -> Counters:
        return Counters()

    @functools.cached_property
    def _shuffle_sms(self) -> Step:
        return self._own_kernel("shuffle_sms", blocks=64 * self.card.sm_count, threads=128)

    @functools.cached_property
    def _flush_l2(self) -> Step:
        # Reading leaves L2 full of clean lines. A memset would leave write-backs for the timed kernel.
        lines = cupy.zeros((_FLUSH_OVER_L2 * self.card.l2_bytes // 16, 4), np.uint32)
        flush = self._own_kernel("flush_l2", lines, len(lines))
        flush()
        return flush

    @functools.cached_property
    def _clock_bracket(self) -> ClockBracket:
        stamps = cupy.zeros((2, _SM_ID_LIMIT, 2), np.int64)
        before, after = (self._own_kernel("stamp_clock", side, threads=1) for side in stamps)
        before()
        pinned = cupy.cuda.alloc_pinned_memory(stamps.nbytes)  # since it is read after every sample
        on_host = np.frombuffer(pinned, stamps.dtype, stamps.size).reshape(stamps.shape)

        def mhz() -> float | None:
            first, last = stamps.get(out=on_host)
            cycles, nanoseconds = (last - first)[(first[:, 1] > 0) & (last[:, 1] > first[:, 1])].T
            return statistics.median((cycles / nanoseconds).tolist()) * 1e3 if len(cycles) else None

        return ClockBracket(before, after, mhz)
