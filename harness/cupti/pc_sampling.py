"""Where warps stand and why, from CUPTI's sampling of the program counter."""

import ctypes
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from gpuprobe.harness.cupti.calls import buffer, invoke, layout
from gpuprobe.harness.cupti.library import CuptiError, call
from gpuprobe.harness.cupti.modules import keeping_cubins
from gpuprobe.harness.device.driver import cu

# CUpti_PCSamplingConfigurationAttributeType
PERIOD, REASONS, CARDS_BUFFER, MODE, START_STOP, DATA_BUFFER = 1, 2, 4, 5, 6, 8
CONTINUOUS = 1  # CUpti_PCSamplingCollectionMode
LONGEST_REASON = 128
_STALLED = "smsp__pcsamp_warps_issue_stalled_"
_PLACES_AT_ONCE, _MOST_PLACES = 2048, 1 << 20
_CARDS_BUFFER_BYTES = 128 << 20  # it takes 0.06 s to set up, and CUPTI's own size is four times this

Stall = layout("CUpti_PCSamplingStallReason", pcSamplingStallReasonIndex=c_uint32, samples=c_uint32)
Place = layout(
    "CUpti_PCSamplingPCData",
    **dict.fromkeys(("size", "cubinCrc", "pcOffset"), c_uint64),
    **dict.fromkeys(("functionIndex", "pad"), c_uint32),
    functionName=c_char_p,
    stallReasonCount=c_size_t,
    stallReason=POINTER(Stall),
    correlationId=c_uint32,
)
Data = layout(
    "CUpti_PCSamplingData",
    **dict.fromkeys(("size", "collectNumPcs", "totalSamples", "droppedSamples"), c_uint64),
    **dict.fromkeys(("totalNumPcs", "remainingNumPcs", "rangeId"), c_uint64),
    pPcData=POINTER(Place),
    nonUsrKernelsTotalSamples=c_uint64,
    hardwareBufferFull=c_uint8,
)
Setting = layout(
    "CUpti_PCSamplingConfigurationInfo", attributeType=c_int, attributeStatus=c_int, attributeData=c_uint64 * 3
)
Crc = layout("CUpti_GetCubinCrcParams", size=c_size_t, cubinSize=c_size_t, cubin=c_char_p, cubinCrc=c_uint64)


class FunctionSamples(NamedTuple):
    symbol: str
    cubin: bytes  # empty if CUPTI did not show it
    stalls: Mapping[int, Mapping[str, int]]  # by the instruction's offset, then by the reason


def sample(run: Callable[[], object], period: int) -> list[FunctionSamples]:
    """Each SM looks at one of its warps every 2**period cycles while `run` works."""
    context = int(cu.cuCtxGetCurrent())
    stalls: dict[tuple[int, str], dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def read(data: Any) -> None:
        if data.hardwareBufferFull or 2 * data.droppedSamples > data.totalSamples > 0:
            raise CuptiError("the card took samples faster than CUPTI could keep them")
        for place in data.pPcData[: data.totalNumPcs]:
            own = stalls[place.cubinCrc, (place.functionName or b"").decode(errors="replace")][place.pcOffset]
            for stall in place.stallReason[: place.stallReasonCount]:
                # The others repeat these.
                reason = reasons.get(stall.pcSamplingStallReasonIndex, "")
                if reason.startswith(_STALLED) and not reason.endswith("_not_issued"):
                    own[reason.removeprefix(_STALLED)] += stall.samples

    cu.cuCtxSynchronize()
    # Detaching is also what lets sampling be enabled a second time, and leaves later times as they were.
    with keeping_cubins() as seen:
        invoke("cuptiPCSamplingEnable", ctx=context)
        with _ending("cuptiPCSamplingDisable", context):
            indices, reasons = _reasons(context)
            # CUPTI flushes into the first by itself, at the latest when it is disabled.
            left_over, data = _new_data(len(indices)), _new_data(len(indices))
            _configure(context, period, indices, left_over)
            invoke("cuptiPCSamplingStart", ctx=context)
            with _ending("cuptiPCSamplingStop", context):
                run()
                cu.cuCtxSynchronize()
            for _ in range(_MOST_PLACES // _PLACES_AT_ONCE):
                invoke("cuptiPCSamplingGetData", ctx=context, pcSamplingData=ctypes.addressof(data))
                read(data)
                if not data.remainingNumPcs:
                    break
            else:
                raise CuptiError("CUPTI's samples did not come to an end")
        read(left_over)
        cubins = {_crc(cubin): cubin for cubin in seen.values()}
    return [FunctionSamples(symbol, cubins.get(crc, b""), own) for (crc, symbol), own in stalls.items()]


@contextmanager
def _ending(function: str, context: int) -> Iterator[None]:
    """Cleans up without hiding the error that made it necessary."""
    try:
        yield
    except BaseException:
        with suppress(CuptiError):
            invoke(function, ctx=context)
        raise
    invoke(function, ctx=context)


def _reasons(context: int) -> tuple["ctypes.Array[c_uint32]", dict[int, str]]:
    count = c_size_t()
    invoke("cuptiPCSamplingGetNumStallReasons", ctx=context, numStallReasons=ctypes.addressof(count))
    if not count.value:
        raise CuptiError("CUPTI knows no stall reasons here, as when it is older than the driver")
    indices, names = (c_uint32 * count.value)(), [buffer(LONGEST_REASON) for _ in range(count.value)]
    places = (c_void_p * len(names))(*map(ctypes.addressof, names))
    invoke(
        "cuptiPCSamplingGetStallReasons",
        ctx=context,
        numStallReasons=len(names),
        stallReasonIndex=indices,
        stallReasons=places,
    )
    return indices, {index: ctypes.string_at(name).decode() for index, name in zip(indices, names, strict=True)}


def _new_data(reasons: int) -> Any:
    places, own_stalls = (Place * _PLACES_AT_ONCE)(), Stall * reasons
    for place in places:
        place.size, place.stallReason = ctypes.sizeof(Place), own_stalls()
    return Data(size=ctypes.sizeof(Data), collectNumPcs=len(places), pPcData=places)


def _configure(context: int, period: int, reasons: "ctypes.Array[c_uint32]", data: Any) -> None:
    values = {
        PERIOD: (period,),
        REASONS: (len(reasons), ctypes.addressof(reasons)),
        MODE: (CONTINUOUS,),
        START_STOP: (1,),
        DATA_BUFFER: (ctypes.addressof(data),),
        CARDS_BUFFER: (_CARDS_BUFFER_BYTES,),
    }
    settings = (Setting * len(values))(*(Setting(kind, 0, value) for kind, value in values.items()))
    invoke(
        "cuptiPCSamplingSetConfigurationAttribute",
        ctx=context,
        numAttributes=len(settings),
        pPCSamplingConfigurationInfo=settings,
    )


def _crc(cubin: bytes) -> int:
    params = Crc(ctypes.sizeof(Crc), len(cubin), cubin)
    call("cuptiGetCubinCrc", ctypes.byref(params))
    return int(params.cubinCrc)
