"""Do the cache configuration and the shared-memory carveout change how much L1 a kernel gets?

Each case applies one setting to a pointer-chasing kernel, and runs it over rings that grow in steps of 8 KiB. The
L1 size is the largest ring up to which latency stays within 25% of that of the smallest. That is a lower bound, up to
20 KiB short, and a gap of a step or two between two runs shows no difference in hardware: `memory-latency` finds the
largest L1 more closely.
`prefer-*` are the choices of `cudaFuncSetCacheConfig`, and `carveout` is
`cudaFuncAttributePreferredSharedMemoryCarveout`, both set through the driver API. `allocate` sets nothing, and
launches with `percent` of the most shared memory that a block may have.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.bulk_data import in_order
from gpuprobe.probes._common.pointer_ring import CHASE, LINK, THREADS, UNROLL, Chase
from gpuprobe.probes._common.wording import listed

STEP_KIB, NO_PREFERENCE = 8, -1
CACHE_CONFIGS = {"prefer-l1": "L1", "prefer-equal": "EQUAL", "prefer-shared": "SHARED"}
BY_NAME, BY_PERCENT = ("default", *CACHE_CONFIGS), ("carveout", "allocate", "granted")
RESERVED_BYTES = 1024  # of shared memory, for each block


@dataclass(frozen=True)
class Case:
    """
    setting=default: no preference is set
    setting=prefer-l1: cudaFuncCachePreferL1
    setting=prefer-equal: cudaFuncCachePreferEqual
    setting=prefer-shared: cudaFuncCachePreferShared
    setting=carveout: cudaFuncAttributePreferredSharedMemoryCarveout
    setting=allocate: no preference, but the block really takes shared memory
    setting=granted: carveout, with the shared memory that the driver then plans for
    percent: the share of the most shared memory that is preferred or taken
    """

    setting: Literal["default", "prefer-l1", "prefer-equal", "prefer-shared", "carveout", "allocate", "granted"] = (
        "default"
    )
    percent: int = gp.between(0, 100, default=0)

    def __post_init__(self) -> None:
        if self.percent and self.setting not in BY_PERCENT:
            raise ValueError("only carveout, allocate and granted take a percent")


PROBE = gp.define(Case)
PROBE.cases(setting=BY_NAME)
PROBE.cases(setting=("carveout", "allocate"), percent=(0, 10, 25, 50, 75, 100))
PROBE.cases(setting="granted", percent=(1, 4, 8, 15, 29, 45, 59, 73, 87))  # each asks for just over the size before
PROBE.quick(setting=("default", "prefer-shared"))
PROBE.metric("l1_kib", unit="KiB", title="L1", decimals=0, least_change=0.1)  # it moves in steps of STEP_KIB
PROBE.metric("hit_cycles", least_change=0.03)
PROBE.metric("shared_kib", unit="KiB", title="shared memory", decimals=0)
PROBE.table("Cache configuration", rows="setting", where={"setting": BY_NAME})
PROBE.table(
    "By shared memory's share",
    rows="percent",
    columns="setting",
    show=("l1_kib", "shared_kib"),
    where={"setting": BY_PERCENT},
)
PROBE.plot("L1 size against shared memory's share", x="percent", series="setting", where={"setting": BY_PERCENT})


@PROBE.kernel
def kernels(case: Case, target: gp.Target) -> list[gp.Kernel]:
    return [LINK, CHASE]


def apply(case: Case, gpu: gp.CaseGpu) -> None:
    """Sets both preferences, since a function keeps those of the case before."""
    function, config = gpu.function(CHASE), CACHE_CONFIGS.get(case.setting, "NONE")
    carveout = gp.cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
    gp.cu.cuFuncSetCacheConfig(function, getattr(gp.cu.CUfunc_cache, f"CU_FUNC_CACHE_PREFER_{config}"))
    gp.cu.cuFuncSetAttribute(
        function, carveout, case.percent if case.setting in ("carveout", "granted") else NO_PREFERENCE
    )


def granted_kib(gpu: gp.CaseGpu) -> float:
    """The most that small blocks fill together. A large block would make the driver grant more."""
    function, fit = gp.cu.CUfunction(gpu.function(CHASE)), gp.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
    return float(max(size * fit(function, 32, size - RESERVED_BYTES) for size in range(2048, 8193, 128)) / 1024)


def fill_the_array(shared_kib: float, l1_kib: int, card: gp.Card) -> bool:
    """The array is at most 32 KiB larger than the most shared memory, and a ring finds up to 20 KiB less L1."""
    return 0 <= shared_kib + l1_kib - card.shared_per_sm / 1024 <= 32


def largest_ring_that_hits(cycles_by_kib: Mapping[int, float]) -> int:
    sizes = sorted(cycles_by_kib)
    return max(takewhile(lambda kib: cycles_by_kib[kib] <= 1.25 * cycles_by_kib[sizes[0]], sizes))


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    apply(case, gpu)
    shared = gpu.card.shared_per_block * case.percent // 100 if case.setting == "allocate" else 0
    # The array that L1 and shared memory divide is somewhat larger than the most shared memory.
    sizes = (STEP_KIB // 2, *range(STEP_KIB, (gpu.card.shared_per_sm >> 10) * 4 // 3, STEP_KIB))
    # The block loads its first lines in no set order. If only some were timed, those might be the ones that stayed.
    chases = {kib: Chase(gpu, kib << 10, trips=THREADS // UNROLL + 1, shared=shared) for kib in sizes}
    granted = {"shared_kib": granted_kib(gpu)} if case.setting == "granted" else {}

    def check() -> None:
        for chase in chases.values():
            chase.check()
        for kib in granted.values():  # the driver's plan must be what the card did
            in_l1 = largest_ring_that_hits({size: chase.cycles() for size, chase in chases.items()})
            gp.expect(fill_the_array(kib, in_l1, gpu.card), f"L1 held {in_l1} KiB beside {kib:g} KiB of shared memory")

    def figures(timed: gp.Timed) -> gp.Figures:
        cycles = {kib: chase.cycles() for kib, chase in chases.items()}
        return {"l1_kib": largest_ring_that_hits(cycles), "hit_cycles": cycles[sizes[0]], **granted}

    step = in_order([chase.step for chase in chases.values()])
    return gp.Trial(step, check=check, figures=figures, timer=gp.Timer(deadline=0.06))


def verdict(sizes: list[float]) -> str:
    return "does change L1" if max(sizes) - min(sizes) > STEP_KIB else "leaves L1 as it is"


@PROBE.finding
def cache_config(results: gp.Results) -> str:
    sizes = results.each("l1_kib", setting=BY_NAME)
    return (
        "cudaFuncSetCacheConfig {}: a kernel gets at least {:.0f} KiB with no preference, "
        "{:.0f} with PreferL1, {:.0f} with PreferEqual and {:.0f} with PreferShared."
    ).format(verdict(sizes), *sizes)


@PROBE.finding
def carveout(results: gp.Results) -> str:
    none, half, full = sizes = results.each("l1_kib", percent=(0, 50, 100), setting="carveout")
    return (
        f"The carveout attribute {verdict(sizes)}: at least {none:.0f} KiB at 0%, {half:.0f} at 50% and {full:.0f} "
        "at 100%."
    )


@PROBE.finding
def allocation(results: gp.Results) -> str:
    half, full = results.each("l1_kib", percent=(50, 100), setting="allocate")
    return (
        f"A block leaves at least {half:.0f} KiB of L1 if it takes half of shared memory, and {full:.0f} KiB if it "
        "takes all."
    )


@PROBE.finding
def sizes_granted(results: gp.Results) -> str:
    sizes = listed([f"{kib:g}" for kib in sorted(set(results.values("shared_kib")))])
    return f"Plan shared memory around the sizes that a carveout can have: the percentages tried gave {sizes} KiB."
