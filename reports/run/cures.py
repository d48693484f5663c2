"""How to cure each cause, and what our probes measured of its mechanism on the same card model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpuprobe.harness.records.readings import Reading, find
from gpuprobe.harness.store.database import Store
from gpuprobe.reports.card.roofs import full_runs


class _Quote(NamedTuple):
    probe: str
    metric: str
    text: str
    case: Mapping[str, Any]
    axis: str
    values: Sequence[Any]  # one for each figure of the text


_LOADS = {"work": "load", "bounded": False}
# By kind: the advice, and what is quoted after it.
_CURES: dict[str, tuple[str, *tuple[_Quote, ...]]] = {
    "uncoalesced": (
        "Let neighbouring threads touch neighbouring addresses, or stage the data through shared memory.",
        _Quote(
            "coalescing",
            "gb_per_s",
            "{:,.0f} GB/s when reading neighbouring words from DRAM, and {:,.0f} for words 32 apart",
            {"level": "dram", "bytes": 4, "offset": 0, "hint": "cg"},
            "stride",
            (1, 32),
        ),
    ),
    "bank-conflicts": (
        "Pad each row of the tile by one element, or swizzle its columns.",
        _Quote(
            "smem-bank-conflict",
            "bytes_per_clock",
            "{:.0f} B/clock/SM without conflicts, and {:.0f} with all lanes in one bank",
            {"access": "stream", "bytes": 4},
            "stride",
            (1, 32),
        ),
    ),
    "spills": (
        "Keep fewer values live, raise the register limit (`__launch_bounds__`, or more warps in Triton), and index "
        "private arrays only by constants.",
        _Quote(
            "register-pressure",
            "flop_per_clock",
            "{:.0f} FLOP/clock/SM for a loop that fits in 128 registers, and {:.0f} when it is held to 64",
            {"work": "accumulate"},
            "registers",
            (128, 64),
        ),
    ),
    "atomics": (
        "Sum within the warp and the block first, and spread what is left over more addresses. In Triton, "
        '`sem="relaxed"` drops the fence.',
        _Quote(
            "atomics",
            "gatomics_per_s",
            "{:,.0f} G global fp32 additions a second to a cell for each thread, and {:.2f} G to one cell",
            {"space": "global", "op": "add-f32"},
            "pattern",
            ("own", "one"),
        ),
    ),
    "fp64": (
        "Use fp32 if it is precise enough. In C++, a literal without its `f` makes an expression double.",
        _Quote(
            "half2-throughput",
            "tflops",
            "{:.1f} TFLOP/s in fp32, and {:.1f} in fp64",
            {"op": "fma", "launch": "saturating"},
            "variant",
            ("f32", "f64"),
        ),
    ),
    "special-functions": (
        "Move exponentials, roots, divisions and conversions out of the loop, replace some with multiplications, or "
        "use intrinsics where their error will do.",
        _Quote(
            "instruction-table",
            "lanes_per_clock",
            "{:.0f} lanes a clock an SM for an FMA, and {:.0f} for an exponential",
            {"beside": "none"},
            "op",
            ("ffma", "ex2"),
        ),
        _Quote(
            "fast-math",
            "tresults_per_s",
            "{:.2f} T precise divisions a second, and {:.2f} T by `__fdividef`",
            {"function": "divide", "build": "plain"},
            "call",
            ("library", "intrinsic"),
        ),
    ),
    "divergence": (
        "Arrange the work so that a warp's threads take the same path, and loop equally often.",
        _Quote(
            "divergence",
            "flop_per_clock",
            "{:.0f} FLOP/clock/SM when whole warps take one of two paths, and {:.0f} when their lanes differ",
            {"form": "branch", "paths": 2, "length": 32},
            "split",
            ("warps", "lanes"),
        ),
    ),
    "barrier": (
        "Meet less often, as by reducing once after a loop, or share the work before it evenly among the warps.",
        _Quote(
            "sync-cost",
            "cycles",
            "{:.0f} cycles for a barrier of 8 warps that arrive together, and {:.0f} for one of 32",
            {"sync": "block"},
            "warps",
            (8, 32),
        ),
    ),
    "latency": (
        "Keep more independent work in flight: more warps an SM, or several loads or chains in each thread.",
        _Quote(
            "latency-hiding",
            "gb_per_s",
            "{:,.0f} GB/s from 8 warps an SM with one load in flight in each thread, and {:,.0f} with eight",
            _LOADS | {"warps": 8},
            "independent",
            (1, 8),
        ),
    ),
    "too-few-blocks": (
        "Split the work over more blocks, so that every SM has several.",
        _Quote(
            "latency-hiding",
            "gb_per_s",
            "{:,.0f} GB/s from DRAM with 4 warps on every SM, and {:,.0f} with 64",
            _LOADS | {"independent": 1},
            "warps",
            (4, 64),
        ),
    ),
}


class Cures(Mapping[str, str]):
    """By kind. A probe's run comes from `store`, or else from those that ship, and is loaded only when it is quoted."""

    def __init__(self, device: str, store: Store | None = None) -> None:
        self._device, self._store = device, store

    def __getitem__(self, kind: str) -> str:
        advice, *quotes = _CURES[kind]
        return " ".join([advice, *map(self._quoted, quotes)])

    def _quoted(self, quote: _Quote) -> str:
        probe, runs = quote.probe, full_runs(quote.probe, self._device, self._store)
        readings = (Reading(probe, quote.metric, {**quote.case, quote.axis: value}) for value in quote.values)
        figures = [one.value for reading in readings if (one := find(reading, runs))]
        if len(figures) < len(quote.values):
            return f"`gpuprobe run {probe}` measures what it costs on this card."
        return f"On this card model, the probe `{probe}` measured {quote.text.format(*figures)}."

    def __iter__(self) -> Iterator[str]:
        return iter(_CURES)

    def __len__(self) -> int:
        return len(_CURES)
