"""Can hints keep a hot set in L2 beside a streaming neighbour, and which loads go stale beside a writer?

`load` is how the hot data is read, and `neighbour` is what happens between two reads, in the same kernel or in
a kernel of its own. A `stream` neighbour reads twice the size of L2, with the hint in its name. The hot set, up to
a quarter of L2, is read past L1 and timed in the kernel; a round is one read of each, timed from outside. The
latency of a sample of hot lines, taken after the last stream, shows how far away they then are. It includes
the sampling loop's arithmetic, so compare it between rows and not with `memory-latency`.
The hot read lasts about a microsecond, and each block times it from its own start. So rates within 10% count as the
same, as those alone and beside a hinted stream do: either way the latency shows that the lines are in L2.
A `write` neighbour overwrites each word between two loads of it, and the old values that come back are counted.
"""

import typing
from dataclasses import dataclass
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.bulk_data import in_order
from gpuprobe.probes._common.load_hints import Hint, load_opcode
from gpuprobe.probes._common.random_buffer import random_rows
from gpuprobe.probes.memory import _l2_persistence as l2
from gpuprobe.probes.memory._residency import SAMPLE_LATENCY, Residency
from gpuprobe.probes.memory._staleness import WRITERS, stale_kernels, stale_trial
from gpuprobe.probes.memory._tiles import THREADS, TILE_BYTES, TILE_DEFINES, VECTORS, WARPS, read_rate, tiles_in_l2

ROUNDS, STREAM_OVER_L2 = 8, 2
READERS = ("none", "stream", "stream-cs", "stream-lu", "stream-evict-first")
STREAM_HINTS = {"stream-cs": "cs", "stream-lu": "lu", "stream-evict-first": "evict-first"}
STREAMS = (*READERS, "short-stream")
MARKED, STALE_LOADS = ("evict-last", "window"), ("ldg", "default", "cg", "cv")
PLAIN: gp.Where = {"load": "cg", "neighbour": "stream", "when": "same-kernel", "set_aside": "default"}


@dataclass(frozen=True)
class Case:
    """
    load: how the hot data is read, such as cg for __ldcg
    load=evict-last: with L2's evict-last priority
    load=window: under an access-policy window that marks it as persisting
    load=cs: with __ldcs
    neighbour: what happens between two reads of the hot data
    neighbour=stream: plain loads read other data of twice the size of L2
    neighbour=stream-cs: that stream with __ldcs
    neighbour=stream-lu: that stream with __ldlu
    neighbour=stream-evict-first: that stream with L2's evict-first priority
    neighbour=short-stream: plain loads read a third of the size of L2
    neighbour=own-write: the loading thread overwrites the word
    neighbour=own-write-pinned: the same, where the compiler cannot move or merge the second load
    neighbour=remote-write: another SM overwrites the word, and sets a flag
    neighbour=remote-write-fenced: the same, with __threadfence() in the reader after the flag
    when: whether the neighbour runs in the reading kernel or in one of its own
    set_aside: how much of the largest L2 set-aside is reserved for persisting lines
    """

    load: Literal["default", "ldg", "cg", "cv", "evict-last", "window", "cs"] = "cg"
    neighbour: Literal[
        "none",
        "stream",
        "stream-cs",
        "stream-lu",
        "stream-evict-first",
        "own-write",
        "own-write-pinned",
        "remote-write",
        "remote-write-fenced",
        "short-stream",
    ] = "stream"
    when: Literal["same-kernel", "next-kernel"] = "same-kernel"
    set_aside: Literal["default", "none", "half", "all"] = "default"

    def __post_init__(self) -> None:
        loads: tuple[str, ...] = STALE_LOADS if self.neighbour in WRITERS else ("cg", "cv", *MARKED)
        if self.neighbour == "short-stream" and self.when == "next-kernel":  # which finds L1 empty
            loads = (*loads, "default", "cs")
        if self.load not in loads:
            raise ValueError(f"neighbour={self.neighbour} goes with load={', '.join(loads)}")
        if self.neighbour in WRITERS and self.set_aside != "default":
            raise ValueError("a set-aside has no bearing on a writer")
        if self.neighbour in WRITERS and self.when == "next-kernel" and self.neighbour != "remote-write":
            raise ValueError("a write from a kernel of its own is a remote-write")


PROBE = gp.define(Case, changes_context=True)
PROBE.cases(neighbour=READERS, when=gp.EVERY)
PROBE.cases(load="cv", neighbour=("none", "stream"), when=gp.EVERY)
PROBE.cases(load=MARKED, set_aside=gp.EVERY, when=gp.EVERY)
PROBE.cases(load="evict-last", neighbour="stream-evict-first", when=gp.EVERY)
PROBE.cases(neighbour="short-stream", when="next-kernel", load=("default", "cs"))
PROBE.cases(neighbour=WRITERS, load=STALE_LOADS, when=gp.EVERY)
PROBE.quick(neighbour=("none", "stream"))
PROBE.metric("hot_gb_per_s", title="hot set", least_change=0.1)
PROBE.metric("hot_cycles", title="latency", decimals=0, least_change=0.1)
PROBE.metric("round_us", decimals=1, least_change=0.03)
PROBE.metric("stale_percent", unit="%", title="stale", decimals=0)
PROBE.table("A hot set by the stream's hint", rows="neighbour", where=PLAIN | {"neighbour": READERS})
PROBE.table("All streams", rows="load", columns="when", where={"neighbour": STREAMS}, lead="reserved_mib")
PROBE.table("A second load after a write", rows=("neighbour", "when"), columns="load", where={"neighbour": WRITERS})
PROBE.plot("Hot set by the stream's hint", x="neighbour", series="when", where={"load": "cg", "neighbour": READERS})
PROBE.plot("By L2 set-aside", x="set_aside", series=("load", "when"), where={"load": MARKED, "neighbour": "stream"})


@PROBE.kernel
def kernels(case: Case, target: gp.Target) -> list[gp.Kernel]:
    if case.neighbour in WRITERS:
        return stale_kernels(typing.cast(Hint, case.load), case.neighbour, case.when == "same-kernel")
    hot, stream = case.load.replace("window", "cg"), STREAM_HINTS.get(case.neighbour, "default")
    defines = TILE_DEFINES | {
        name: "load_" + hint.replace("-", "_") for name, hint in (("HOT_LOAD", hot), ("STREAM_LOAD", stream))
    }
    # An eviction priority travels in the load's descriptor, so its opcode is that of `cg`.
    hot_opcode, stream_opcode = (
        load_opcode("cg" if hint.startswith("evict") else typing.cast(Hint, hint), 16) for hint in (hot, stream)
    )
    both = {hot_opcode: VECTORS, stream_opcode: VECTORS * (1 + (stream_opcode == hot_opcode))}
    apart = {"read_hot": gp.Sass(loop={hot_opcode: VECTORS}), "read_stream": gp.Sass(loop={stream_opcode: VECTORS})}
    entries = {"alternate": gp.Sass(anywhere=both)} if case.when == "same-kernel" else apart
    return [*(gp.Kernel("memory/hot_set.cu", *entry, defines=defines) for entry in entries.items()), SAMPLE_LATENCY]


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    l2.restore(gpu)
    if case.neighbour in WRITERS:
        return stale_trial(gpu, typing.cast(Hint, case.load), case.neighbour, case.when == "same-kernel")
    sms, hot_tiles = gpu.card.sm_count, tiles_in_l2(gpu.card)
    stretch = STREAM_OVER_L2 * gpu.card.l2_bytes // TILE_BYTES
    streamed = {"none": 0, "short-stream": stretch // (3 * STREAM_OVER_L2)}.get(case.neighbour, stretch)
    hot, hot_tile_sums = random_rows(gpu, hot_tiles, TILE_BYTES)
    stream, stream_tile_sums = random_rows(gpu, ROUNDS * stretch, TILE_BYTES)
    hot_sums, stream_sums = (gpu.output((ROUNDS, sms * WARPS), np.uint32) for _ in range(2))
    watch, arrivals = gp.Stopwatch(gpu, ROUNDS * sms), gpu.zeros(1, np.uint32)
    if case.when == "same-kernel":
        args = (hot, hot_tiles, stream, streamed, ROUNDS, arrivals, hot_sums, stream_sums, watch.laps)
        steps = [gpu.kernel(sms, THREADS, *args)]
    else:
        steps = []
        for n in range(ROUNDS):
            steps.append(gpu.kernel(sms, THREADS, hot, hot_tiles, hot_sums[n], watch.laps[n * sms :]))
            steps.append(gpu.launch(gpu.kernels[1], sms, THREADS, stream[n * stretch :], streamed, stream_sums[n]))
    residency, most = Residency(gpu, hot), l2.most_set_aside()
    sizes = {"default": l2.default_set_aside(gpu), "none": 0, "half": most // 2, "all": most}
    reserved = l2.set_aside(sizes[case.set_aside])
    persists = case.load in MARKED or case.set_aside != "default"
    if case.load == "window":
        l2.persist(gpu, hot)

    def check() -> None:
        residency.check()
        stretches = stream_tile_sums.reshape(ROUNDS, -1)[:, :streamed]
        for sums, wanted, what in ((hot_sums, hot_tile_sums, "hot sums"), (stream_sums, stretches, "stream sums")):
            gp.expect_equal(gpu.download(sums).sum(axis=1, dtype=np.uint32), wanted.sum(axis=-1, dtype=np.uint32), what)

    def figures(timed: gp.Timed) -> gp.Figures:
        if persists:
            l2.restore(gpu)
        rate = read_rate(hot.nbytes, watch, timed)
        return {"hot_gb_per_s": rate, "hot_cycles": residency.cycles(), "round_us": timed.micros / ROUNDS}

    notes = {"hot_mib": f"{hot.nbytes / 2**20:.3g}", "reserved_mib": f"{reserved / 2**20:.3g}"}
    # Outside the timed span, the sample finds L2 as the last stream of the launch before left it.
    setup = in_order([residency.sample, lambda: gpu.fill(arrivals, 0)])
    timer = gp.Timer(deadline=0.1)
    return gp.Trial(in_order(steps), check=check, figures=figures, timer=timer, setup=setup, notes=notes)


def under(results: gp.Results, metric: str, **changes: str) -> float:
    """The figure beside a plain stream in the same kernel, but for `changes`."""
    return results.value(metric, **{**PLAIN, **changes})


def time_won_back(results: gp.Results, **remedy: str) -> str:
    """How much of the time that a plain stream adds to the hot read a remedy takes off again.

    The hot read lasts a microsecond or two, and rates within 10% count as the same.
    """
    changes: tuple[dict[str, str], ...] = ({"neighbour": "none"}, {}, remedy)
    alone, evicted, remedied = (1 / under(results, "hot_gb_per_s", **change) for change in changes)
    if evicted <= 1.1 * alone:
        raise gp.NotMeasured("the stream costs the hot set no time")
    if remedied <= 1.1 * alone:
        return "all"
    return "none" if evicted <= 1.1 * remedied else f"{(evicted - remedied) / (evicted - alone):.0%}"


@PROBE.finding
def stream_hints(results: gp.Results) -> str:
    if not results.beats("hot_gb_per_s", neighbour=("none", "stream"), load="cg", when="same-kernel"):
        return "A plain stream does not slow the read of a hot set, so hints have nothing to win back."
    won = time_won_back(results, neighbour="stream-cs")
    alone, plain = (under(results, "hot_gb_per_s", neighbour=name) for name in ("none", "stream"))
    advice = "__ldcs on a stream gains nothing" if won == "none" else "Read streamed data with __ldcs to spare hot data"
    return (
        f"{advice}: a plain stream slows the read of a hot set from {alone:,.0f} to {plain:,.0f} GB/s, and __ldcs on "
        f"the stream wins back {won} of the lost time."
    )


@PROBE.finding
def cs_on_hot_data(results: gp.Results) -> str:
    beside: gp.Where = {"neighbour": "short-stream", "when": "next-kernel", "set_aside": "default"}
    hurts = results.beats("hot_gb_per_s", load=("default", "cs"), **beside)
    return (
        f"{'Keep __ldcs off data that is reused' if hurts else '__ldcs does reused data no harm here'}: after a stream "
        f"of a third of L2, it is {results.speed('hot_gb_per_s', load=('cs', 'default'), **beside)} as plain loads."
    )


@PROBE.finding
def other_stream_hints(results: gp.Results) -> str:
    lu, first = (time_won_back(results, neighbour=name) for name in READERS[3:])
    return f"On the stream, __ldlu wins back {lu} of the hot read's lost time, and evict-first {first} of it."


@PROBE.finding
def hot_hints(results: gp.Results) -> str:
    last, window = (time_won_back(results, load=load) for load in MARKED)
    usual, largest = (under(results, "round_us", load="window", set_aside=size) for size in ("default", "all"))
    return (
        f"Marking the hot set wins back {last} of the lost time with evict-last, and {window} with a persistence "
        f"window. With the window, the hot read and the stream together take {usual:.1f} us under the default L2 "
        f"set-aside, and {largest:.1f} under the largest."
    )


@PROBE.finding
def end_to_end(results: gp.Results) -> str:
    plain, cs = (under(results, "round_us", neighbour=name) for name in ("stream", "stream-cs"))
    return f"End to end, the hot read and the stream take {cs:.1f} us with __ldcs, against {plain:.1f} with no hint."


@PROBE.finding
def cv_and_l2(results: gp.Results) -> str:
    resident, evicted = (under(results, "hot_gb_per_s", load="cv", neighbour=name) for name in ("none", "stream"))
    verdict = "does not bypass L2" if resident > 1.25 * evicted else "shows no clear gain from L2"
    return f"__ldcv {verdict}: it reads resident data at {resident:,.0f} GB/s and evicted data at {evicted:,.0f}."


@PROBE.finding
def ldg_staleness(results: gp.Results) -> str:
    own, pinned, remote, fenced = results.each("stale_percent", neighbour=WRITERS, load="ldg", when="same-kernel")
    later = results.value("stale_percent", load="ldg", when="next-kernel")
    loads = results.best_case("stale_percent", load="ldg", neighbour="own-write").notes["loads_in_sass"]
    merged = f" ({pinned:.0f}% if the compiler cannot merge the two loads)" if loads == "1" else ""
    return (
        f"__ldg {'does return' if own + pinned + remote + fenced else 'did not return'} stale data within a launch: "
        f"{own:.0f}% of loads after the thread's own write{merged}, and {remote:.0f}% after another SM's write "
        f"({fenced:.0f}% if the reader then fences). In the next launch {later:.0f}% are stale."
    )


@PROBE.finding
def other_staleness(results: gp.Results) -> str:
    stale = results.each("stale_percent", load=STALE_LOADS[1:], neighbour="remote-write", when="same-kernel")
    return (
        "After another SM's write and with no fence, {:.0f}% of plain loads are stale, {:.0f}% with __ldcg "
        "and {:.0f}% with __ldcv."
    ).format(*stale)
