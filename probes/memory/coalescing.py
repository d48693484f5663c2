"""What do strided, misaligned and narrow global loads cost?

Lane L of a warp loads element `offset` + L x `stride`, of 4, 8 or 16 bytes. Every SM is full of threads, each with
4 loads in flight. `l2` passes many times over a quarter of L2, and `dram` once over 40 times its size. `cg` loads
skip L1; `default` ones let neighbouring warps share a line there. The useful rate counts the bytes that were asked
for. The sector rate counts the 32-byte sectors that each warp's request touches, and hardware counters
check that number as `sectors_per_request`, and count the bytes that DRAM sends.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.bulk_data import expect_total
from gpuprobe.probes._common.load_hints import load_opcode
from gpuprobe.probes._common.random_buffer import far_past_l2, random_rows
from gpuprobe.probes.memory._counters import LOAD_REQUESTS, dram_share

LANES, SECTOR_BYTES, THREADS, LOADS, ROW_BYTES = 32, 32, 256, 4, 16 << 10
LOAD_SECTORS = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"
LEVELS, OFFSETS = ("l2", "dram"), (0, 1, 4, 8, 16, 32)
STRIDED: gp.Where = {"offset": 0, "hint": "cg"}
DENSE: gp.Where = {"bytes": 4, "stride": 1}


@dataclass(frozen=True)
class Case:
    """
    level: where the data is read from
    bytes: the width of each lane's load
    stride: the elements between neighbouring lanes
    offset: the elements by which a warp's first lane is past an aligned address
    hint=cg: __ldcg, which skips L1
    hint=default: a plain load
    layout=strided: each lane loads one element, as in reading one field of an array of structures
    layout=structs: each lane loads all `stride` fields of a structure
    layout=arrays: the same loads, from an array for each field
    """

    level: Literal["l2", "dram"] = "dram"
    bytes: Literal[4, 8, 16] = 4
    stride: int = gp.between(1, 128, default=1)
    offset: int = gp.between(0, 128, default=0)
    hint: Literal["cg", "default"] = "cg"
    layout: Literal["strided", "structs", "arrays"] = "strided"

    def __post_init__(self) -> None:
        if (self.level, self.hint) == ("l2", "default"):
            raise ValueError("plain loads would find part of so small a buffer in L1")
        is_record = self.hint == "default" and not self.offset and self.bytes < self.stride * self.bytes <= 128
        if self.layout != "strided" and not is_record:
            raise ValueError("a structure has 2 fields or more, in 128 bytes at most, with hint=default and no offset")


PROBE = gp.define(Case)
PROBE.cases(level=LEVELS, stride=(1, 2, 4, 8, 16, 32, 64))
PROBE.cases(level=LEVELS, offset=OFFSETS)
PROBE.cases(level=LEVELS, bytes=(8, 16), stride=(1, 2, 4, 8, 16))
PROBE.cases(level=LEVELS, bytes=(8, 16), offset=1)
PROBE.cases(hint="default", offset=OFFSETS)
PROBE.cases(layout=("structs", "arrays"), hint="default", stride=(4, 16))
PROBE.cases(layout="structs", hint="default", bytes=16, stride=4)
PROBE.quick(stride=(1, 8))
PROBE.metric("gb_per_s", title="useful", least_change=0.02)
PROBE.metric("sector_gb_per_s", title="sectors", better="")
PROBE.metric("sectors_per_request", unit="", title="counted sectors", decimals=2)
PROBE.metric("dram_read_share", unit="", title="DRAM's bytes over useful ones", decimals=2, least_change=0.05)
PROBE.table("4-byte loads by stride", rows="stride", columns="level", show="gb_per_s", where=STRIDED | {"bytes": 4})
PROBE.table("Width and stride", rows=("bytes", "stride"), columns="level", where=STRIDED, lead="sectors")
PROBE.table("Misalignment", rows=("hint", "bytes", "offset"), columns="level", where={"stride": 1}, lead="sectors")
PROBE.table("Whole structures", rows=("bytes", "stride"), columns="layout", where={"layout": ("structs", "arrays")})
for level in ("dram", "l2"):
    source, only = f"from {level.upper()}", {"level": level}
    PROBE.plot(f"Useful rate by stride, {source}", x="stride", series="bytes", where=STRIDED | only, log_x=True)
    PROBE.plot(f"4-byte loads by offset, {source}", x="offset", series="hint", where=DENSE | only, kind="bar")


def sectors_per_request(case: Case) -> int:
    return len({(case.offset + lane * case.stride) * case.bytes // SECTOR_BYTES for lane in range(LANES)})


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    if case.layout != "strided":
        sass = gp.Sass(loop={load_opcode("default", case.bytes): case.stride, "LDG*": case.stride})
        return gp.Kernel(
            "memory/records.cu", "sum_fields", sass, {"BYTES": case.bytes, "THREADS": THREADS, "FIELDS": case.stride}
        )
    sass = gp.Sass(loop={load_opcode(case.hint, case.bytes): LOADS, "LDG*": LOADS})
    shape = {"BYTES": case.bytes, "THREADS": THREADS, "LOADS": LOADS}
    return gp.Kernel("memory/coalescing.cu", "strided_sum", sass, defines={"LOAD": f"load_{case.hint}", **shape})


def records_trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    rows = min(far_past_l2(gpu.card), 1 << 33) // ROW_BYTES // case.stride * case.stride  # indices have 32 bits
    (data, row_sums), records = random_rows(gpu, rows, ROW_BYTES), rows * ROW_BYTES // case.bytes // case.stride
    function = gp.cu.CUfunction(gpu.function(gpu.kernels[0]))
    blocks = gpu.card.sm_count * gp.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, THREADS, 0)
    sums = gpu.output(blocks * THREADS // LANES, np.uint32)
    steps = (case.stride, 1) if case.layout == "structs" else (1, records)
    return gp.Trial(
        gpu.kernel(blocks, THREADS, data, records, *steps, sums),
        check=lambda: expect_total(gpu, sums, int(row_sums.sum())),
        moved=data.nbytes,
        level="dram",
        timer=gp.Timer(batch=0.001, deadline=0.1),
    )


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    if case.layout != "strided":
        return records_trial(case, gpu)
    card, words = gpu.card, case.bytes // 4
    span = far_past_l2(card) if case.level == "dram" else card.l2_bytes // 4
    tiles, passes = span // (THREADS * LOADS * case.stride * case.bytes), far_past_l2(card) // span
    if not tiles:
        raise gp.Unsupported("at this stride one block's loads span more than a quarter of L2")
    # The spare row leaves room for any offset.
    data = random_rows(gpu, span // ROW_BYTES + 2, ROW_BYTES)[0].ravel()[case.offset * words :]
    elements = data[: tiles * THREADS * LOADS * case.stride * words].reshape(-1, case.stride * words)[:, :words]
    tile_sums = gpu.xp.ascontiguousarray(elements).reshape(tiles, -1).sum(axis=1, dtype=np.uint32)
    total = passes * int(gpu.download(tile_sums).sum())
    blocks, requests = card.sm_count * (card.threads_per_sm // THREADS), tiles * passes * LOADS * THREADS // LANES
    sums, sectors = gpu.output(blocks * THREADS // LANES, np.uint32), sectors_per_request(case)
    useful = requests * LANES * case.bytes
    from_dram = dram_share(card, "read", useful) if case.level == "dram" else {}
    return gp.Trial(
        gpu.kernel(blocks, THREADS, data, case.stride, tiles, tiles * passes, sums),
        check=lambda: expect_total(gpu, sums, total),
        moved=useful,
        level=case.level,
        figures=lambda timed: {"sector_gb_per_s": timed.gb_per_s(requests * sectors * SECTOR_BYTES)},
        timer=gp.Timer(batch=0.001, deadline=0.1, shuffles=int(case.level == "l2")),
        notes={"sectors": str(sectors)},
        counters={"sectors_per_request": gp.counter(LOAD_SECTORS, over=LOAD_REQUESTS), **from_dram},
    )


@PROBE.finding
def stride_cost(results: gp.Results) -> str:
    loads = STRIDED | {"level": "dram", "bytes": 4}
    dense, two, eight, far = results.each("gb_per_s", stride=(1, 2, 8, 32), **loads)
    advice = "Keep a warp's lanes on neighbouring words. " if results.beats("gb_per_s", stride=(1, 8), **loads) else ""
    return (
        f"{advice}From DRAM, consecutive 4-byte loads give {dense:,.0f} GB/s, and strides of 2, 8 and 32 words "
        f"divide that by {dense / two:.1f}, {dense / eight:.1f} and {dense / far:.1f}."
    )


@PROBE.finding
def misalignment_cost(results: gp.Results) -> str:
    loads = DENSE | {"level": "dram", "hint": "default"}
    rates = results.by("gb_per_s", "offset", **loads)
    word, sector = (results.ratio("gb_per_s", offset=(offset, 0), **loads) for offset in (1, SECTOR_BYTES // 4))
    from_l2 = results.ratio("gb_per_s", offset=(1, 0), level="l2", hint="cg", **DENSE)
    slow = [offset for offset, rate in rates.items() if rate < 0.9 * rates[0]]
    enough = [offset for offset in rates if slow and offset > max(slow)]
    advice = f"Start a warp's 4-byte loads on a multiple of {4 * min(enough)} bytes. " if enough else ""
    return (
        f"{advice}From DRAM, plain loads run at {word:.0%} of the aligned rate if they start 4 bytes off, and at "
        f"{sector:.0%} if they start a whole sector off. From L2, loads that start 4 bytes off run at {from_l2:.0%}."
    )


@PROBE.finding
def width_gain(results: gp.Results) -> str:
    l2, dram = (results.ratio("gb_per_s", bytes=(16, 4), level=level, stride=1, **STRIDED) for level in LEVELS)
    advice = "Use wide loads" if max(l2, dram) > 1.1 else "Wide loads gain little"
    return (
        f"{advice} on a full SM with {LOADS} loads in flight a thread: 16-byte ones give {dram:.2f}x the rate of "
        f"4-byte ones from DRAM and {l2:.2f}x from L2."
    )


@PROBE.finding
def beyond_sectors(results: gp.Results) -> str:
    loads = STRIDED | {"level": "dram", "bytes": 4}
    near, far = results.each("gb_per_s", stride=(8, 64), **loads)
    if not results.beats("gb_per_s", stride=(8, 64), **loads):
        return ""
    return (
        "Counting 32-byte sectors understates what a long stride costs: at strides of 8 and 64 words a warp's load "
        f"touches {LANES} sectors, yet DRAM gives {near:,.0f} and {far:,.0f} GB/s."
    )


@PROBE.finding
def dram_bytes(results: gp.Results) -> str:
    loads, strides = STRIDED | {"level": "dram", "bytes": 4}, (8, 16, 32, 64)
    shares, rates = (results.each(metric, stride=strides, **loads) for metric in ("dram_read_share", "gb_per_s"))
    moved = [share * rate for share, rate in zip(shares, rates, strict=True)]
    verdict = "account for the cost" if min(moved) > 0.9 * max(moved) else "are not the whole cost"
    return (
        "At strides of 8, 16, 32 and 64 words, DRAM sends {:.0f}, {:.0f}, {:.0f} and {:.0f} bytes for each word read. "
    ).format(*(4 * share for share in shares)) + (
        f"Those bytes {verdict}: they arrive at {min(moved):,.0f} to {max(moved):,.0f} GB/s."
    )


@PROBE.finding
def structures(results: gp.Results) -> str:
    pair, fields = ("structs", "arrays"), results.by("gb_per_s", "stride", layout="structs", bytes=4)
    speeds = [
        f"{results.speed('gb_per_s', layout=pair, stride=count, bytes=4)} at {4 * count} bytes" for count in fields
    ]
    slow = [4 * count for count in fields if results.beats("gb_per_s", layout=pair[::-1], stride=count, bytes=4)]
    advice = f"Do not read structures of {min(slow)} bytes word by word" if slow else "Structures read whole can stay"
    return f"{advice}: against an array for each field, an array of them in DRAM is {', and '.join(speeds)}."


@PROBE.finding
def wide_structures(results: gp.Results) -> str:
    wide, narrow, arrays = (
        results.value("gb_per_s", layout=layout, bytes=size, stride=64 // size)
        for layout, size in (("structs", 16), ("structs", 4), ("arrays", 4))
    )
    if wide < 1.1 * narrow:
        return ""
    return (
        f"If a 64-byte structure must stay whole, read it with 16-byte loads: that gives {wide:,.0f} GB/s, against "
        f"{narrow:,.0f} word by word, and {arrays:,.0f} from an array for each word."
    )
