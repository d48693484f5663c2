"""The profiler's functions, each of which takes one structure.

The layouts are those of CUPTI 12.8 to 13.0. Later releases add members at the end, and still accept the shorter form.
"""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_double, c_int, c_size_t, c_uint8, c_uint16, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from gpuprobe.harness.cupti import library

RANGE_PROFILER = 0  # CUpti_ProfilerType
COUNTER, RATIO, THROUGHPUT = 0, 1, 2  # CUpti_MetricType
AUTO_RANGE, USER_RANGE = 1, 2  # CUpti_ProfilerRange
USER_REPLAY = 3  # CUpti_ProfilerReplayMode

_STRINGS = POINTER(c_char_p)
_CONTEXT = {"ctx": c_void_p}
_HOST = {"pHostObject": c_void_p}
_PROFILER = {"pRangeProfilerObject": c_void_p}
_COUNTER_DATA = {"pCounterDataImage": c_void_p, "counterDataImageSize": c_size_t}

# What follows `structSize` and `pPriv` in each function's structure, by the headers' names.
MEMBERS: dict[str, dict[str, Any]] = {
    "cuptiProfilerInitialize": {},
    "cuptiDeviceGetChipName": {"deviceIndex": c_size_t, "pChipName": c_char_p},
    "cuptiProfilerGetCounterAvailability": {
        "ctx": c_void_p,
        "counterAvailabilityImageSize": c_size_t,
        "pCounterAvailabilityImage": c_void_p,
    },
    "cuptiProfilerHostInitialize": {
        "profilerType": c_int,
        "pChipName": c_char_p,
        "pCounterAvailabilityImage": c_void_p,
        **_HOST,
    },
    "cuptiProfilerHostGetBaseMetrics": {
        **_HOST,
        "metricType": c_int,
        "ppMetricNames": _STRINGS,
        "numMetrics": c_size_t,
    },
    "cuptiProfilerHostGetSubMetrics": {
        **_HOST,
        "metricType": c_int,
        "pMetricName": c_char_p,
        "numOfSubmetrics": c_size_t,
        "ppSubMetrics": _STRINGS,
    },
    "cuptiProfilerHostGetMetricProperties": {
        **_HOST,
        "pMetricName": c_char_p,
        "pDescription": c_char_p,
        "pHwUnit": c_char_p,
        "pDimUnit": c_char_p,
        "metricType": c_int,
    },
    "cuptiProfilerHostConfigAddMetrics": {**_HOST, "ppMetricNames": _STRINGS, "numMetrics": c_size_t},
    "cuptiProfilerHostGetConfigImageSize": {**_HOST, "configImageSize": c_size_t},
    "cuptiProfilerHostGetConfigImage": {**_HOST, "configImageSize": c_size_t, "pConfigImage": c_void_p},
    "cuptiProfilerHostEvaluateToGpuValues": {
        **_HOST,
        **_COUNTER_DATA,
        "rangeIndex": c_size_t,
        "ppMetricNames": _STRINGS,
        "numMetrics": c_size_t,
        "pMetricValues": POINTER(c_double),
    },
    "cuptiRangeProfilerEnable": {"ctx": c_void_p, **_PROFILER},
    "cuptiRangeProfilerDisable": _PROFILER,
    "cuptiRangeProfilerGetCounterDataSize": {
        **_PROFILER,
        "pMetricNames": _STRINGS,
        "numMetrics": c_size_t,
        "maxNumOfRanges": c_size_t,
        "maxNumRangeTreeNodes": c_uint32,
        "counterDataSize": c_size_t,
    },
    "cuptiRangeProfilerCounterDataImageInitialize": {
        **_PROFILER,
        "counterDataSize": c_size_t,
        "pCounterData": c_void_p,
    },
    "cuptiRangeProfilerSetConfig": {
        **_PROFILER,
        "configSize": c_size_t,
        "pConfig": c_void_p,
        "counterDataImageSize": c_size_t,
        "pCounterDataImage": c_void_p,
        "range": c_int,
        "replayMode": c_int,
        "maxRangesPerPass": c_size_t,
        "numNestingLevels": c_uint16,
        "minNestingLevel": c_uint16,
        "passIndex": c_size_t,
        "targetNestingLevel": c_uint16,
    },
    "cuptiRangeProfilerStart": _PROFILER,
    "cuptiRangeProfilerPushRange": {**_PROFILER, "pRangeName": c_char_p},
    "cuptiRangeProfilerPopRange": _PROFILER,
    "cuptiRangeProfilerStop": {
        **_PROFILER,
        "passIndex": c_size_t,
        "targetNestingLevel": c_size_t,
        "isAllPassSubmitted": c_uint8,
    },
    "cuptiRangeProfilerDecodeData": {**_PROFILER, "numOfRangeDropped": c_size_t},
    "cuptiRangeProfilerGetCounterDataInfo": {**_COUNTER_DATA, "numTotalRanges": c_size_t},
    **{f"cuptiPCSampling{verb}": _CONTEXT for verb in ("Enable", "Start", "Stop", "Disable")},
    "cuptiPCSamplingGetNumStallReasons": {**_CONTEXT, "numStallReasons": c_void_p},
    "cuptiPCSamplingGetStallReasons": {
        **_CONTEXT,
        "numStallReasons": c_size_t,
        "stallReasonIndex": c_void_p,
        "stallReasons": c_void_p,
    },
    "cuptiPCSamplingSetConfigurationAttribute": {
        **_CONTEXT,
        "numAttributes": c_size_t,
        "pPCSamplingConfigurationInfo": c_void_p,
    },
    "cuptiPCSamplingGetData": {**_CONTEXT, "pcSamplingData": c_void_p},
}


def layout(name: str, **members: Any) -> Any:
    """With no __dict__, a mistyped member is an error and not a new attribute."""
    return type(name, (ctypes.Structure,), {"_fields_": list(members.items()), "__slots__": ()})


@functools.cache
def structure(function: str) -> Any:
    # CUPTI 13.2 writes the default of a newer member past the size that it was given.
    return layout(function, structSize=c_size_t, pPriv=c_void_p, **MEMBERS[function], spare=c_uint8 * 256)


def declared_size(function: str) -> int:
    """CUPTI wants the end of the last member, without the padding that `sizeof` counts."""
    whole = structure(function)
    last = getattr(whole, whole._fields_[-2][0])
    return int(last.offset + last.size)


def invoke(function: str, **members: Any) -> Any:
    """Returns the structure as CUPTI left it. Buffers are given as ctypes arrays, which the caller keeps alive."""
    _load_companions()
    params = structure(function)(declared_size(function))
    for name, value in members.items():
        is_buffer = isinstance(value, ctypes.Array) and MEMBERS[function][name] is c_void_p
        setattr(params, name, ctypes.addressof(value) if is_buffer else value)
    library.call(function, ctypes.byref(params))
    return params


def strings(names: Sequence[str]) -> "ctypes.Array[c_char_p]":
    return (c_char_p * len(names))(*(name.encode() for name in names))


def buffer(size: int) -> "ctypes.Array[c_uint8]":
    return (c_uint8 * size)()


@functools.cache
def _load_companions() -> None:
    """CUPTI opens these by name alone, which finds another toolkit's or none unless its own are loaded already."""
    for path in Path(library.library()._name).parent.glob("libnvperf_*.so"):
        ctypes.CDLL(str(path))
