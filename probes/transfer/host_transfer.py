"""How fast does data move between the card and the host, or another card?

Random bytes are copied and the stream is waited for, timed on the CPU, so a small size gives the latency and a
large one the bandwidth. `both` copies each way at once on two streams and counts both. Python's cost is measured
and taken out. The same buffers serve every copy, so the CPU's caches can help a pageable one. Pageable
memory starts on a 2 MiB boundary, in huge pages where the system grants them, and is not bound to a NUMA node.

`memory=peer` copies to and from the first other card that this one can reach, and opens a context on it. With one
card it is unsupported. The peer cases have never run on real hardware.

The cases take turns throughout the run, each turn on a CPU core that other work leaves free. `host_us` and `gb_per_s`
come from their 2% quantile, so they are those of an undisturbed copy from the best core tried. `host_median_us` is
their median, and also shows stalls.
"""

import ctypes
import weakref
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.driver_calls import (
    HOST_LEAST_CHANGE,
    Call,
    Script,
    declare_host_metrics,
    host_trial,
    wide,
)

SMALL_KIB, LARGE_KIB = 4, 64 << 10
SAMPLE_KIB, MOST_ROUNDS = 2 << 10, 12  # short samples, so that several fit in a turn
HUGE_PAGE_BYTES = 2 << 20
ONE_WAY = ("to-device", "from-device")


@dataclass(frozen=True)
class Case:
    """
    memory=pinned: page-locked host memory, from cuMemAllocHost
    memory=pageable: ordinary host memory
    memory=peer: another card's memory
    direction=both: a copy each way at once, on two streams, with both counted
    kib: the size of a copy in KiB
    """

    memory: Literal["pinned", "pageable", "peer"] = "pinned"
    direction: Literal["to-device", "from-device", "both"] = "to-device"
    kib: int = gp.between(1, 1 << 20, default=LARGE_KIB)

    def __post_init__(self) -> None:
        if (self.memory, self.direction) == ("pageable", "both"):
            raise ValueError("a pageable copy holds the CPU, so one thread cannot run two at once")


PROBE = gp.define(Case, revision=2, times_host=True, interleaved=True, processes=2)
PROBE.cases(memory=("pinned", "pageable"), direction=ONE_WAY, kib=(SMALL_KIB, 64, 1 << 10, 8 << 10, LARGE_KIB))
PROBE.cases(direction="both")
PROBE.cases(memory="peer", direction=ONE_WAY, kib=(SMALL_KIB, LARGE_KIB))
PROBE.quick(direction=ONE_WAY)
PROBE.metric("gb_per_s", decimals=1, least_change=HOST_LEAST_CHANGE)
declare_host_metrics(PROBE, decimals=1)
PROBE.table("Copies of 64 MiB", rows="memory", columns="direction", show="gb_per_s", where={"kib": LARGE_KIB})
PROBE.table("Every size", rows=("memory", "direction", "kib"))
PROBE.plot("Bandwidth against size", x="kib", series=("memory", "direction"), where={"direction": ONE_WAY}, log_x=True)
PROBE.headline("Host to device", "gb_per_s", where={"memory": "pinned", "direction": "to-device"})
PROBE.headline("Device to host", "gb_per_s", where={"memory": "pinned", "direction": "from-device"})


class HostBuffer:
    copy_in, copy_out = "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2"

    def __init__(self, words: int, *, pinned: bool) -> None:
        if pinned:
            address = int(gp.cu.cuMemAllocHost(4 * words))
            weakref.finalize(self, gp.cu.cuMemFreeHost, address)
            self._words = np.ctypeslib.as_array((ctypes.c_uint32 * words).from_address(address))
        else:
            # The same alignment in every process. From 4 MiB on, NumPy also asks for huge pages.
            room = np.empty(4 * words + 2 * HUGE_PAGE_BYTES, np.uint8)
            self._words = room[-room.ctypes.data % HUGE_PAGE_BYTES :][: 4 * words].view(np.uint32)
        self.address = self._words.ctypes.data

    def write(self, words: NDArray[np.uint32] | int) -> None:
        self._words[:] = words

    def read(self) -> NDArray[np.uint32]:
        return self._words


class PeerBuffer:
    copy_in = copy_out = "cuMemcpyDtoDAsync_v2"

    def __init__(self, words: int) -> None:
        own = gp.cu.cuCtxGetDevice()
        others = (gp.cu.cuDeviceGet(index) for index in range(gp.cu.cuDeviceGetCount()) if index != int(own))
        peer = next((other for other in others if gp.cu.cuDeviceCanAccessPeer(own, other)), None)
        if peer is None:
            raise gp.Unsupported("needs a second card with peer access")
        context = gp.cu.cuDevicePrimaryCtxRetain(peer)
        weakref.finalize(self, gp.cu.cuDevicePrimaryCtxRelease, peer)
        enable = Call("cuCtxEnablePeerAccess", wide(context), 0)
        if enable.status() not in (0, gp.cu.CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED):
            raise gp.Unsupported("the driver refused peer access")
        gp.cu.cuCtxPushCurrent(context)
        try:
            self.address, self._words = int(gp.cu.cuMemAlloc(4 * words)), words
        finally:
            gp.cu.cuCtxPopCurrent()
        weakref.finalize(self, gp.cu.cuMemFree, self.address)

    def write(self, words: NDArray[np.uint32] | int) -> None:
        whole = np.full(self._words, words, np.uint32)
        gp.cu.cuMemcpyHtoD(self.address, whole.ctypes.data, whole.nbytes)
        self.read()  # the copy may return before its last bytes arrive

    def read(self) -> NDArray[np.uint32]:
        words = np.empty(self._words, np.uint32)
        gp.cu.cuMemcpyDtoH(words.ctypes.data, self.address, words.nbytes)
        return words


class Copy:
    """One direction, with its own buffers and stream."""

    def __init__(self, gpu: gp.Gpu, memory: str, words: int, *, to_device: bool) -> None:
        self._gpu, self._to_device = gpu, to_device
        self._far = PeerBuffer(words) if memory == "peer" else HostBuffer(words, pinned=memory == "pinned")
        source = gpu.random_words(words)
        self._expected = gpu.download(source)
        self._near = gpu.output(words, np.uint32) if to_device else source
        self._far.write(self._expected if to_device else 0)
        stream = gp.cu.cuStreamCreate(gp.cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        weakref.finalize(self, gp.cu.cuStreamDestroy, stream)
        near, far = wide(self._near.data.ptr), wide(self._far.address)
        name, *ends = (self._far.copy_in, near, far) if to_device else (self._far.copy_out, far, near)
        self.start = Call(name, *ends, wide(4 * words), wide(stream))
        self.wait = Call("cuStreamSynchronize", wide(stream))

    def check(self) -> None:
        if self._to_device:
            gp.expect_equal(self._gpu.download(self._near), self._expected, "the copy on the device")
        else:
            gp.expect_equal(self._far.read(), self._expected, "the copy from the device")
            self._far.write(0)


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    ways = {"to-device": [True], "from-device": [False], "both": [True, False]}[case.direction]
    copies = [Copy(gpu, case.memory, case.kib << 8, to_device=way) for way in ways]
    rounds = max(1, min(MOST_ROUNDS, SAMPLE_KIB // case.kib))
    calls = [copy.start for copy in copies] + [copy.wait for copy in copies]

    def check() -> None:
        for copy in copies:
            copy.check()

    # The copies' streams do not wait for the harness's, which overwrites the outputs.
    script = Script(calls * rounds, rounds, before=gpu.synchronize)
    return host_trial(script, check, lambda seconds: {"gb_per_s": len(copies) * (case.kib << 10) / seconds / 1e9})


@PROBE.finding
def bandwidth(results: gp.Results) -> str:
    pair: gp.Where = {"memory": ("pinned", "pageable"), "kib": LARGE_KIB}
    there, back = (results.each("gb_per_s", **pair, direction=way) for way in ONE_WAY)
    helps = all(results.beats("gb_per_s", **pair, direction=way) for way in ONE_WAY)
    return (
        f"{'Pin host memory' if helps else 'Pinning host memory does not gain both ways'}: pinned copies of 64 MiB run "
        f"at {there[0]:.1f} GB/s to the card and {back[0]:.1f} from it, and pageable ones at {there[1]:.1f} and "
        f"{back[1]:.1f}."
    )


@PROBE.finding
def duplex(results: gp.Results) -> str:
    both, one = results.each("gb_per_s", direction=("both", ONE_WAY), memory="pinned", kib=LARGE_KIB)
    return f"Both ways at once, pinned memory moves {both:.1f} GB/s: {both / one:.2f}x the faster single direction."


@PROBE.finding
def latency(results: gp.Results) -> str:
    there, back = results.each("host_us", direction=ONE_WAY, memory="pinned", kib=SMALL_KIB)
    return f"A pinned copy of {SMALL_KIB} KiB, waited for, takes {there:.1f} us to the card and {back:.1f} us from it."


@PROBE.finding
def peer_bandwidth(results: gp.Results) -> str:
    return f"Peer to peer reaches {results.value('gb_per_s', memory='peer', direction=ONE_WAY):.1f} GB/s one way."
