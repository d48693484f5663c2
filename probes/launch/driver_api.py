"""How long do the driver's everyday calls take?

An allocation is timed together with its release: `alloc` on the device, `alloc-async` from the stream-ordered
pool once that holds enough memory, and `alloc-pinned` on the host. `module-load` loads a cubin and gets its kernel.
`ptx-jit` does that with PTX of the same function, in which a new random constant each time defeats the driver's
cache. Its time includes the driver's write to that cache. `ptx-cached` repeats one text. `context-create` makes a
further context in a process that has one. What each call makes is used afterwards, and the result checked.
The process holds other small allocations, as real ones do, so a small `alloc` needs no new memory from the system.

The calls go through ctypes. The cost of passing the same arguments to an idle C function is measured in turn,
taken out and shown.

Samples are taken on each CPU core in turn, passing over those that other work is slowing. `host_us` is their 2%
quantile, which is what a call costs when nothing disturbs it. `host_median_us` is their median, and also shows stalls.
Under `--repeat`, each figure is the geometric mean over three processes.
"""

import ctypes
import secrets
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.driver_calls import HOST_PROCESSES, Call, Script, declare_host_metrics, host_trial, wide

ALLOCATIONS = ("alloc", "alloc-async", "alloc-pinned")
OTHER_CALLS = ("pointer-attribute", "tensor-map", "module-load", "ptx-jit", "ptx-cached", "context-create")
FAST_ROUNDS = 50  # short samples, so that hundreds fit before the deadline
BOX = 16
WORDS = BOX * BOX
ROUNDS, MULTIPLIER, SALT = 256, 0x2C1B3C6D, 0x297A2D39


@dataclass(frozen=True)
class Case:
    """
    call=alloc: cuMemAlloc, then cuMemFree
    call=alloc-async: cuMemAllocAsync, then cuMemFreeAsync, from a pool that holds enough memory
    call=alloc-pinned: cuMemAllocHost, then cuMemFreeHost
    call=pointer-attribute: cuPointerGetAttribute
    call=tensor-map: cuTensorMapEncodeTiled
    call=module-load: loading a cubin and getting its kernel
    call=ptx-jit: the same from PTX that the driver has never seen
    call=ptx-cached: the same from PTX that is in the driver's cache
    call=context-create: cuCtxCreate in a process that has a context
    kib: the size of an allocation in KiB
    """

    call: Literal[
        "alloc",
        "alloc-async",
        "alloc-pinned",
        "pointer-attribute",
        "tensor-map",
        "module-load",
        "ptx-jit",
        "ptx-cached",
        "context-create",
    ] = "pointer-attribute"
    kib: int = gp.between(0, 1 << 20, default=0)

    def __post_init__(self) -> None:
        if (self.call in ALLOCATIONS) != (self.kib > 0):
            raise ValueError("kib is at least 1 for an allocation, and 0 for the other calls")


PROBE = gp.define(Case, revision=2, times_host=True, processes=HOST_PROCESSES)
PROBE.cases(call=ALLOCATIONS, kib=(4, 4096, 65536))
PROBE.cases(call=OTHER_CALLS)
PROBE.quick(Case("alloc", kib=4096), Case("module-load"))
declare_host_metrics(PROBE)
PROBE.table("Allocate and free", rows="call", columns="kib", show="host_us", where={"call": ALLOCATIONS})
PROBE.table("Every call", rows=("call", "kib"))
PROBE.plot("Allocate and free", x="kib", series="call", where={"call": ALLOCATIONS}, log_x=True, log_y=True)


@PROBE.kernel
def kernels(case: Case, target: gp.Target) -> list[gp.Kernel]:
    file, defines = "launch/driver_api.cu", {"ROUNDS": ROUNDS, "MULTIPLIER": MULTIPLIER, "SALT": SALT, "BOX": BOX}
    if case.call == "tensor-map":
        return [gp.Kernel(file, "store_box", gp.Sass(anywhere={"UTMASTG*": 1}), defines=defines, needs=("tma",))]
    if case.call == "module-load":
        return [gp.Kernel(file, "scramble", gp.Sass(anywhere={"IMAD*": range(ROUNDS, gp.SOME.stop)}), defines=defines)]
    return []


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    if case.call in ALLOCATIONS:
        return allocation_trial(case, gpu)
    others = {"pointer-attribute": pointer_trial, "tensor-map": tensor_map_trial, "context-create": context_trial}
    return others.get(case.call, module_trial)(case, gpu)


def random_words(gpu: gp.Gpu) -> NDArray[np.uint32]:
    return gpu.rng.integers(1 << 32, size=WORDS, dtype=np.uint32)


def expect_usable(address: int, words: NDArray[np.uint32]) -> None:
    """Data must survive a trip through the memory at `address`."""
    back = np.zeros_like(words)
    gp.cu.cuMemcpy(address, words.ctypes.data, words.nbytes)
    gp.cu.cuMemcpy(back.ctypes.data, address, words.nbytes)
    gp.expect_equal(back, words, "the allocated memory")


def allocation_trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    address, size, words = wide(0), case.kib << 10, random_words(gpu)
    name, free_name, more, rounds = {
        "alloc": ("cuMemAlloc_v2", "cuMemFree_v2", [], 4),
        "alloc-async": ("cuMemAllocAsync", "cuMemFreeAsync", [wide(gpu.stream)], 25),
        "alloc-pinned": ("cuMemAllocHost_v2", "cuMemFreeHost", [], 1),
    }[case.call]
    allocate, free = Call(name, ctypes.byref(address), wide(size), *more), Call(free_name, address, *more)

    def fill_pool() -> None:
        # The pool gives its memory back at every synchronisation, as between samples.
        if case.call == "alloc-async":
            allocate()
            free()

    def check() -> None:
        allocate()
        gpu.synchronize()
        expect_usable(address.value + size - words.nbytes, words)
        free()

    return host_trial(Script([allocate, free] * rounds, rounds, before=fill_pool), check)


def pointer_trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    array, kind = gpu.zeros(WORDS, np.uint32), ctypes.c_uint()
    attribute = int(gp.cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE)

    def check() -> None:
        gp.expect_equal(
            kind.value, int(gp.cu.CUmemorytype.CU_MEMORYTYPE_DEVICE), f"the memory type of {array.data.ptr:#x}"
        )
        kind.value = 0

    query = Call("cuPointerGetAttribute", ctypes.byref(kind), attribute, wide(array.data.ptr))
    return host_trial(Script([query] * FAST_ROUNDS, FAST_ROUNDS), check)


def tensor_map_trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    words, tensor = random_words(gpu), gpu.output((2 * BOX, 4 * BOX), np.uint32)
    on_device, room = gpu.upload(words), np.zeros(128 + 64, np.uint8)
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


def scramble_ptx(salt: int) -> bytes:
    """The `scramble` kernel. It is written here so that the driver's input does not depend on NVRTC."""
    one_round = f"mad.lo.u32 x, x, {MULTIPLIER:#010x}, {salt:#010x}; shr.u32 t, x, 15; xor.b32 x, x, t;\n"
    return (
        ".version 7.0\n.target sm_80\n.address_size 64\n"
        ".visible .entry scramble(.param .u64 source, .param .u64 result) {\n"
        ".reg .u32 x, t; .reg .u64 p;\n"
        "ld.param.u64 p, [source]; mov.u32 t, %tid.x; mad.wide.u32 p, t, 4, p; ld.u32 x, [p];\n"
        f"{one_round * ROUNDS}"
        "ld.param.u64 p, [result]; mov.u32 t, %tid.x; mad.wide.u32 p, t, 4, p; st.u32 [p], x;\n"
        "ret;\n}\n"
    ).encode()


def scrambled(words: NDArray[np.uint32], salt: int) -> NDArray[np.uint32]:
    for _ in range(ROUNDS):
        words = words * np.uint32(MULTIPLIER) + np.uint32(salt)
        words ^= words >> 15
    return words


def module_trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    words, out, salt = random_words(gpu), gpu.output(WORDS, np.uint32), SALT
    cubins = [gpu.machine_code(one).binary for one in gpu.kernels]
    image = ctypes.create_string_buffer(cubins[0] if cubins else scramble_ptx(salt))
    module, function, on_device = wide(0), wide(0), gpu.upload(words)

    def change_text() -> None:
        nonlocal salt
        if case.call == "ptx-jit":
            salt = secrets.randbits(32)  # not seeded, since the cache outlives the process
            image.value = scramble_ptx(salt)

    def run_and_unload() -> None:
        arguments = ((on_device.data.ptr, out.data.ptr), (ctypes.c_void_p, ctypes.c_void_p))
        gp.cu.cuLaunchKernel(function.value, 1, 1, 1, WORDS, 1, 1, 0, gpu.stream, arguments, 0)
        gpu.synchronize()
        gp.cu.cuModuleUnload(module.value)

    calls = [
        Call("cuModuleLoadData", ctypes.byref(module), image),
        Call("cuModuleGetFunction", ctypes.byref(function), module, b"scramble"),  # under lazy loading, the upload
    ]
    script = Script(calls, before=change_text, after=run_and_unload)
    return host_trial(script, lambda: gp.expect_equal(gpu.download(out), scrambled(words, salt)))


def context_trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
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
    plain, pooled, pinned = results.each("host_us", call=ALLOCATIONS, kib=4096)
    helps = results.beats("host_us", call=("alloc-async", "alloc"), kib=4096)
    advice = "Allocate with cuMemAllocAsync" if helps else "cuMemAllocAsync gains nothing here"
    return (
        f"{advice}: allocating and freeing 4 MiB takes {pooled:.1f} us from its pool, against {plain:,.0f} us with "
        f"cuMemAlloc. Pinned host memory takes {pinned:,.0f} us."
    )


@PROBE.finding
def short_calls(results: gp.Results) -> str:
    query, encode = results.each("host_us", call=("pointer-attribute", "tensor-map"))
    return f"A pointer query takes {query * 1e3:.0f} ns, and encoding a tensor map {encode * 1e3:.0f} ns."


@PROBE.finding
def loading(results: gp.Results) -> str:
    cubin, new, cached = (us / 1e3 for us in results.each("host_us", call=("module-load", "ptx-jit", "ptx-cached")))
    return (
        f"A kernel loads in {cubin:.2f} ms from a cubin, {new:.1f} ms from new PTX and {cached:.2f} ms from cached PTX."
    )


@PROBE.finding
def new_context(results: gp.Results) -> str:
    return f"A further context takes {results.value('host_us', call='context-create') / 1e3:,.0f} ms to create."
