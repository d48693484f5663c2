"""Finds the stored quantity that some words mean."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpuprobe.harness.records import axis_text
from gpuprobe.harness.records.readings import KnownProbe, Reading
from gpuprobe.reports.claims.amounts import Unit, unit_of
from gpuprobe.reports.claims.judge import unit_of_reading

# Each pattern is replaced in turn, so that a quantity's name and a page's sentence come to use the same words.
_SYNONYMS = {
    r"distributed[ -]shared[ -]memory": "dsmem",
    r"shared[ -]mem(ory)?|smem|lds": "shared",
    r"hbm\w*|gddr\w*|vram|(global|device|main)[ -]memory|memory|global(?= load)": "dram",
    r"(l[12])[ -]cache": r"\1",
    r"(hit|load|access) (latency|time)": "latency",
    r"atomicadd": "atomic add",
    r"shuffles?": "shfl",
    r"non[ -]tensor|cuda[ -]cores?": "fma",
    r"per[ -](sm|multiprocessor)|(?<=/)sm": "sm persm",
    r"theoretical|on paper|datasheet|nominal|pin": "peak",
    r"sparsity": "sparse",
    r"tensor[ -]cores?|wgmma": "tensor",
    r"f16(x2)?|half2?|float16": "fp16",
    r"bfloat16|bf16x2": "bf16",
    r"f32|float|single[ -]precision": "fp32",
    r"f64|double": "fp64",
    r"e4m3": "fp8",
    r"s8": "int8",
    r"[fhd]fma2?": "fma",
    r"achiev\w+|sustain\w*|measured?|reach\w*|stream\w*|deliver\w*": "read",
    r"h2d|host[ -]to[ -]device": "upload",
    r"d2h|device[ -]to[ -]host": "download",
    r"syncthreads|(bar\.)?sync": "barrier",
    r"(streaming )?multiprocessors?|sms": "sm",
    r"ctas?": "block",
    r"tdp": "power",
    r"frequency": "clock",
    r"capacity": "size",
    r"copies": "copy",
    r"launch(es|ing)": "launch",
    r"throughput|bandwidth|speed|[gtp]?flops": "rate",
    r"overhead|cost|time": "latency",
}
# What a unit says without words.
_IMPLIED = {"cycles": "latency", "time": "latency", "size": "size", "frequency": "clock", "power": "power"}
_IMPLIED |= dict.fromkeys(("bandwidth", "flops", "width", "work"), "rate")
# Beside one of these, a figure is not of a quantity that lacks the word.
_TELLING = """
    not version variant our my kernel gemm matmul attention buffer tile array
    least most under over below above less more than previous older next
    l1 l2 l3 dram dsmem constant texture tlb register host cpu nvlink network pageable
    atomic tma async store write copy cluster grid graph named mbarrier conflict sparse tensor
    base idle typical partition slice line sector persisting reserved default static free usable
"""
_COUNTED = {"sm", "warp", "register", "core", "bank"}
_FILLERS = {"as", "a", "an", "the", "of", "per", "on", "in", "to", "is", "what", "how", "many", "number"}


class Named(NamedTuple):
    says: str
    figure: Reading
    key: str = ""  # the words that a sentence must have, where they are not all of `says`
    tolerance: float = 0.05
    allows: str = ""  # telling words that a sentence about it may have too


def _of(probe: str, metric: str, **where: Any) -> Reading:
    return Reading(probe, metric, where)


def _queried(says: str, name: str, key: str = "", tolerance: float = 0) -> Named:
    return Named(says, Reading(queried=name), key, tolerance, "most")


_SMEM = "smem-bank-conflict"
_FMA = {"FP64": "f64", "FP32": "f32", "FP16": "f16x2", "BF16": "bf16x2"}
_TENSOR = {"TF32": "tf32", "FP16": "f16", "BF16": "bf16", "FP8": "e4m3", "INT8": "s8"}
# Where two fit equally well, the earlier is meant. A rate that depends on the kernel gets 10%.
NAMED = [
    *(
        Named(f"{level.upper()} latency", _of("memory-latency", metric, level=level))
        for metric in ("cycles", "ns")
        for level in ("l1", "l2", "dram")
    ),
    Named("DRAM latency", _of("memory-latency", "cycles", level="dram"), "l2 miss latency"),
    Named("L2 latency", _of("memory-latency", "cycles", level="l2"), "l1 miss latency"),
    Named("Shared-memory latency", _of(_SMEM, "cycles", access="chase", bytes=4, stride=1), allows="conflict free"),
    *(
        Named(
            f"Latency of a {n}-way bank conflict",
            _of(_SMEM, "cycles", access="chase", bytes=4, stride=n),
            f"{n} way conflict latency",
            allows="under",
        )
        for n in (2, 4, 8, 16, 32)
    ),
    Named(
        "Shared-memory bandwidth",
        _of(_SMEM, "bytes_per_clock", access="stream", bytes=4, stride=1),
        allows="conflict free",
    ),
    Named("Distributed shared-memory latency", _of("dsmem", "cycles", access="chase", cluster=2), allows="cluster"),
    Named("Constant cache latency", _of("constant-cache", "cycles", mode="latency", addresses=1), "constant latency"),
    Named(
        "Latency of __syncthreads, 256 threads", _of("sync-cost", "cycles", sync="block", warps=8), "barrier latency"
    ),
    Named("FP32 FMA latency", _of("instruction-table", "latency_cycles", op="ffma", beside="none"), "fma latency"),
    Named("FP16 FMA latency", _of("instruction-table", "latency_cycles", op="hfma2", beside="none")),
    Named("FP64 FMA latency", _of("instruction-table", "latency_cycles", op="dfma", beside="none")),
    Named("Shuffle latency", _of("instruction-table", "latency_cycles", op="shfl", beside="none")),
    Named(
        "Kernel launch, CPU time",
        _of("launch-overhead", "host_us", op="launch", span="call"),
        "launch latency",
        0.25,
        "host",
    ),
    *(Named(f"L{n} bandwidth", _of("cache-hint", "gb_per_s", regime=f"l{n}"), "", 0.1) for n in (1, 2)),
    *(
        Named(f"DRAM {op} bandwidth", _of("memory-bandwidth", "gb_per_s", op=op, level="dram"), "", 0.1)
        for op in ("write", "copy", "read")
    ),
    _queried("DRAM pin bandwidth", "dram_gb_per_s", "dram rate", 0.02),
    *(
        Named(
            f"{name} bandwidth over PCIe",
            _of("host-transfer", "gb_per_s", memory="pinned", direction=way),
            f"{name} bandwidth",
            0.1,
            "copy dram",
        )
        for name, way in (("Host-to-device", "to-device"), ("Device-to-host", "from-device"))
    ),
    *(
        Named(
            f"{name} FMA rate",
            _of("half2-throughput", "tflops", variant=variant, op="fma"),
            "" if name in _TENSOR else f"{name} rate",  # or else the tensor cores' may be meant
            0.1,
        )
        for name, variant in _FMA.items()
    ),
    *(
        Named(
            f"{name} {'sparse ' * sparse}tensor rate, as measured",  # a vendor's peak assumes a higher clock
            _of("wgmma-ptx", "tflops", dtype=dtype, sparse=sparse, data="random"),
            "" if name in _FMA else f"{name} {'sparse ' * sparse}rate measured",
            0.1,
        )
        for name, dtype in _TENSOR.items()
        for sparse in (False, True)
    ),
    Named("FP64 tensor rate", _of("mma-sync", "tflops", dtype="f64", sparse=False), "", 0.1),
    _queried("L2 size", "l2_mib"),
    _queried("Shared memory per block", "shared_per_block_kib", "shared block size"),
    _queried("Shared memory per SM", "shared_per_sm_kib", "shared sm size"),
    _queried("Memory size", "memory_gb", "", 0.02),
    _queried("Boost clock", "boost_mhz", "clock", 0.02),
    _queried("Power limit", "power_w", "power"),
    _queried("Warps per SM", "warps_per_sm", "warps sm"),
    _queried("Blocks per SM", "blocks_per_sm", "blocks sm"),
    _queried("Registers per SM", "registers_per_sm", "registers sm"),
    _queried("SM count", "sm_count", "sm"),
]


@functools.cache
def words_of(text: str) -> set[str]:
    text = " ".join(text.lower().replace("_", " ").split())
    for pattern, word in _SYNONYMS.items():
        text = re.sub(rf"\b(?:{pattern})\b", word, text)
    return {word.removesuffix("s") if len(word) > 3 else word for word in re.findall(r"[^\W_]+", text)} - _FILLERS


def meant_by(spelling: str, texts: Sequence[str], unit: Unit, known: Mapping[str, KnownProbe]) -> Named | None:
    """What a figure is, by the texts around it. The nearest must name a part of it, and outweighs the others."""
    implied = {_IMPLIED.get(unit.kind, "")}
    near, wide = words_of(texts[0]), words_of(" ".join(texts))
    telling, fits = near & words_of(_TELLING), []
    counted = (words_of(spelling) & _COUNTED) or (near & _COUNTED - {"sm"})  # 64K leaves it to the words around
    for one in (one for one in NAMED if unit.kind != "count" or words_of(one.says.split()[0]) <= counted):
        ours, key = unit_of(_unit(one.figure, known)) or Unit("count"), words_of(one.key or one.says) - implied
        # A rate for one SM is not the card's, and a peak is not what a run reaches.
        also = near & {"persm"} if unit.kind in ("bandwidth", "flops") else set()
        also |= near & {"peak"} if "read" in key else set()
        is_other = (telling | also) - words_of(f"{one.says} {one.key} {one.allows}")
        if ours.kind == unit.kind and key <= wide and (key & near or not key) and not is_other:
            fits.append(((len(key & near), len(key)), one))
    return max(fits, key=lambda fit: fit[0])[1] if fits else None


def look_up(query: str, known: Mapping[str, KnownProbe]) -> list[Named]:
    """Those with every word of the query: named quantities, or else any probe's metric and case. The best first."""
    if not (wanted := words_of(query) - {"peak"}):
        return []

    fitting = (one for one in NAMED if wanted <= words_of(f"{one.says} {one.key} {_unit(one.figure, known)}"))
    named = list({repr(one.figure): one for one in fitting}.values())
    named.sort(key=lambda one: len(words_of(one.says) - wanted))
    # "fp16 FMA" alone asks for the rate.
    named.sort(key=lambda one: one.figure.probe == "instruction-table" and "latency" not in wanted)
    cases = () if named else (one for name, probe in known.items() for one in _cases(wanted, name, probe))
    return named or [one for _, one in sorted(cases, key=lambda pair: pair[0], reverse=True)]


def _cases(wanted: set[str], name: str, probe: KnownProbe) -> Iterator[tuple[tuple[int, int], Named]]:
    """Each is one whole case, never the best of unlike ones. It ranks by the words of its probe, then of its axes."""
    for case in probe.default_cases:
        values = [words_of(axis_text(value)) for value in case.values()]
        terms = [f"{axis}={axis_text(value)}" for axis, value in case.items()]
        fit = len(wanted & words_of(name)), sum(one <= wanted for one in values if one)
        for metric in probe.description.metrics:
            implied = _IMPLIED.get((unit_of(metric.unit) or Unit("")).kind, "")
            said = words_of(f"{name} {metric.name} {metric.title} {implied} {' '.join(case)}")
            if metric.unit and wanted <= said.union(*values):
                yield fit, Named(" ".join([name, metric.name, *terms]), _of(name, metric.name, **case))


def _unit(figure: Reading, known: Mapping[str, KnownProbe]) -> str:
    return unit_of_reading(figure, known[figure.probe].description.metrics if figure.probe else ())
