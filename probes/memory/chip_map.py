"""Where does each SM of this card sit, and what do reads from its own side of L2 gain?

A cluster stays within one GPC, so SMs that ever share a cluster of 2 to 8 blocks are in the same one. These are the
GPCs as clusters see them: TPCs that join no cluster of more than 2 are drawn apart. GPCs are counted only if they
hold as many clusters of each size as the driver says that the card does. A TPC is an even SM and the next, and TPCs are
counted only if clusters of 2 pair the SMs that way too.

Every SM then times atomics, since an atomic goes to the side of L2 that owns the address. It takes 512 sectors of one
2 MiB page, and three of every page. The card has two sides only if the SMs and the sectors both fall into two distinct
groups, and far is at least 15% slower than near. The 512 choose, among all 65,536, the parity of address bits that best
gives a sector's side, and the three give their page's own bit. That rule is judged on 1,024 other sectors of all pages.

Near, mixed and far reads run the same kernel on the same SMs, and differ only in which SMs get which addresses. Each
side reads half of the bytes, however many SMs it has. The reads run only if the rule was right 99 times in 100.
Power is the whole card's on random data, in a burst that can pass its limit.

The map is this card's own, so it is drawn and not compared. The note `map` holds it as CSV, with a line for each SM:
its GPC (0 if it joins no large cluster), its side, and the cycles of its atomics to each side.
"""

from dataclasses import dataclass, replace
from typing import Literal, NoReturn

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.bulk_data import expect_total
from gpuprobe.probes._common.wording import listed
from gpuprobe.probes.memory._chip_layout import PAGE_BYTES, run_bytes
from gpuprobe.probes.memory._chip_survey import (
    READ_HALVES,
    SIGN_IN,
    THREADS,
    TIME_ATOMICS,
    TIME_LOADS,
    Atomics,
    Chip,
    sum_of_words,
    survey,
)

LEAST_PREDICTED = 0.99
LINE_BYTES, LOADS, LOAD_PAGES = 128, 128, 8  # few pages, so that few loads miss the TLB
L2_PASSES = 64
STREAMS = ("dram-stream", "l2-stream")
TIMER = gp.Timer(batch=0, deadline=0.01)


@dataclass(frozen=True)
class Case:
    """
    part=chip: the counts of GPCs, TPCs and sides, and the rule for an address's side
    part=dram-load: loads from DRAM, each of which waits for the last
    part=dram-stream: the whole card reads an array that is far larger than L2
    part=l2-stream: the whole card rereads an array of three quarters of L2
    reads=near: each SM reads only addresses of its own side of L2
    reads=mixed: half of an SM's reads are of its own side, as in any kernel that ignores the sides
    reads=far: each SM reads only addresses of the other side
    """

    part: Literal["chip", "dram-load", "dram-stream", "l2-stream"] = "chip"
    reads: Literal["near", "mixed", "far"] = "mixed"

    def __post_init__(self) -> None:
        if self.part == "chip" and self.reads != "mixed":
            raise ValueError("part=chip times both sides")


READING: gp.Where = {"part": ("dram-load", *STREAMS)}
CHIP: gp.Where = {"part": "chip"}
PROBE = gp.define(Case, times_host=True)  # compiling in the background would leave the card idle between samples
PROBE.cases(Case())
PROBE.cases(part=("dram-load", "dram-stream"), reads=gp.EVERY)
PROBE.cases(part="l2-stream", reads=("near", "far"))
PROBE.quick(Case())
PROBE.metric("cycles", least_change=0.05)
PROBE.metric("gb_per_s", least_change=0.04)
PROBE.metric("watts", least_change=0.05)
PROBE.metric("pj_per_byte", least_change=0.05)
PROBE.metric("predicted", unit="%", title="sides predicted", decimals=1)
for count in ("GPCs", "TPCs", "sides"):
    PROBE.metric(count.lower(), unit="", title=count, decimals=0)
for side in ("near", "far"):
    PROBE.metric(f"{side}_side", unit="cycles", title=f"atomic to the {side} side", decimals=0, least_change=0.05)
PROBE.table("By side", rows=("part", "reads"), show=("cycles", "gb_per_s", "watts", "pj_per_byte"), where=READING)
PROBE.table("The chip", rows="part", show=("gpcs", "tpcs", "sides", "near_side", "far_side", "predicted"), where=CHIP)
PROBE.plot("Where each SM sits", x="part", y="sides", where=CHIP, kind="chip")
PROBE.plot("Energy of a byte read", x="part", y="pj_per_byte", series="reads", where={"part": STREAMS})


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> list[gp.Kernel]:
    timed = [READ_HALVES] if case.part in STREAMS else [TIME_LOADS] if case.part == "dram-load" else []
    return [*timed, TIME_ATOMICS, SIGN_IN]


def map_text(chip: Chip) -> str:
    sms = np.arange(len(chip.gpcs))
    columns = {"sm": sms, "tpc": sms // 2, "gpc": chip.gpcs}
    if chip.sides.are_real:
        columns["side"] = chip.sides.of_sms
        columns |= {f"to_side_{side}": chip.cycles[:, chip.fresh_sides == side].mean(axis=1) for side in (0, 1)}
    else:
        columns["to_l2"] = chip.cycles.mean(axis=1)
    lines = (",".join(f"{value:.0f}" for value in row) for row in zip(*columns.values(), strict=True))
    return "\n".join([",".join(columns), *lines])


def whole_chip(case: Case, chip: Chip, gpu: gp.CaseGpu) -> gp.Trial:
    atomics, sizes = Atomics(gpu, chip.memory, chip.fresh), np.bincount(chip.gpcs)
    counts = {"sides": 2 if chip.sides.are_real else 1}
    counts |= {"gpcs": len(sizes) - 1} if chip.gpcs_fit_driver else {}
    counts |= {"tpcs": len(chip.gpcs) // 2} if chip.pairs_are_tpcs else {}
    notes = {"gpc_sms": ", ".join(map(str, sorted(sizes[1:]))), "other_sms": str(sizes[0]), "map": map_text(chip)}
    if not chip.sides.are_real:
        return gp.Trial(atomics.step, atomics.check, lambda timed: counts, TIMER, notes=notes)

    def figures(timed: gp.Timed) -> gp.Figures:
        cycles = atomics.cycles()
        sides = chip.sides.of_addresses(cycles)
        is_far = chip.sides.of_sms[:, None] != sides
        latencies = {"near_side": cycles[~is_far].mean(), "far_side": cycles[is_far].mean()}
        return counts | latencies | {"predicted": 100 * chip.predicted(sides)}

    notes |= {"side_sms": " and ".join(map(str, np.bincount(chip.sides.of_sms))), "mask": f"{chip.rule.mask:#x}"}
    return gp.Trial(atomics.step, atomics.check, figures, TIMER, notes=notes)


def dram_load(case: Case, chip: Chip, gpu: gp.CaseGpu) -> gp.Trial:
    # No line is loaded twice, so each comes from DRAM.
    lines = gpu.rng.permutation(LOAD_PAGES * PAGE_BYTES // LINE_BYTES) * LINE_BYTES
    by_side = lines[np.argsort(chip.rule.side(lines), kind="stable")]
    wanted = chip.sides.of_sms[:, None] ^ np.resize({"near": [0], "mixed": [0, 1], "far": [1]}[case.reads], LOADS)
    turns = np.arange(wanted.size).reshape(wanted.shape)
    offsets = np.where(wanted, by_side[-1 - turns], by_side[turns])
    sums, watch = gpu.output(len(offsets), np.uint32), gp.Stopwatch(gpu, len(offsets))
    args = gpu.upload(offsets.astype(np.uint32)), LOADS, 0, gpu.zeros(1, np.uint32), sums, watch.laps
    return gp.Trial(
        gpu.kernel(len(offsets), 1, chip.memory, *args, shared=gpu.card.shared_per_block),
        check=gp.equals(sums, sum_of_words(gpu, chip.memory, offsets), "the sum of the words"),
        figures=watch.per(LOADS),
        timer=gp.Timer(cold=True, batch=0, deadline=0.05),
    )


def stream(case: Case, chip: Chip, gpu: gp.CaseGpu) -> gp.Trial:
    from_dram = case.part == "dram-stream"
    pages, passes = (len(chip.memory), 1) if from_dram else (3 * gpu.card.l2_bytes // 4 // PAGE_BYTES, L2_PASSES)
    memory, function = chip.memory[:pages], gp.cu.CUfunction(gpu.function(READ_HALVES))
    per_sm = gp.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, THREADS, 0)
    blocks, total = per_sm * gpu.card.sm_count, int(gpu.download(memory.sum(axis=1, dtype=np.uint32)).sum())
    # One wrong bit in the mask sends every other run of addresses to the far side. It must lie within a page.
    mask = chip.rule.mask ^ (2 * run_bytes(chip.rule.mask) % PAGE_BYTES if case.reads == "mixed" else 0)
    tables = chip.rule.page_bits[:pages] ^ (case.reads == "far"), chip.sides.of_sms
    page_bits, sm_sides = (gpu.upload(table.astype(np.uint32)) for table in tables)
    teams = gpu.upload((per_sm * np.bincount(chip.sides.of_sms)).astype(np.uint32))
    sums = gpu.output(blocks * THREADS // 32, np.uint32)
    args = mask, page_bits, pages, passes, sm_sides, teams, gpu.zeros(2, np.uint32), sums
    return gp.Trial(
        gpu.kernel(blocks, THREADS, memory, *args),
        check=lambda: expect_total(gpu, sums, passes * total),
        moved=passes * memory.nbytes,
        level="dram" if from_dram else "l2",
        timer=gp.Timer(batch=0.01, energy=True),
    )


def lacking(case: Case, chip: Chip) -> str:
    """Why this card cannot run the case, or nothing."""
    if case.part == "chip":
        return ""
    if not chip.sides.are_real:
        return "the card's L2 shows no two sides"
    if chip.predicted(chip.fresh_sides) < LEAST_PREDICTED:
        return "no parity of address bits predicts an address's side"
    return "the side changes too seldom within a page" * (run_bytes(chip.rule.mask) >= PAGE_BYTES // 2)


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    chip = survey(gpu)
    made = {"chip": whole_chip, "dram-load": dram_load}.get(case.part, stream)(case, chip, gpu)

    def refuse() -> NoReturn:
        raise gp.Unsupported(lacking(case, chip))

    # The check refuses, and not this function, so that the lock's stand-in card, which has no map, records every step.
    return replace(made, check=refuse) if lacking(case, chip) else made


@PROBE.finding
def near_dram(results: gp.Results) -> str:
    pair = {"reads": ("near", "mixed"), "part": "dram-stream"}
    (near, mixed), energy = results.each("watts", **pair), results.ratio("pj_per_byte", **pair)
    speed = f"a stream from DRAM is then {results.speed('gb_per_s', **pair)}"
    if not results.beats("pj_per_byte", **pair):
        return f"Keeping each SM to its own side of L2 saves no energy, and {speed}."
    return (
        f"To save power, keep each SM to its own side of L2: {speed}, for {1 - energy:.0%} less energy a byte. The "
        f"card draws {near:.0f} W in a burst, against {mixed:.0f}."
    )


@PROBE.finding
def far_dram(results: gp.Results) -> str:
    far, mixed = results.each("gb_per_s", reads=("far", "mixed"), part="dram-stream")
    if not results.beats("gb_per_s", reads=("mixed", "far"), part="dram-stream"):
        return ""
    return f"Do not swap the sides: a stream gives {far:,.0f} GB/s if all of it is far, and {mixed:,.0f} if half is."


@PROBE.finding
def near_l2(results: gp.Results) -> str:
    pair = {"reads": ("near", "far"), "part": "l2-stream"}
    near, far = results.each("gb_per_s", **pair)
    verdict = "keep it near" if results.beats("gb_per_s", **pair) else "near is no faster"
    return (
        f"For data that stays in L2 and has readers on one side only, {verdict}: it gives {near:,.0f} GB/s "
        f"if near, and {far:,.0f} if far."
    )


@PROBE.finding
def near_latency(results: gp.Results) -> str:
    near, far = results.each("cycles", reads=("near", "far"), part="dram-load")
    if not results.differs("cycles", reads=("near", "far"), part="dram-load"):
        return f"A load from DRAM takes {near:,.0f} cycles, whichever side it comes from."
    return f"A load from DRAM takes {near:,.0f} cycles from the SM's own side, and {far:,.0f} from the other."


@PROBE.finding
def sides(results: gp.Results) -> str:
    if results.value("sides") == 1:
        return "The latency of atomics shows no two sides of L2 on this card, so there is no near side to keep to."
    near, far = results.value("near_side"), results.value("far_side")
    return (
        f"L2 has two sides, with {results.best_case('sides').notes['side_sms']} SMs. An atomic takes {near:.0f} cycles "
        f"on the SM's own side, and {far:.0f} on the other."
    )


@PROBE.finding
def address_rule(results: gp.Results) -> str:
    share, mask = results.value("predicted"), int(results.best_case("predicted").notes["mask"], 16)
    if share < 100 * LEAST_PREDICTED:
        return (
            f"No parity of address bits gives an address's side: the best is right for {share:.1f}% of new addresses."
        )
    rule = f"take the parity of its bits under the mask {mask:#x}, and add" if mask else "take"
    return (
        f"To find an address's side, {rule} a bit that you measure once for each 2 MiB page. That is right for "
        f"{share:.1f}% of addresses outside the fit. Aligned runs of {run_bytes(mask):,} bytes share a side."
    )


@PROBE.finding
def gpcs(results: gp.Results) -> str:
    chip = results.best_case("sides")
    if "gpcs" not in chip.figures:
        return "The GPCs that clusters showed do not hold as many clusters as the driver says, so do not rely on them."
    sizes, others = [int(size) for size in chip.notes["gpc_sms"].split(", ")], int(chip.notes["other_sms"])
    apart = f", and {others} more SMs join no cluster of over 2" * bool(others)
    return (
        f"A cluster must fit in one GPC. The {len(sizes)} GPCs have {listed(list(map(str, sizes)))} SMs{apart}. So "
        f"clusters of 4 can fill {sum(size // 4 * 4 for size in sizes)} of the {sum(sizes) + others} SMs."
    )
