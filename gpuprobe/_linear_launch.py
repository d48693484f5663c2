"""The half of `gpuprobe.torch` that needs no PyTorch: a design for each range of tokens, and launches that are packed
once and then only given new addresses."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuprobe._siblings import Footprint, capturing
from gpuprobe.harness.build.compile import compile_cubin
from gpuprobe.harness.build.cubin import kernel_code
from gpuprobe.harness.build.source import unit_of
from gpuprobe.harness.device.card import card_from_static
from gpuprobe.harness.device.driver import CudaError, cu, launch_config
from gpuprobe.harness.device.static import query_static
from gpuprobe.harness.errors import GpuprobeError, Unsupported, one_line
from gpuprobe.harness.gpu.launch import pack
from gpuprobe.harness.spec import Gpu, Kernel, Target
from gpuprobe.probes._common.clusters import resident_clusters
from gpuprobe.probes._common.tensor_map import ROW_ALIGNMENT
from gpuprobe.probes.gemm._ladder import LARGEST_SIDE
from gpuprobe.probes.gemm._matrices import Matrix, Problem, round_up
from gpuprobe.probes.gemm.sm90._design import SWIZZLE_ROWS, Design
from gpuprobe.probes.gemm.sm90._launch import Launch
from gpuprobe.probes.gemm.sm90._settings import with_settings
from gpuprobe.probes.gemm.sm90._tuning import ranked

ALIGNMENT, BIAS_ALIGNMENT = ROW_ALIGNMENT, 4  # bytes
_MAP_ALIGNMENT = 64
_OVERLAP_IN_GRAPHS = 12030  # the CUDA level from which a graph keeps a programmatic dependent launch
_DRAM_BYTES_A_CYCLE = 18  # an SM's share, on an H200
_FEW_TOKENS = 128


def token_range(count: int) -> range:
    """The counts that share a design with this one: 8 at a time up to 64, and then four ranges to each doubling."""
    width = max(SWIZZLE_ROWS, 1 << (count - 1).bit_length() >> 3)
    last = round_up(count, width)
    return range(last - width + 1, last + 1)


def design_for(problem: Problem, target: Target) -> Design:
    """The first by the rule for the range's largest count, of those that need no workspace and fit all its counts.

    The rule is for launches that follow our own. Behind another kernel nothing hides the wait for the first stage, and
    a prefetch only delays it. With few tokens, weights that L2 evicts first spare what the other kernels read.
    """
    counts = token_range(problem.m)
    largest = replace(problem, m=counts[-1])
    estimates = ranked(largest, target, is_cold=True)
    estimates.sort(key=lambda pair: pair[1] + pair[0].layout(largest).stage_bytes / _DRAM_BYTES_A_CYCLE)
    for design in (with_settings(largest, target, one, is_cold=True) for one, _ in estimates):
        # A stage grows with the tokens, 8 at a time, until they fill a tile.
        sizes = (replace(problem, m=count) for count in counts[: design.tile_m : SWIZZLE_ROWS])
        fits = not design.sums_in("kernel") and all(design.stage_count(one, target) > 1 for one in sizes)
        if fits and (design.streams_weights or largest.m > _FEW_TOKENS):
            # Which tiles would take K backwards depends on how many clusters fit, and cards of a model differ in that.
            return replace(design, turns_back=False, prefetched=0)
    raise Unsupported(f"no design suits {problem}")


@dataclass(frozen=True)
class Rows:
    """As much of a device array as a `Matrix` needs. Only a corner at the first element can be sliced from it."""

    ptr: int
    shape: tuple[int, int]
    pitch: int  # elements
    itemsize = 2

    @property
    def data(self) -> "Rows":
        return self

    @property
    def strides(self) -> tuple[int, int]:
        return self.pitch * self.itemsize, self.itemsize

    def __getitem__(self, corner: tuple[slice, slice]) -> "Rows":
        return replace(self, shape=(min(self.shape[0], corner[0].stop), min(self.shape[1], corner[1].stop)))


class _Device:
    """A card, and the kernels that are loaded in its primary context, which is PyTorch's."""

    def __init__(self, index: int) -> None:
        static = query_static(index)
        self.card, self.can_overlap = card_from_static(static), static["cuda_driver_version"] >= _OVERLAP_IN_GRAPHS
        self.context = cu.cuDevicePrimaryCtxRetain(cu.cuDeviceGet(index))
        self._loaded: dict[str, tuple[int, tuple[int, ...]]] = {}

    @contextmanager
    def entered(self) -> Iterator[None]:
        """A capture forbids loading a module unless the thread says that no graph depends on its repetition."""
        mode = cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        cu.cuCtxPushCurrent(self.context)
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()
            cu.cuThreadExchangeStreamCaptureMode(mode)

    def load(self, kernel: Kernel) -> tuple[int, tuple[int, ...]]:
        """Its handle, and the sizes of its parameters."""
        if (key := repr(kernel)) not in self._loaded:
            cubin = compile_cubin(unit_of(kernel, self.card.arch)).code
            function = cu.cuModuleGetFunction(cu.cuModuleLoadData(cubin + b"\0"), kernel.entry.encode())
            most_shared = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            cu.cuFuncSetAttribute(function, most_shared, self.card.shared_per_block)
            self._loaded[key] = int(function), kernel_code(cubin)[kernel.entry].parameter_sizes
        return self._loaded[key]

    def function(self, kernel: Kernel) -> int:
        return self.load(kernel)[0]


@dataclass(frozen=True)
class _Built:
    device: _Device
    design: Design
    function: int
    sizes: tuple[int, ...]
    resident: int


_device = functools.cache(_Device)


@functools.cache
def _built(index: int, largest: Problem) -> _Built | None:
    try:
        device = _device(index)
        design = design_for(largest, device.card)
        [kernel] = design.kernels(largest)
        with device.entered():
            resident = resident_clusters(cast(Gpu, device), kernel, design.cluster, design.threads(largest))
            if not resident:
                raise Unsupported(f"the card has no room for a cluster of {design.cluster} blocks")
            return _Built(device, design, *device.load(kernel), resident)
    except (GpuprobeError, OSError) as error:
        warnings.warn(f"gpuprobe.torch is using F.linear: {one_line(error)}", RuntimeWarning, stacklevel=1)
        return None


def prepared(device: int, problem: Problem, x: Rows, weight: Rows) -> "LinearLaunch | None":
    """None if the kernel cannot do it."""
    is_aligned = not any(length * x.itemsize % ALIGNMENT for length in (problem.n, problem.k, x.pitch, weight.pitch))
    if not is_aligned or max(problem.m, problem.n, problem.k) > LARGEST_SIDE:
        return None
    built = _built(device, replace(problem, m=token_range(problem.m)[-1]))
    return LinearLaunch(built, problem, x, weight) if built else None


class LinearLaunch:
    """The probe's launch, for one thread. A call copies its arguments, so the next may change them at once."""

    def __init__(self, built: _Built, problem: Problem, x: Rows, weight: Rows) -> None:
        from cuda.bindings import driver  # `cu` would add a microsecond to each of a launch's six calls

        design, device, m, n, k = built.design, built.device, problem.m, problem.n, problem.k
        launch = Launch(design, problem, device.card, built.resident)
        out = Rows(x.ptr, (m, n), n)  # each call gives its address
        a, b, c = (Matrix(rows, problem.dtype, rows.shape[0], end) for rows, end in ((x, k), (weight, k), (out, n)))
        with device.entered():
            self._values = [_aligned(value) for value in pack(launch.arguments(a, b, c), built.sizes)]
        self._pointers = np.array([value.ctypes.data for value in self._values], np.uintp)
        first, second, output = self._pointers[:3].tolist()
        inputs = (second, first) if design.swapped else (first, second)
        assert design.output_maps == 1
        self._x_map, self._weight_map, self._out_map = (cu.CUtensorMap(_ptr=at) for at in (*inputs, output))
        self._out_at, self._bias_at = (self._values[2][name].reshape(-1).data for name in ("data", "tail"))
        self._is_independent = self._values[3]["is_independent"]
        self._bytes = [length * x.itemsize for length in (m * x.pitch, n * weight.pitch, n, m * n)]
        overlap = design.overlap and device.can_overlap
        self._config = launch_config(
            launch.blocks, launch.threads, shared=launch.shared, cluster=launch.cluster, overlap=overlap
        )
        self._driver, self._context = driver, int(device.context)
        self._capturing = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE
        self._arguments = self._config, cu.CUfunction(built.function), self._pointers.ctypes.data, 0

    def __call__(self, x: int, weight: int, bias: int, out: int, stream: int) -> None:
        """Takes addresses, with 0 for no bias."""
        driver = self._driver
        # Another card may be current, or in a new thread none.
        if is_visiting := int(driver.cuCtxGetCurrent()[1] or 0) != self._context:
            cu.cuCtxPushCurrent(self._context)
        try:
            point = driver.cuTensorMapReplaceAddress
            _check(point(self._x_map, x)[0] or point(self._weight_map, weight)[0] or point(self._out_map, out)[0])
            self._out_at[0], self._bias_at[0], self._config.hStream = out, bias, stream
            if driver.cuStreamIsCapturing(stream)[1] == self._capturing:
                self._capture(stream, x, weight, bias, out)
            else:
                _check(driver.cuLaunchKernelEx(*self._arguments)[0])
        finally:
            if is_visiting:
                cu.cuCtxPopCurrent()

    def _capture(self, stream: int, *addresses: int) -> None:
        *read, written = (range(at, at + size) for at, size in zip(addresses, self._bytes, strict=True))
        with capturing(stream, Footprint(tuple(read), written)) as is_independent:
            self._is_independent[...] = is_independent
            try:
                _check(self._driver.cuLaunchKernelEx(*self._arguments)[0])
            finally:
                self._is_independent[...] = False


def _check(status: Any) -> None:
    if status:
        raise CudaError(f"gpuprobe.torch could not launch its kernel: {status.name}")


def _aligned(value: NDArray[Any]) -> NDArray[Any]:
    room = np.zeros(value.nbytes + _MAP_ALIGNMENT, np.uint8)
    copy: NDArray[Any] = np.ndarray(value.shape, value.dtype, room, -room.ctypes.data % _MAP_ALIGNMENT)
    copy[...] = value
    return copy
