"""Hardware counters around a piece of GPU work, from CUPTI's range profiler."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TypeAlias

from gpuprobe.harness.cupti.activity import attached
from gpuprobe.harness.cupti.calls import AUTO_RANGE, USER_RANGE, USER_REPLAY, buffer, invoke, strings
from gpuprobe.harness.cupti.library import CuptiError
from gpuprobe.harness.cupti.metrics import describe, new_host
from gpuprobe.harness.device.driver import cu

_GRANT = (
    "run as root (in a container, add --cap-add=SYS_ADMIN), or load the nvidia kernel module with "
    "NVreg_RestrictProfilingToAdminUsers=0"
)
_BUSY = "another profiler holds them: close Nsight or PyTorch's profiler, or run `dcgmi profile --pause`"
# By CUptiResult.
_REFUSALS = {
    26: _BUSY,
    33: "this virtual GPU offers none",
    35: f"this user may not read them: {_GRANT}",
    39: _BUSY,
    40: "this virtual machine may not read them: enable profiling for its vGPU on the host",
    41: "confidential computing switches them off",
    42: "this mining card offers none",
    43: "this MIG instance offers none",
    44: "SLI switches them off",
    45: "this WSL set-up offers none: allow access to performance counters in the NVIDIA Control Panel",
}
_MOST_PASSES = 1000

Data: TypeAlias = "ctypes.Array[ctypes.c_uint8]"  # CUPTI's image of what was counted


class CountersUnavailable(CuptiError):
    """This process cannot read counters at all. The message says what would let it."""


class Counters:
    """Reads counters in the current context. Make one a process. CUPTI is attached only during a call."""

    def __init__(self) -> None:
        self._context = int(cu.cuCtxGetCurrent())
        device = int(cu.cuCtxGetDevice())
        self._configurations: dict[tuple[str, ...], _Configuration] = {}
        with _profiling(), _explaining_refusal():
            self.chip: str = invoke("cuptiDeviceGetChipName", deviceIndex=device).pChipName.decode()
            size = invoke("cuptiProfilerGetCounterAvailability", ctx=self._context).counterAvailabilityImageSize
            self._availability = buffer(size)
            invoke(
                "cuptiProfilerGetCounterAvailability",
                ctx=self._context,
                counterAvailabilityImageSize=size,
                pCounterAvailabilityImage=self._availability,
            )

    def collect(
        self, metrics: Sequence[str], run: Callable[[], object], before: Callable[[], object] = lambda: None
    ) -> dict[str, float]:
        """Totals over all that one call of `run` puts on the card, on any stream.

        The card counts only a few things at once, so `before` (not counted) and `run` are called once for each pass,
        and must do the same work each time. A metric with no value, such as a ratio of nothing to nothing, is left
        out. Time in the range includes the host's launch and wait: take rates from a timed run, not from here.
        """
        if not metrics:
            return {}
        with self._counted(metrics, USER_RANGE, 1, partial(_in_one_range, run, before)) as (configuration, data):
            if (ranges := _ranges(data)) != 1:
                raise CuptiError(f"CUPTI counted {ranges} ranges of work where there was one")
            return configuration.evaluate(data, 0)

    def collect_each(
        self, metrics: Sequence[str], run: Callable[[], object], before: Callable[[], object], launches: int
    ) -> list[dict[str, float]]:
        """The counts of the first kernels that `run` launches. They run one at a time, and the first finds L2 empty."""
        with self._counted(metrics, AUTO_RANGE, launches, partial(_in_own_ranges, run, before)) as (
            configuration,
            data,
        ):
            return [configuration.evaluate(data, index) for index in range(_ranges(data))]

    @contextmanager
    def _counted(
        self, metrics: Sequence[str], mode: int, ranges: int, one_pass: Callable[[int], bool]
    ) -> Iterator[tuple["_Configuration", Data]]:
        if (names := tuple(sorted(set(metrics)))) not in self._configurations:
            describe(names, self.chip)
        with _profiling():
            if names not in self._configurations:
                self._configurations[names] = _Configuration(names, new_host(self.chip, self._availability))
            cu.cuCtxSynchronize()
            with _explaining_refusal():
                profiler = invoke("cuptiRangeProfilerEnable", ctx=self._context).pRangeProfilerObject
            with _finally("cuptiRangeProfilerDisable", profiler):
                with _explaining_refusal():
                    data = self._configurations[names].apply(profiler, mode, ranges)
                if not any(one_pass(profiler) for _ in range(_MOST_PASSES)):
                    raise CuptiError(f"CUPTI still wanted more after {_MOST_PASSES} passes: name fewer counters")
                dropped = invoke("cuptiRangeProfilerDecodeData", pRangeProfilerObject=profiler).numOfRangeDropped
                if dropped and mode == USER_RANGE:
                    raise CuptiError("CUPTI dropped some of the counters' data")
                yield self._configurations[names], data


class _Configuration:
    """How one set of metrics is spread over passes, and computed from the raw counts."""

    def __init__(self, metrics: Sequence[str], host: int) -> None:
        self._metrics, self._names, self._host = metrics, strings(metrics), host
        invoke(
            "cuptiProfilerHostConfigAddMetrics", pHostObject=host, ppMetricNames=self._names, numMetrics=len(metrics)
        )
        size = invoke("cuptiProfilerHostGetConfigImageSize", pHostObject=host).configImageSize
        self._image = buffer(size)
        invoke("cuptiProfilerHostGetConfigImage", pHostObject=host, configImageSize=size, pConfigImage=self._image)

    def apply(self, profiler: int, mode: int, ranges: int) -> Data:
        """Returns the buffer that the counts will be decoded into: a new one, since decoding adds to it."""
        size = invoke(
            "cuptiRangeProfilerGetCounterDataSize",
            pRangeProfilerObject=profiler,
            pMetricNames=self._names,
            numMetrics=len(self._names),
            maxNumOfRanges=ranges,
            maxNumRangeTreeNodes=ranges,
        ).counterDataSize
        data = buffer(size)
        invoke(
            "cuptiRangeProfilerCounterDataImageInitialize",
            pRangeProfilerObject=profiler,
            counterDataSize=size,
            pCounterData=data,
        )
        invoke(
            "cuptiRangeProfilerSetConfig",
            pRangeProfilerObject=profiler,
            configSize=len(self._image),
            pConfig=self._image,
            counterDataImageSize=size,
            pCounterDataImage=data,
            range=mode,
            replayMode=USER_REPLAY,
            maxRangesPerPass=ranges,
            numNestingLevels=1,
            minNestingLevel=1,
            passIndex=0,
            targetNestingLevel=1,
        )
        return data

    def evaluate(self, data: Data, index: int) -> dict[str, float]:
        values = (ctypes.c_double * len(self._names))()
        invoke(
            "cuptiProfilerHostEvaluateToGpuValues",
            pHostObject=self._host,
            rangeIndex=index,
            ppMetricNames=self._names,
            numMetrics=len(self._names),
            pMetricValues=values,
            **_image(data),
        )
        return {metric: value for metric, value in zip(self._metrics, values, strict=True) if math.isfinite(value)}


def _image(data: Data) -> dict[str, object]:
    return {"pCounterDataImage": data, "counterDataImageSize": len(data)}


def _ranges(data: Data) -> int:
    return int(invoke("cuptiRangeProfilerGetCounterDataInfo", **_image(data)).numTotalRanges)


def _in_one_range(run: Callable[[], object], before: Callable[[], object], profiler: int) -> bool:
    def work() -> None:
        before()  # inside the pass, or what it leaves in L2 is gone by the time of the range
        cu.cuCtxSynchronize()
        invoke("cuptiRangeProfilerPushRange", pRangeProfilerObject=profiler, pRangeName=b"gpuprobe")
        with _finally("cuptiRangeProfilerPopRange", profiler):
            run()
            cu.cuCtxSynchronize()  # the range must outlast the work of every stream

    return _is_last_pass(work, profiler)


def _in_own_ranges(run: Callable[[], object], before: Callable[[], object], profiler: int) -> bool:
    before()  # outside the pass, or its kernels would be counted too
    cu.cuCtxSynchronize()
    return _is_last_pass(lambda: (run(), cu.cuCtxSynchronize()), profiler)


def _is_last_pass(work: Callable[[], object], profiler: int) -> bool:
    with _explaining_refusal():
        invoke("cuptiRangeProfilerStart", pRangeProfilerObject=profiler)
    with _on_error("cuptiRangeProfilerStop", profiler):
        work()
    return bool(invoke("cuptiRangeProfilerStop", pRangeProfilerObject=profiler).isAllPassSubmitted)


@contextmanager
def _profiling() -> Iterator[None]:
    with ExitStack() as stack:
        with _explaining_refusal():
            stack.enter_context(attached())
            invoke("cuptiProfilerInitialize")
        yield


@contextmanager
def _on_error(function: str, profiler: int) -> Iterator[None]:
    """Cleans up without hiding the error that made it necessary."""
    try:
        yield
    except BaseException:
        with suppress(CuptiError):
            invoke(function, pRangeProfilerObject=profiler)
        raise


@contextmanager
def _finally(function: str, profiler: int) -> Iterator[None]:
    with _on_error(function, profiler):
        yield
    invoke(function, pRangeProfilerObject=profiler)


@contextmanager
def _explaining_refusal() -> Iterator[None]:
    """Which step of the set-up refuses depends on the driver, and a sandbox gives no particular code."""
    try:
        yield
    except CuptiError as error:
        other = f"CUPTI refused ({error}), as it does in sandboxes such as gVisor: outside one, {_GRANT}"
        reason = str(error) if error.status is None else _REFUSALS.get(error.status, other)
        raise CountersUnavailable(f"no hardware counters: {reason}", error.status) from None
