"""What does each global store hint change, for the store and for a read that follows?

All stores are 16 bytes a thread. `l2` rewrites a buffer of up to a quarter of L2, and `dram` writes one 40 times
the size of L2. `load-bound` stores once for every 8 loads from DRAM. `then-read` writes the small buffer, and the
next kernel reads it, timed in the kernel; `then-stream-then-read` puts a read of a third of L2's size between
the two. `own-read` is the latency of loading lines that the same block has just stored, and of loading
them in the next kernel, which finds L1 empty. Hardware counters give the share of the stored bytes that reach DRAM
in `l2` and `dram`, and where the loads were served in `load-bound` and the two read-backs, stream included.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.bulk_data import expect_same_words, expect_total, in_order, pattern, random_key
from gpuprobe.probes._common.load_hints import load_opcode
from gpuprobe.probes._common.random_buffer import far_past_l2, random_rows
from gpuprobe.probes.memory._counters import READS, declare_reads, dram_share, read_counters
from gpuprobe.probes.memory._tiles import THREADS, TILE_BYTES, TILE_DEFINES, VECTORS, WARPS, read_rate, tiles_in_l2

GATHERED, LINKS, STRETCHES = 8, THREADS // 8, 12
OPCODES = {
    "default": "STG.E.128",
    "wb": "STG.E.128.STRONG.SM",
    "cg": "STG.E.128.STRONG.GPU",
    "cs": "STG.E.EF.128",
    "wt": "STG.E.128.STRONG.SYS",
}
TIMER = gp.Timer(batch=0.001, deadline=0.1)
ROUNDS_TIMER = gp.Timer(batch=0.001, deadline=0.1, shuffles=2)
THROUGHPUT, READ_BACK = ("l2", "dram", "load-bound"), ("then-read", "then-stream-then-read")
SCRATCH = ("scratch", "scratch-lu-read", "scratch-lu-stream")
COUNTED: gp.Where = {"regime": THROUGHPUT + READ_BACK + SCRATCH}


@dataclass(frozen=True)
class Case:
    """
    regime=l2: a buffer that fits L2 is rewritten many times
    regime=dram: a buffer far larger than L2 is written once
    regime=load-bound: one store for every 8 loads from DRAM
    regime=then-read: the next kernel reads what was stored
    regime=then-stream-then-read: the same, with a read of other data in between
    regime=own-read: a block loads lines that it has just stored
    regime=scratch: a small buffer is written and read, then twice L2's size is streamed
    regime=scratch-lu-read: the same, with __ldlu on the small buffer
    regime=scratch-lu-stream: the same, with __ldlu on the stream
    hint: the store intrinsic, such as cs for __stcs
    hint=default: a plain store
    """

    regime: Literal[
        "l2", "dram", "load-bound", "then-read", "then-stream-then-read", "own-read",
        "scratch", "scratch-lu-read", "scratch-lu-stream",
    ] = "dram"  # fmt: skip
    hint: Literal["default", "wb", "cg", "cs", "wt"] = "default"


PROBE = gp.define(Case)
PROBE.cases(regime=(*THROUGHPUT, *READ_BACK, "own-read"), hint=gp.EVERY)
PROBE.cases(regime=SCRATCH)
PROBE.quick(regime=("l2", "dram"))
PROBE.metric("gb_per_s", least_change=0.02)
PROBE.metric("read_gb_per_s", least_change=0.1)
PROBE.metric("round_us", decimals=1, least_change=0.03)
PROBE.metric("cycles", title="same kernel", decimals=0, least_change=0.05)
PROBE.metric("next_kernel_cycles", decimals=0, least_change=0.1)
PROBE.metric("dram_write_share", unit="", title="share written to DRAM", decimals=3, least_change=0.05)
declare_reads(PROBE)
PROBE.table("Throughput", rows="hint", columns="regime", show="gb_per_s", where={"regime": THROUGHPUT}, lead="opcode")
PROBE.table(
    "Reading back",
    rows="hint",
    columns="regime",
    show=("read_gb_per_s", "round_us"),
    where={"regime": READ_BACK},
)
PROBE.table("A scratch buffer beside a stream", rows="regime", show="round_us", where={"regime": SCRATCH})
PROBE.table("Latency of a stored line", rows="hint", where={"regime": "own-read"})
PROBE.table("Hardware counters", rows=("regime", "hint"), show=("dram_write_share", *READS), where=COUNTED)
PROBE.plot("The next read, by store hint", x="hint", y="read_gb_per_s", series="regime", where={"regime": READ_BACK})
PROBE.plot("DRAM throughput by store hint", x="hint", series="regime", where={"regime": ("dram", "load-bound")})


@PROBE.kernel
def kernels(case: Case, target: gp.Target) -> list[gp.Kernel]:
    def kernel(entry: str, counts: dict[str, int]) -> gp.Kernel:
        defines = TILE_DEFINES | {"STORE": f"store_{case.hint}"} | {"GATHERED": GATHERED, "LINKS": LINKS}
        return gp.Kernel("memory/store_hint.cu", entry, gp.Sass(anywhere=counts), defines=defines)

    store = OPCODES[case.hint]
    if case.regime == "load-bound":
        return [kernel("gather", {store: 1, load_opcode("ldg", 16): GATHERED})]
    if case.regime == "own-read":
        return [kernel("write_then_chase", {store: 1, "LDG.E.64": LINKS - 1})]
    last_use = [kernel("read_last_use", {load_opcode("lu", 16): VECTORS})] if "-lu-" in case.regime else []
    write, read = {store: VECTORS, "STG*": VECTORS}, {load_opcode("cg", 16): VECTORS}
    return [kernel("write", write), kernel("read", read), *last_use]


def store_bound(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    visits, key = far_past_l2(gpu.card) // TILE_BYTES, random_key(gpu)
    tiles = visits if case.regime == "dram" else tiles_in_l2(gpu.card)
    out, passes = gpu.output(tiles * TILE_BYTES // 4, np.uint32), visits // tiles
    return gp.Trial(
        gpu.kernel((tiles, passes), THREADS, out, key),
        check=lambda: expect_same_words(gpu, out, pattern(gpu, out.size, key)),
        moved=passes * out.nbytes,
        level="dram" if case.regime == "dram" else "l2",
        timer=TIMER,
        notes={"opcode": OPCODES[case.hint]},
        counters=dram_share(gpu.card, "write", passes * out.nbytes),
    )


def load_bound(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    row_bytes = GATHERED * THREADS * 16
    data, _ = random_rows(gpu, far_past_l2(gpu.card) // row_bytes, row_bytes)
    expected = data.reshape(len(data), GATHERED, -1).sum(axis=1, dtype=np.uint32)
    out = gpu.output(expected.shape, np.uint32)
    return gp.Trial(
        gpu.kernel(len(data), THREADS, data, out),
        check=lambda: expect_same_words(gpu, out, expected),
        moved=data.nbytes + out.nbytes,
        level="dram",
        timer=TIMER,
        counters=read_counters(gpu.card, data.nbytes),
    )


def then_read(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    (write, read), key = gpu.kernels, random_key(gpu)
    sms, tiles, stretch = gpu.card.sm_count, tiles_in_l2(gpu.card), gpu.card.l2_bytes // 3 // TILE_BYTES
    out, watch = gpu.output(tiles * TILE_BYTES // 4, np.uint32), gp.Stopwatch(gpu, STRETCHES * sms)
    sums, stream_sums = (gpu.output((STRETCHES, sms * WARPS), np.uint32) for _ in range(2))
    # Each round streams a stretch of its own, so that the stream always misses and has to evict.
    stream, stream_tile_sums = random_rows(gpu, STRETCHES * stretch, TILE_BYTES)
    streams, unused_laps, steps = case.regime == "then-stream-then-read", gp.Stopwatch(gpu, sms).laps, []
    for n in range(STRETCHES):
        steps.append(gpu.launch(write, tiles, THREADS, out, key))
        if streams:
            steps.append(gpu.launch(read, sms, THREADS, stream[n * stretch :], stretch, stream_sums[n], unused_laps))
        steps.append(gpu.launch(read, sms, THREADS, out, tiles, sums[n], watch.laps[n * sms :]))

    def check() -> None:
        expect_same_words(gpu, out, pattern(gpu, out.size, key))
        expect_total(gpu, sums, STRETCHES * key * out.size * (out.size - 1) // 2)
        if streams:
            expect_total(gpu, stream_sums, int(stream_tile_sums.sum()))

    def figures(timed: gp.Timed) -> gp.Figures:
        return {"read_gb_per_s": read_rate(out.nbytes, watch, timed), "round_us": timed.micros / STRETCHES}

    counters = read_counters(gpu.card, STRETCHES * out.nbytes + streams * stream.nbytes)
    return gp.Trial(in_order(steps), check=check, figures=figures, timer=ROUNDS_TIMER, counters=counters)


def scratch(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    (write, read, *_), sms, key = gpu.kernels, gpu.card.sm_count, random_key(gpu)
    readers = (gpu.kernels[-1] if case.regime.endswith(which) else read for which in ("read", "stream"))
    out = gpu.output((tiles_in_l2(gpu.card), TILE_BYTES // 4), np.uint32)
    stream, stream_tile_sums = random_rows(gpu, 2 * gpu.card.l2_bytes // TILE_BYTES, TILE_BYTES)
    sums, unused_laps = gpu.output((2, sms * WARPS), np.uint32), gp.Stopwatch(gpu, sms).laps
    steps = [gpu.launch(write, len(out), THREADS, out, key)]
    for n, (reader, data) in enumerate(zip(readers, (out, stream), strict=True)):
        steps.append(gpu.launch(reader, sms, THREADS, data, len(data), sums[n], unused_laps))

    def check() -> None:
        expect_total(gpu, sums[0], key * out.size * (out.size - 1) // 2)
        expect_total(gpu, sums[1], int(stream_tile_sums.sum()))

    return gp.Trial(
        in_order(steps * STRETCHES),
        check=check,
        figures=lambda timed: {"round_us": timed.micros / STRETCHES},
        timer=TIMER,
        counters=dram_share(gpu.card, "write", STRETCHES * out.nbytes),
    )


def own_read(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    order, next_line = np.append(0, gpu.rng.permutation(np.arange(1, LINKS))), np.zeros(LINKS, np.uint32)
    next_line[order] = np.roll(order, -1)
    links, lines, last = gpu.upload(next_line), gpu.output((THREADS, 4), np.uint32), gpu.output((2, 1), np.uint32)
    same, later = gp.Stopwatch(gpu), gp.Stopwatch(gpu)
    write_and_chase = gpu.kernel(1, THREADS, links, lines, 1, last[0], same.laps)
    return gp.Trial(
        in_order([write_and_chase, gpu.kernel(1, THREADS, links, lines, 0, last[1], later.laps)]),
        check=gp.equals(last, order[-1], "last line"),
        figures=lambda timed: {
            "cycles": same.cycles() / (LINKS - 1),
            "next_kernel_cycles": later.cycles() / (LINKS - 1),
        },
        timer=TIMER,
    )


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    trials = {"l2": store_bound, "dram": store_bound, "load-bound": load_bound, "own-read": own_read}
    return trials.get(case.regime, scratch if case.regime in SCRATCH else then_read)(case, gpu)


def effects(results: gp.Results, metric: str, regime: str) -> str:
    """The hints that differ from plain stores by more than noise."""
    changed = [hint for hint in OPCODES if results.differs(metric, hint=(hint, "default"), regime=regime)]
    ratios = {hint: results.ratio(metric, hint=(hint, "default"), regime=regime) for hint in changed}
    return ", ".join(f"__st{hint} gives {ratio:.2f}x the plain figure" for hint, ratio in ratios.items())


@PROBE.finding
def when_store_bound(results: gp.Results) -> str:
    rates = {regime: results.value("gb_per_s", regime=regime, hint="default") for regime in ("dram", "l2")}
    changes = [f"to {regime.upper()}, {found}" for regime in rates if (found := effects(results, "gb_per_s", regime))]
    verdict = f"Hints change the rate of stores: {'; '.join(changes)}" if changes else "No hint makes stores faster"
    return f"{verdict}. Plain stores reach {rates['dram']:,.0f} GB/s to DRAM, and {rates['l2']:,.0f} when they fit L2."


@PROBE.finding
def next_kernel(results: gp.Results) -> str:
    plain = results.value("read_gb_per_s", regime="then-read", hint="default")
    at_once, later = (effects(results, "read_gb_per_s", regime) or "no hint matters" for regime in READ_BACK)
    return (
        f"The next kernel reads plainly stored data at {plain:,.0f} GB/s, and {at_once}. "
        f"If other data passes through L2 first, {later}."
    )


@PROBE.finding
def when_load_bound(results: gp.Results) -> str:
    return f"In a kernel that is bound by its loads, {effects(results, 'gb_per_s', 'load-bound') or 'no hint matters'}."


@PROBE.finding
def write_through(results: gp.Results) -> str:
    repeated = results.best_case("gb_per_s", regime="l2", hint="wt").figures
    if counted := repeated.get("dram_write_share"):
        verdict = "writes through to DRAM" if counted.value > 0.9 else "does not send every store to DRAM"
        return f"__stwt {verdict}: counters show {counted.value:.1%} of repeated stores to a small buffer there."
    if not (pins := results.figure("gb_per_s", regime="dram").ceiling):
        return ""
    share = repeated["gb_per_s"].value / pins
    verdict = "so they do not all reach DRAM" if share > 1.1 else "which does not show whether they all reach DRAM"
    return f"Repeated __stwt stores to a small buffer run at {share:.0%} of pin bandwidth, {verdict}."


@PROBE.finding
def same_block(results: gp.Results) -> str:
    own, later = (results.value(name, regime="own-read", hint="default") for name in ("cycles", "next_kernel_cycles"))
    return (
        f"A block loads a line that it has just stored in {own:.0f} cycles, and "
        f"{effects(results, 'cycles', 'own-read') or 'no hint matters'}. The next kernel takes {later:.0f}."
    )


@PROBE.finding
def last_use(results: gp.Results) -> str:
    plain, on_read, on_stream = results.each("dram_write_share", regime=SCRATCH, hint="default")
    advice = (
        "To keep a reused scratch buffer's stores out of DRAM, read the stream beside it with __ldlu"
        if on_stream < plain - 0.05
        else "__ldlu on a stream does not keep a scratch buffer's stores out of DRAM"
    )
    return (
        f"{advice}: {on_stream:.0%} of them then get there, against {plain:.0%}. On the buffer's own last read, __ldlu "
        f"saves {'writes' if on_read < plain - 0.05 else 'none'} ({on_read:.0%})."
    )
