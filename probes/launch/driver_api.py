"""How long do the driver's everyday calls take?

What a call makes is used afterwards, and the result checked. An allocation, a stream or an event is timed together with
its release. The process holds other small allocations, as real ones do, so a small `alloc` needs no new memory from the
system. `ptx-jit` puts a new random constant in its PTX each time, which defeats the driver's cache; its time includes
the write to that cache. `init`, `first-context` and `ipc-open` are timed in a new process while this one has the card
open, so they leave out the waking of a card that has no persistence mode.

The calls go through ctypes. The cost of passing the same arguments to an idle C function is measured in turn,
taken out and shown. That is too coarse for a call as short as a pointer query: a loop in C takes about 30 ns less, and
through ctypes a process may pay another 22 ns or 44 ns, by its luck and its driver.

The cases take turns throughout the run, each turn on a CPU core that other work leaves free. `host_us` is their 2%
quantile, which is what a call costs when nothing disturbs it. `host_median_us` is their median, and also shows stalls.
"""

import ctypes
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.driver_calls import Call, Script, declare_host_metrics, host_trial, wide
from gpuprobe.probes.launch import _loading, _memory_calls, _start_up
from gpuprobe.probes.launch._memory_calls import BOX, FAST_ROUNDS, WORDS, expect_usable, random_words, words_on_device

Allocation = Literal["alloc", "alloc-async", "alloc-pinned", "register", "virtual-map"]
Query = Literal["pointer-attribute", "pointer-pinned", "pointer-pageable"]
Loading = Literal["module-load", "first-launch", "ptx-jit", "ptx-cached"]
Handle = Literal["stream-create", "event-create"]
StartUp = Literal["init", "first-context", "ipc-open"]
ALLOCATIONS = get_args(Allocation)


@dataclass(frozen=True)
class Case:
    """
    call=alloc: cuMemAlloc, then cuMemFree
    call=alloc-async: cuMemAllocAsync, then cuMemFreeAsync, from a pool that holds enough memory
    call=alloc-pinned: cuMemAllocHost, then cuMemFreeHost
    call=register: cuMemHostRegister of ordinary host memory, then cuMemHostUnregister
    call=virtual-map: cuMemCreate, cuMemMap and cuMemSetAccess in whole pages, then cuMemUnmap and cuMemRelease
    call=pointer-attribute: a pointer query on device memory (cuPointerGetAttribute)
    call=pointer-pinned: a pointer query on pinned host memory (cuPointerGetAttributes)
    call=pointer-pageable: a pointer query on ordinary host memory (cuPointerGetAttributes)
    call=tensor-map: encoding a tensor map (cuTensorMapEncodeTiled)
    call=module-load: loading a cubin and getting its kernel
    call=first-launch: the first launch of a lazily loaded kernel, waited for
    call=ptx-jit: loading PTX that the driver has never seen
    call=ptx-cached: loading PTX that is in the driver's cache
    call=stream-create: creating and destroying a stream
    call=event-create: creating and destroying an event
    call=init: starting CUDA in a new process (cuInit)
    call=first-context: making a process's first context
    call=context-create: making a further context (cuCtxCreate)
    call=ipc-open: opening and closing another process's IPC handle
    kib: the size of an allocation in KiB
    """

    call: Literal[Allocation, Query, "tensor-map", Loading, Handle, StartUp, "context-create"] = "pointer-attribute"
    kib: int = gp.between(0, 1 << 20, default=0)

    def __post_init__(self) -> None:
        if (self.call in ALLOCATIONS) != (self.kib > 0):
            raise ValueError("kib is at least 1 for an allocation, and 0 for the other calls")


PROBE = gp.define(Case, revision=2, times_host=True, interleaved=True, processes=2)
PROBE.cases(call=ALLOCATIONS, kib=(4, 4096, 65536))
PROBE.cases(call=gp.EVERY)
PROBE.quick(Case("alloc", kib=4096), Case("module-load"))
declare_host_metrics(PROBE)
PROBE.table("Allocate and free", rows="call", columns="kib", show="host_us", where={"call": ALLOCATIONS})
PROBE.table("Every call", rows=("call", "kib"))
PROBE.plot("Allocate and free", x="kib", series="call", where={"call": ALLOCATIONS}, log_x=True, log_y=True)


@PROBE.kernel
def kernels(case: Case, target: gp.Target) -> list[gp.Kernel]:
    file, defines = "launch/driver_api.cu", {**_loading.DEFINES, "BOX": BOX}
    if case.call == "tensor-map":
        return [gp.Kernel(file, "store_box", gp.Sass(anywhere={"UTMASTG*": 1}), defines=defines, needs=("tma",))]
    if case.call in ("module-load", "first-launch"):
        return [
            gp.Kernel(
                file, "scramble", gp.Sass(anywhere={"IMAD*": range(_loading.ROUNDS, gp.SOME.stop)}), defines=defines
            )
        ]
    return []


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    if case.call in ALLOCATIONS:
        return _memory_calls.allocation_trial(case.call, case.kib << 10, gpu)
    for calls, trial_of in (
        (Query, _memory_calls.pointer_trial),
        (Loading, _loading.loading_trial),
        (Handle, handle_trial),
        (StartUp, _start_up.start_up_trial),
    ):
        if case.call in get_args(calls):
            return trial_of(case.call, gpu)
    return tensor_map_trial(gpu) if case.call == "tensor-map" else context_trial(gpu)


def handle_trial(call: str, gpu: gp.CaseGpu) -> gp.Trial:
    handle, is_stream, rounds = wide(0), call == "stream-create", 10
    kind, flags = ("Stream", gp.cu.CUstream_flags.CU_STREAM_NON_BLOCKING) if is_stream else ("Event", 0)
    create, destroy = Call(f"cu{kind}Create", ctypes.byref(handle), int(flags)), Call(f"cu{kind}Destroy_v2", handle)
    (words, source), copy = words_on_device(gpu), gpu.output(WORDS, np.uint32)

    def check() -> None:
        """Waiting for the new stream or event must be waiting for a copy."""
        create()
        gp.cu.cuMemcpyDtoDAsync(copy.data.ptr, source.data.ptr, words.nbytes, handle.value if is_stream else gpu.stream)
        if not is_stream:
            gp.cu.cuEventRecord(handle.value, gpu.stream)
        Call(f"cu{kind}Synchronize", handle)()
        destroy()
        gp.expect_equal(gpu.download(copy), words, "the copy")

    return host_trial(Script([create, destroy] * rounds, rounds), check)


def tensor_map_trial(gpu: gp.CaseGpu) -> gp.Trial:
    (words, on_device), tensor = words_on_device(gpu), gpu.output((2 * BOX, 4 * BOX), np.uint32)
    room = np.zeros(128 + 64, np.uint8)
    encoded = room[-room.ctypes.data % 64 :][:128]
    encode = Call(
        "cuTensorMapEncodeTiled",
        wide(encoded.ctypes.data),
        int(gp.cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT32),
        2,
        wide(tensor.data.ptr),
        (ctypes.c_uint64 * 2)(*reversed(tensor.shape)),
        (ctypes.c_uint64 * 1)(tensor.strides[0]),
        (ctypes.c_uint32 * 2)(BOX, BOX),
        (ctypes.c_uint32 * 2)(1, 1),
        *[0] * 4,  # no interleave, swizzle, L2 promotion or NaN fill
    )

    def check() -> None:
        gp.expect(encoded.any(), "no tensor map was written")
        gpu.kernel(1, WORDS, encoded, on_device)()
        gp.expect_equal(gpu.download(tensor)[:BOX, :BOX].ravel(), words, "the box stored through the map")
        encoded[:] = 0

    return host_trial(Script([encode] * FAST_ROUNDS, FAST_ROUNDS), check)


def context_trial(gpu: gp.CaseGpu) -> gp.Trial:
    context, ours, words = wide(0), int(gp.cu.cuCtxGetCurrent()), random_words(gpu)

    def use_and_destroy() -> None:
        try:
            gp.expect(int(gp.cu.cuCtxGetCurrent()) == context.value != ours, "no new context became current")
            expect_usable(int(gp.cu.cuMemAlloc(words.nbytes)), words)
        finally:
            gp.cu.cuCtxDestroy(context.value)

    def check() -> None:
        gp.expect(int(gp.cu.cuCtxGetCurrent()) == ours, "the first context did not become current again")

    create = Call("cuCtxCreate_v2", ctypes.byref(context), 0, int(gp.cu.cuCtxGetDevice()))
    return host_trial(Script([create], after=use_and_destroy), check)


@PROBE.finding
def allocations(results: gp.Results) -> str:
    plain, pooled, pinned = results.each("host_us", call=("alloc", "alloc-async", "alloc-pinned"), kib=4096)
    helps = results.beats("host_us", call=("alloc-async", "alloc"), kib=4096)
    advice = "Allocate with cuMemAllocAsync" if helps else "cuMemAllocAsync gains nothing here"
    return (
        f"{advice}: allocating and freeing 4 MiB takes {pooled:.1f} us from its pool, against {plain:,.0f} us with "
        f"cuMemAlloc. Pinned host memory takes {pinned:,.0f} us."
    )


@PROBE.finding
def short_calls(results: gp.Results) -> str:
    query, encode = results.each("host_us", call=("pointer-attribute", "tensor-map"))
    return f"From Python, a pointer query adds {query * 1e3:.0f} ns, and encoding a tensor map {encode * 1e3:.0f} ns."


@PROBE.finding
def loading(results: gp.Results) -> str:
    cubin, new, cached = (us / 1e3 for us in results.each("host_us", call=("module-load", "ptx-jit", "ptx-cached")))
    return (
        f"A kernel loads in {cubin:.2f} ms from a cubin, {new:.1f} ms from new PTX and {cached:.2f} ms from cached PTX."
    )


@PROBE.finding
def start_up(results: gp.Results) -> str:
    init, context = (us / 1e3 for us in results.each("host_us", call=("init", "first-context")))
    return f"A new process spends {init:,.0f} ms in cuInit, and {context:,.0f} ms on its first context."


@PROBE.finding
def new_context(results: gp.Results) -> str:
    return f"A further context takes {results.value('host_us', call='context-create') / 1e3:,.0f} ms to create."
