"""Where does each SM of this card sit, and what do reads from its own side of L2 gain?

A cluster stays within one GPC, so SMs that ever share a cluster of 2 to 8 blocks are in the same one. These are the
GPCs as clusters see them: TPCs that join no cluster of more than 2 are listed as GPC 0. GPCs are counted only if they
hold as many clusters of each size as the driver says that the card does. A TPC is an even SM and the next, and TPCs are
counted only if clusters of 2 pair the SMs that way too.

Every SM then times atomics, since an atomic goes to the side of L2 that owns the address. It takes 512 sectors of one
2 MiB page, and three of every page. The card has two sides only if the SMs and the sectors both fall into two distinct
groups, and far is at least 15% slower than near. The 512 choose, among all 65,536, the parity of address bits that best
gives a sector's side, and the three give their page's own bit. That rule is judged on 1,024 other sectors of all pages.

Near, mixed and far reads run the same kernel on the same SMs, and differ only in which SMs get which addresses. Each
side reads half of the bytes, however many SMs it has. The reads run only if the rule was right 99 times in 100.
Power is the whole card's, in a burst, on random data. The map is this card's own: another of its model can differ.
"""

from dataclasses import dataclass, replace
from typing import Literal, NoReturn

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.bulk_data import expect_total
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
TPC_SECTORS = 64
LINE_BYTES, LOADS, LOAD_PAGES = 128, 128, 8  # few pages, so that few loads miss the TLB
L2_PASSES = 64
STREAMS = ("dram-stream", "l2-stream")
TIMER = gp.Timer(batch=0, deadline=0.01)


@dataclass(frozen=True)
class Case:
    """
    part=chip: the counts of GPCs, TPCs and sides, and the rule for an address's side
    part=tpc: atomics from the SMs of one TPC
    part=dram-load: loads from DRAM, each of which waits for the last
    part=dram-stream: the whole card reads an array that is far larger than L2
    part=l2-stream: the whole card rereads an array of three quarters of L2
    reads=near: each SM reads only addresses of its own side of L2
    reads=mixed: half of an SM's reads are of its own side, as in any kernel that ignores the sides
    reads=far: each SM reads only addresses of the other side
    gpc: 0 holds the TPCs that join no large cluster
    tpc: the TPC's place in its GPC
    """

    part: Literal["chip", "tpc", "dram-load", "dram-stream", "l2-stream"] = "chip"
    reads: Literal["near", "mixed", "far"] = "mixed"
    gpc: int = gp.between(0, 32, default=0)
    tpc: int = gp.between(0, 32, default=0)

    def __post_init__(self) -> None:
        if self.part != "tpc" and (self.gpc or self.tpc):
            raise ValueError("gpc and tpc are for part=tpc")
        if self.part in ("chip", "tpc") and self.reads != "mixed":
            raise ValueError(f"part={self.part} times both sides")


READING: gp.Where = {"part": ("dram-load", *STREAMS)}
CHIP: gp.Where = {"part": "chip"}
TPCS: gp.Where = {"part": "tpc"}
PROBE = gp.define(Case, times_host=True)  # compiling in the background would leave the card idle between samples
PROBE.cases(Case())
PROBE.cases(part="tpc", gpc=range(9), tpc=range(10))
PROBE.cases(**READING, reads=gp.EVERY)
PROBE.quick(Case())
PROBE.metric("cycles", least_change=0.03)
PROBE.metric("gb_per_s", least_change=0.02)
PROBE.metric("watts", least_change=0.03)
PROBE.metric("pj_per_byte", least_change=0.05)
PROBE.metric("predicted", unit="%", title="sides predicted", decimals=1)
for count in ("gpcs", "tpcs", "sides"):
    PROBE.metric(count, unit="", decimals=0)
# No value is the better one: cards of one model have different maps.
for target in ("any address", "near side", "far side", "side 0", "side 1"):
    PROBE.metric(target.replace(" ", "_"), unit="cycles", title=f"atomic to {target}", decimals=0, least_change=0.05)
PROBE.table("By side", rows="part", columns="reads", show=("cycles", "gb_per_s", "watts", "pj_per_byte"), where=READING)
PROBE.table("The chip", rows="part", show=("gpcs", "tpcs", "sides", "near_side", "far_side", "predicted"), where=CHIP)
PROBE.table("Each TPC", rows=("gpc", "tpc"), show=("sms", "side", "side_0", "side_1", "any_address"), where=TPCS)
PROBE.plot("Each TPC's latency to each side of L2", x="gpc", y="side_0", baseline="side_1", series="tpc", kind="bar")
PROBE.plot("Energy of a byte read", x="part", y="pj_per_byte", series="reads", where={"part": STREAMS})


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> list[gp.Kernel]:
    timed = [READ_HALVES] if case.part in STREAMS else [TIME_LOADS] if case.part == "dram-load" else []
    return [*timed, TIME_ATOMICS, SIGN_IN]


def whole_chip(case: Case, chip: Chip, gpu: gp.CaseGpu) -> gp.Trial:
    atomics, sizes = Atomics(gpu, chip.memory, chip.fresh), np.bincount(chip.gpcs)
    counts = {"sides": 2 if chip.sides.are_real else 1}
    counts |= {"gpcs": len(sizes) - 1} if chip.gpcs_fit_driver else {}
    counts |= {"tpcs": len(chip.gpcs) // 2} if chip.pairs_are_tpcs else {}
    notes = {"gpc_sms": ", ".join(map(str, sorted(sizes[1:]))), "other_sms": str(sizes[0])}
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


def one_tpc(case: Case, chip: Chip, gpu: gp.CaseGpu) -> gp.Trial:
    atomics, sms = Atomics(gpu, chip.memory, chip.fresh[:TPC_SECTORS]), chip.tpc(case.gpc, case.tpc)
    notes, sides = {"sms": ", ".join(map(str, sms))}, chip.fresh_sides[:TPC_SECTORS]
    chosen = {"any_address": sides >= 0}
    if chip.sides.are_real:
        chosen |= {f"side_{side}": sides == side for side in (0, 1)}
        notes["side"] = ", ".join(map(str, np.unique(chip.sides.of_sms[sms])))

    def figures(timed: gp.Timed) -> gp.Figures:
        cycles = atomics.cycles()[sms].sum(axis=0) / len(sms)
        return {name: cycles[columns].mean() for name, columns in chosen.items()}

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
    if case.part in ("chip", "tpc"):
        return "the card has no such TPC" * (case.part == "tpc" and not len(chip.tpc(case.gpc, case.tpc)))
    if not chip.sides.are_real:
        return "the card's L2 shows no two sides"
    if chip.predicted(chip.fresh_sides) < LEAST_PREDICTED:
        return "no parity of address bits predicts an address's side"
    return "the side changes too seldom within a page" * (run_bytes(chip.rule.mask) >= PAGE_BYTES // 2)


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    chip = survey(gpu)
    made = {"chip": whole_chip, "tpc": one_tpc, "dram-load": dram_load}.get(case.part, stream)(case, chip, gpu)

    def refuse() -> NoReturn:
        raise gp.Unsupported(lacking(case, chip))

    # The check refuses, and not this function, so that the lock's stand-in card, which has no map, records every step.
    return replace(made, check=refuse) if lacking(case, chip) else made


def change(results: gp.Results, metric: str, part: str, more: str, less: str) -> str:
    """Near reads against mixed ones."""
    pair = ("near", "mixed")
    if not results.differs(metric, reads=pair, part=part):
        return f"the same {more.split()[-1]}"
    ratio = results.ratio(metric, reads=pair, part=part)
    return f"{abs(ratio - 1):.0%} {more if ratio > 1 else less}"


def streaming(results: gp.Results, part: str) -> str:
    pair, rate = ("near", "mixed"), change(results, "gb_per_s", part, "more bandwidth", "less bandwidth")
    near, mixed = results.each("watts", reads=pair, part=part)
    pays = any(results.beats(metric, reads=pair, part=part) for metric in ("gb_per_s", "pj_per_byte"))
    return (
        f"keeping each SM to its own side of L2 {'pays' if pays else 'gains nothing'}: it gives {rate} for "
        f"{change(results, 'pj_per_byte', part, 'more energy', 'less energy')} a byte, at {near:.0f} W against "
        f"{mixed:.0f}."
    )


@PROBE.finding
def near_dram(results: gp.Results) -> str:
    return f"In a stream from DRAM, {streaming(results, 'dram-stream')}"


@PROBE.finding
def near_l2(results: gp.Results) -> str:
    return f"In rereading three quarters of L2, {streaming(results, 'l2-stream')}"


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
    others = int(chip.notes["other_sms"])
    return f"A cluster must fit in one of {results.value('gpcs'):.0f} GPCs, of {chip.notes['gpc_sms']} SMs." + (
        f" Another {others} SMs join no cluster of more than 2." * bool(others)
    )
