"""Do cp.async and TMA hide a tile's load behind arithmetic better than plain loads, and how many stages does that take?

Blocks of 256 threads stream 16 KiB tiles from DRAM through shared memory. Each thread reads words that another warp
copied, and does a chain of 32-bit integer multiply-adds on each, so that the sums can be checked exactly. A stage holds
one tile, and is refilled once the arithmetic on it is over: with one stage, nothing in a block overlaps. The second
stage of plain loads is in registers. The rate counts the bytes read, and both DRAM and the multipliers give a ceiling.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.load_hints import load_opcode
from gpuprobe.probes._common.random_buffer import far_past_l2, random_rows

THREADS, UNITS, MULTIPLIES_A_TRIP = 256, 4, 4
TILE_BYTES, BARRIER_BYTES, RESERVED_BYTES = 16 * UNITS * THREADS, 8, 1024  # the driver reserves the last for each block
FACTOR = 0x9E3779B1  # odd, so that multiplying loses no bit of a word
USUAL_MULTIPLIES = 8  # on an H200, enough to matter, and few enough to hide behind DRAM
COPIES = {"plain": load_opcode("cg", 16), "cp.async": "LDGSTS*.128", "tma": "UBLKCP*"}
NAMES = {"plain": "plain loads", "cp.async": "cp.async", "tma": "TMA"}


@dataclass(frozen=True)
class Case:
    """
    copy=plain: 16-byte loads into registers, and stores to shared memory
    copy=cp.async: each thread copies 16 bytes at a time, straight to shared memory
    copy=tma: one thread copies the whole tile, by cp.async.bulk
    stages: the tiles that a block holds or has asked for
    multiplies: the multiply-adds on each 4-byte word
    blocks: the blocks for each SM
    """

    copy: Literal["plain", "cp.async", "tma"] = "cp.async"
    stages: int = gp.between(1, 12, default=2)
    multiplies: int = gp.between(0, 256, default=USUAL_MULTIPLIES)
    blocks: Literal[1, 2, 3, 4] = 1

    def __post_init__(self) -> None:
        if self.copy == "plain" and self.stages > 2:
            raise ValueError("plain loads have one or two stages")
        if self.multiplies % MULTIPLIES_A_TRIP:
            raise ValueError(f"multiplies must be a multiple of {MULTIPLIES_A_TRIP}")

    @property
    def shared_bytes(self) -> int:
        return TILE_BYTES if self.copy == "plain" else self.stages * (TILE_BYTES + BARRIER_BYTES)


ALONE: gp.Where = {"blocks": 1, "multiplies": USUAL_MULTIPLIES}
CROWDED: gp.Where = {"blocks": 3, "multiplies": USUAL_MULTIPLIES}
PROBE = gp.define(Case)
PROBE.cases(copy=gp.EVERY, stages=(1, 2, 3, 4, 6))
PROBE.cases(copy=gp.EVERY, stages=(1, 2), blocks=3)
PROBE.cases(copy=gp.EVERY, stages=(1, 2, 4), multiplies=(0, 64))
PROBE.quick(stages=(1, 4))
PROBE.metric("gb_per_s", least_change=0.02)
PROBE.metric("tmultiplies_per_s", unit="T multiplies/s", better="higher", decimals=1, least_change=0.02)
PROBE.table("One block an SM, 8 multiplies a word", rows="stages", columns="copy", show="gb_per_s", where=ALONE)
PROBE.table("Three blocks an SM", rows="stages", columns="copy", show="gb_per_s", where=CROWDED)
PROBE.table(
    "By the arithmetic", rows=("multiplies", "stages"), columns="copy", where={"blocks": 1, "stages": (1, 2, 4)}
)
PROBE.plot("Rate against stages, with one block an SM and 8 multiplies a word", x="stages", series="copy", where=ALONE)


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    plain, tma, multiplies = case.copy == "plain", case.copy == "tma", MULTIPLIES_A_TRIP * 4 * UNITS
    loop: dict[str, int | range] = {COPIES[case.copy]: 1 if tma else UNITS, "STS.128": UNITS if plain else 0}
    # A few more multiplies may make addresses.
    loop |= {"LDS.128": UNITS, "BAR*": 1 if tma else 2, "IMAD": range(multiplies, multiplies + 8)}
    sass = gp.Sass(loop=loop, forbid=tuple(opcode for copy, opcode in COPIES.items() if copy != case.copy))
    defines, needs = {"THREADS": THREADS, "UNITS": UNITS, "STAGES": case.stages}, ("tma",) if tma else ()
    return gp.Kernel("transfer/async_copy.cu", case.copy.replace(".", "_"), sass, defines=defines, needs=needs)


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    if case.blocks * (case.shared_bytes + RESERVED_BYTES) > gpu.card.shared_per_sm:
        raise gp.Unsupported(f"an SM's shared memory cannot hold {case.blocks} x {case.stages} stages")
    grid, whole = gpu.card.sm_count * case.blocks, gpu.card.sm_count * 12  # every grid divides this many tiles
    count = far_past_l2(gpu.card) // TILE_BYTES // whole * whole
    tiles, tile_sums = random_rows(gpu, count, TILE_BYTES)
    weight = pow(FACTOR, case.multiplies, 1 << 32)
    added = sum(FACTOR**power for power in range(case.multiplies)) * (TILE_BYTES // 4) % (1 << 32)
    expected = (tile_sums * np.uint32(weight) + np.uint32(added)).reshape(-1, grid).sum(axis=0, dtype=np.uint32)
    sums = gpu.output((grid, THREADS), np.uint32)

    def figures(timed: gp.Timed) -> gp.Figures:
        rate = timed.tflops(tiles.size * case.multiplies, per_sm_clock=gpu.card.rates.integer.get("multiply"))
        return {"tmultiplies_per_s": rate} if case.multiplies else {}

    return gp.Trial(
        gpu.kernel(grid, THREADS, tiles, count // grid, FACTOR, case.multiplies, sums, shared=case.shared_bytes),
        check=lambda: gp.expect_equal(gpu.download(sums).sum(axis=1, dtype=np.uint32), expected, "the blocks' sums"),
        moved=tiles.nbytes,
        level="dram",
        figures=figures,
        timer=gp.Timer(batch=0.001, deadline=0.04),
    )


@PROBE.finding
def stages(results: gp.Results) -> str:
    def sentence(copy: str) -> str:
        rates = results.by("gb_per_s", "stages", copy=copy, **ALONE)
        if 1 not in rates or len(rates) < 2:
            return ""
        best = max(rates, key=rates.__getitem__)
        enough = min(one for one in rates if not results.beats("gb_per_s", stages=(best, one), copy=copy, **ALONE))
        if enough == 1:
            return f"More than one stage gains {NAMES[copy]} nothing."
        return (
            f"Give {NAMES[copy]} {enough} stages{', the most that were tried' * (enough == max(rates))}: "
            f"{rates[enough]:,.0f} GB/s, against {rates[1]:,.0f} with one."
        )

    copies = [copy for copy in results.by("gb_per_s", "copy", **ALONE) if copy != "plain"]
    advice = " ".join(filter(None, map(sentence, copies)))
    return advice and f"{advice} That is with one block an SM, 16 KiB tiles and 8 multiply-adds a word."


@PROBE.finding
def against_plain_loads(results: gp.Results) -> str:
    speed = results.speed("gb_per_s", copy=("cp.async", "plain"), stages=2, **ALONE)
    if results.beats("gb_per_s", copy=("cp.async", "plain"), stages=2, **ALONE):
        advice = "Prefer cp.async to holding the next tile in registers"
    else:
        advice = "If two stages are enough, plain loads that hold the next tile in registers will do"
    return (
        f"{advice}, at one block an SM and {USUAL_MULTIPLIES} multiply-adds a word: with two stages each, cp.async "
        f"is {speed} as plain loads."
    )


@PROBE.finding
def tma_against_cp_async(results: gp.Results) -> str:
    pair = {"copy": ("tma", "cp.async"), "stages": 4, **ALONE}
    advice = "Prefer TMA" if results.beats("gb_per_s", **pair) else "TMA gains no speed here"
    speed = results.speed("gb_per_s", **pair)
    return f"{advice}: with four stages each, it is {speed} as cp.async."


@PROBE.finding
def more_blocks(results: gp.Results) -> str:
    pair = {"blocks": (3, 1), "copy": "plain", "stages": 1, "multiplies": USUAL_MULTIPLIES}
    advice = (
        "More blocks on an SM also hide the loads"
        if results.beats("gb_per_s", **pair)
        else "More blocks on an SM do not help"
    )
    return f"{advice}: with one stage of plain loads, three are {results.speed('gb_per_s', **pair)} as one."


@PROBE.finding
def by_arithmetic(results: gp.Results) -> str:
    none, some, much = (
        results.speed("gb_per_s", stages=(4, 1), copy="cp.async", blocks=1, multiplies=count)
        for count in (0, USUAL_MULTIPLIES, 64)
    )
    return (
        f"What stages gain depends on the arithmetic: four of cp.async are {none} as one with none, {some} with "
        f"{USUAL_MULTIPLIES} multiply-adds a word, and {much} with 64."
    )
