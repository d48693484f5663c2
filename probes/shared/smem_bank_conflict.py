"""What do shared-memory bank conflicts cost, in latency and in throughput?

Lane L of each warp uses element L x stride, of 4, 8 or 16 bytes. `chase` is one warp following
addresses, so it times loads alone. `indexed` follows indices, which adds address arithmetic to each
step. `stream` and `store` keep 32 warps on every SM busy with independent accesses. Cycles are counted
in the kernel. The model: 32 banks of 4 bytes serve 128 bytes a pass, and lanes that want different
words of one bank take a pass each. `ways` is the passes over the conflict-free number, worked out from the
throughput, and `conflict_factor` is the same from hardware counters. The tables set both beside the model's
`predicted_ways`. On Hopper, a load that broadcasts 8 or 16 bytes takes half of the passes that the model predicts.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.load_hints import width_suffix

LANES, BANKS, BANK_BYTES, UNROLL, THREADS = 32, 32, 4, 32, 1024
LATENCY, THROUGHPUT = ("chase", "indexed"), {"stream": "loads", "store": "stores"}
TELLING: gp.Where = {"bytes": 4, "stride": (0, 1, 2, 4, 8, 16, 32, 33)}


@dataclass(frozen=True)
class Case:
    """
    access=chase: each load's address comes from the load before, which gives the latency
    access=indexed: the same through an index, which adds address arithmetic
    access=stream: independent loads from 32 warps, which gives the throughput
    access=store: independent stores from 32 warps
    bytes: the width of each lane's access
    stride: the elements between neighbouring lanes; 0 is a broadcast, 32 a tile's column, 33 a padded tile's
    """

    access: Literal["chase", "indexed", "stream", "store"] = "chase"
    bytes: Literal[4, 8, 16] = 4
    stride: int = gp.between(0, 192, default=1)


PROBE = gp.define(Case)
PROBE.cases(access=gp.EVERY, stride=(*range(34), 64))
PROBE.cases(bytes=(8, 16), access=("chase", *THROUGHPUT), stride=(0, 1, 2, 3, 4, 8, 16, 32, 33))
PROBE.quick(access=("chase", "stream"), stride=(1, 32))
PROBE.metric("cycles")
PROBE.metric("bytes_per_clock")
PROBE.metric("ways", unit="", title="ways", decimals=1)
PROBE.metric("conflict_factor", unit="", title="counted ways", decimals=2)
PROBE.table(
    "Latency and throughput of 4-byte loads",
    rows="stride",
    columns="access",
    show=("cycles", "bytes_per_clock"),
    where=TELLING | {"access": ("chase", "stream")},
)
for width in (4, 8, 16):
    PROBE.table(
        f"{width}-byte accesses", rows="stride", columns="access", where={"bytes": width}, lead="predicted_ways"
    )
PROBE.plot("Latency of a 4-byte load by stride", x="stride", where=TELLING | {"access": "chase"}, kind="bar")
PROBE.plot("Throughput by stride", x="stride", y="bytes_per_clock", series="access", where=TELLING, kind="bar")
PROBE.headline("Shared-memory latency", "cycles", where={"access": "chase", "bytes": 4, "stride": 1})
PROBE.headline("Shared-memory throughput", "bytes_per_clock", where={"access": "stream", "stride": 1})


def predicted_ways(stride: int, width: int) -> int:
    """Passes over the conflict-free number. Wide accesses go by half or quarter warps."""
    words = width // BANK_BYTES
    wanted = {lane * stride * words + word for lane in range(LANES // words) for word in range(words)}
    return max(Counter(word % BANKS for word in wanted).values())


def conflict_factor(case: Case) -> gp.Counter:
    """Passes over the conflict-free number, which is one for each word of a lane's access."""
    op = "st" if case.access == "store" else "ld"
    passes = f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{op}.sum"
    accesses, words = f"smsp__inst_executed_op_shared_{op}.sum", case.bytes // BANK_BYTES
    return gp.Counter((passes, accesses), lambda n: n[passes] / (n[accesses] * words) if n[accesses] else None)


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    opcode = ("STS" if case.access == "store" else "LDS") + width_suffix(case.bytes)
    only_loads = {"IMAD*|LEA*": 0} if case.access == "chase" else {}
    sass = gp.Sass(loop={opcode: UNROLL, **only_loads})
    return gp.Kernel("shared/smem_bank_conflict.cu", case.access, sass, defines={"BYTES": case.bytes, "UNROLL": UNROLL})


def prepared(case: Case, gpu: gp.CaseGpu) -> tuple[gp.Step, gp.Check, Callable[[], float]]:
    """The launch, its check, and what reads the cycles in which each of a block's warps made one access."""
    ways, own = predicted_ways(case.stride, case.bytes), np.arange(LANES) * case.stride
    table = gpu.rng.integers(1 << 32, size=(own[-1] + 1, case.bytes // 4), dtype=np.uint32)
    if case.access in LATENCY:
        blocks, threads, trips = 1, LANES, 127
        # Lanes swap slots within their quarter warp, which keeps the pattern of banks as it is.
        table[own, 0] = gpu.rng.permuted(own.reshape(4, 8), axis=1).ravel()
        slots, following = own, table[:, 0].astype(np.intp)
        for _ in range(trips * UNROLL):
            slots = following[slots]
        expected = table[slots]
    else:
        blocks, threads, trips = gpu.card.sm_count, THREADS, max(4, 1024 // (ways * case.bytes))
        expected = table[own] * np.uint32(trips * UNROLL if case.access == "stream" else 1)
    out, watch = gpu.output((blocks * threads // LANES, *expected.shape), np.uint32), gp.Stopwatch(gpu, blocks)
    args = (gpu.upload(table), len(table), case.stride, trips, out, watch.laps)
    step = gpu.kernel(blocks, threads, *args, shared=table.nbytes)
    return step, gp.equals(out, expected), lambda: watch.cycles_per_block() / (trips * UNROLL)


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    (step, check, cycles), rivals, free_cycles = prepared(case, gpu), {}, None
    # Only Hopper is known to issue accesses as fast as the banks serve them.
    if case.access in THROUGHPUT and gpu.card.capability != 90:
        rivals["conflict-free"], free_check, free_cycles = prepared(replace(case, stride=1), gpu)
        check &= free_check

    def figures(timed: gp.Timed) -> gp.Figures:
        if case.access in LATENCY:
            return {"cycles": cycles()}
        rate = THREADS * case.bytes / cycles()
        # A broadcast hands out more bytes than the banks read, so their width is no ceiling for it.
        throughput = {"bytes_per_clock": gp.Figure(rate, gpu.card.rates.l1_bytes if case.stride else None)}
        if free_cycles and is_issue_bound(rate, THREADS * case.bytes / free_cycles()):
            return throughput
        return {**throughput, "ways": BANKS * BANK_BYTES / rate}

    return gp.Trial(
        step,
        check=check,
        figures=figures,
        timer=gp.Timer(batch=0.0005),
        rivals=rivals,
        notes={"predicted_ways": str(predicted_ways(case.stride, case.bytes))},
        # The latency kernels also load from the table outside their loop, which would dilute the factor.
        counters={} if case.access in LATENCY else {"conflict_factor": conflict_factor(case)},
    )


def is_issue_bound(rate: float, conflict_free: float) -> bool:
    """Whether the SM's rate of issue, and not the banks, may have set `rate`. It then says nothing of conflicts."""
    return conflict_free < 0.95 * BANKS * BANK_BYTES and rate > 0.95 * conflict_free


@PROBE.finding
def padding_and_broadcast(results: gp.Results) -> str:
    load: gp.Where = {"access": "chase", "bytes": 4}
    column, padded, broadcast = results.each("cycles", stride=(32, 33, 0), **load)
    helps, costs = (results.beats("cycles", stride=pair, **load) for pair in ((33, 32), (1, 0)))
    return (
        f"{'Pad rows of 32 words to 33' if helps else 'Padding rows of 32 words to 33 gains nothing'}: a load down a "
        f"column takes {padded:.0f} cycles with the padding and {column:.0f} without. A broadcast, where all lanes "
        f"read one word, is {'slower than a conflict-free load' if costs else 'no conflict'}: {broadcast:.0f} cycles."
    )


@PROBE.finding
def latency_cost(results: gp.Results) -> str:
    free, worst = results.each("cycles", stride=(1, 32), access="chase", bytes=4)
    return (
        f"A conflict-free load takes {free:.0f} cycles and a 32-way conflict {worst:.0f}: "
        f"{(worst - free) / 31:.1f} more for each extra way, {worst / free:.2f}x in all."
    )


@PROBE.finding
def throughput_cost(results: gp.Results) -> str:
    free, worst = results.each("bytes_per_clock", stride=(1, 32), access="stream", bytes=4)
    return f"A 32-way conflict divides throughput by {free / worst:.1f}, from {free:.1f} to {worst:.1f} B/clock/SM."


@PROBE.finding
def issue_limit(results: gp.Results) -> str:
    bound = [
        f"{case.params['bytes']}-byte {THROUGHPUT[str(case.params['access'])]} reach "
        f"{case.figures['bytes_per_clock'].value:.0f}"
        for case in results.cases("bytes_per_clock", stride=1)
        if "ways" not in case.figures
    ]
    if not bound:
        return ""
    return (
        f"This SM cannot keep its banks busy: with no conflict, {', '.join(bound)} B/clock/SM of the banks' "
        f"{BANKS * BANK_BYTES}. Throughput cannot show a conflict at that rate, so such cases have no figure for ways."
    )


@PROBE.finding
def indexing_cost(results: gp.Results) -> str:
    by_address, by_index = results.each("cycles", access=LATENCY, bytes=4, stride=1)
    return f"A loop such as i = table[i] takes {by_index:.0f} cycles a step, of which {by_address:.0f} are the load's."
