"""What bounds a user's kernel: the busiest unit by its counters, or else what its time and stated work prove."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gpuprobe.harness.measuring.traced_calls import TO_THE_GPU, TO_THE_HOST
from gpuprobe.harness.records import Case, Run, params_text
from gpuprobe.reports.card.roofs import Roof, Roofs, origin
from gpuprobe.reports.render.tables import number

BOUND = 0.7  # from this share of its peak or its roof, a unit bounds the kernel
AS_BUSY = 0.9  # of the busiest unit's share
MATTERS = 0.2  # the share of the time from which a fault, a wait or a roof is worth naming
_POSSIBLE = 1.1  # a unit that was busier than this did other work in the counted call than in the timed ones
SHORT_MICROS = 4.0  # an empty kernel takes about 0.7 us, and each dependent trip to DRAM about 0.4
_FITS_L2 = 0.5  # L2 has two partitions, and data that all SMs read is kept in both
_MANY_CONFLICTS = 1.5  # the counter also takes in clashes with other traffic, which no padding cures
_WASTEFUL = 1.5  # DRAM traffic over the bytes that the user declared
_HOST_BOUND = 1.25  # the wall clock over the GPU's time; a stream's gaps and a falling clock explain less

_UNITS = {
    "dram_busy": "DRAM",
    "l2_busy": "L2",
    "l1_busy": "L1/shared memory",
    "tensor_busy": "the tensor cores",
    "fma_busy": "the FMA pipe",
    "fp64_busy": "the FP64 pipe",
    "alu_busy": "the integer and logic pipe",
    "special_busy": "the special-function pipe",
    "issue_busy": "issue slots",
}
_WAITS = {
    "memory_wait": "global or local memory",
    "shared_wait": "shared memory, shuffles or special functions",
    "arithmetic_wait": "arithmetic",
    "barrier_wait": "other warps at a barrier",
    "writes_wait": "their stores and atomics to finish",
}
SPOKEN = {*_UNITS, *_WAITS}  # figures that the diagnosis puts into words


class _Load(NamedTuple):
    """A rate that one memory or pipe is known to have reached."""

    roof: Roof
    rate: float
    unit: str
    prefix: str = ""

    @property
    def share(self) -> float:
        return self.rate / self.roof.value

    def __str__(self) -> str:
        roof = f"the {self.roof.title} roof ({_amount(self.roof.value)} {self.unit})"
        return f"{self.prefix}{_amount(self.rate)} {self.unit} is {self.share:.0%} of {roof}"


def is_users(run: Run) -> bool:
    """A `measure` call, or a probe file that draws no conclusions of its own."""
    if run.info.build == "callable":
        return True
    from_file = any(word.strip("'\"").endswith(".py") for word in run.info.command.split())
    return from_file and run.info.build != "imported" and not run.findings


def is_host_bound(case: Case, contender: str = "") -> bool:
    """Whether its calls leave the GPU idle while the host works."""
    timing, profile = case.rivals.get(contender, case.timing), case.profiles.get(contender)
    if not timing or not profile:
        return False
    wall = profile.wall.median
    return wall > _HOST_BOUND * timing.median and profile.host_seconds > wall / 2


def diagnose(case: Case, run: Run, roofs: Roofs, told: Collection[str] = ()) -> list[str]:
    """The bound, then each fault that counters show but for the kinds `told`, or else where the roofs come from."""
    lines, used = _diagnosis(case, roofs, told)
    return [*lines, origin(used)] if used else lines


def diagnose_cases(cases: Sequence[Case], roofs: Roofs, told: Sequence[Collection[str]] = ()) -> list[str]:
    """The same for several cases of a run, each after its label."""
    lines, used = [], []
    for case, label, its_told in zip(cases, labels(cases), told or [()] * len(cases), strict=True):
        own, its_roofs = _diagnosis(case, roofs, its_told)
        lines += [f"{label}: " * bool(label) + " ".join(own)] if own else []
        used += its_roofs
    return [*lines, origin(used)] if used else lines


def labels(cases: Sequence[Case]) -> list[str]:
    """Each case by the axes that tell it from the others."""
    first = cases[0].params if cases else {}
    varying = {axis for case in cases for axis in first | case.params if case.params.get(axis) != first.get(axis)}
    return [params_text({axis: one for axis, one in case.params.items() if axis in varying}) for case in cases]


def position(case: Case) -> tuple[float, float] | None:
    """FLOP a byte and TFLOP/s, for a roofline plot. The user's own counts stand before the counters'."""
    if not (micros := _micros(case)):
        return None
    counted = sum(_value(case, f"{pipe}_gflop") for pipe in ("fp32", "fp64", "tensor"))
    tflops = _value(case, "tflops") or 1e3 * counted / micros
    gb_per_s = _value(case, "gb_per_s") or 1e3 * _value(case, "dram_mb") / micros
    return (1e3 * tflops / gb_per_s, tflops) if tflops > 0 and gb_per_s > 0 else None


def _diagnosis(case: Case, roofs: Roofs, told: Collection[str] = ()) -> tuple[list[str], list[Roof]]:
    if not (micros := _micros(case)):
        return [], []
    lines, used = _on_the_gpu(case, micros, roofs, told)
    if is_host_bound(case):
        wall = case.profiles[""].wall.median * 1e6
        limit = (
            f"The host is the limit: a call takes {_amount(wall)} us by the wall clock, and the GPU works for "
            f"{_amount(micros)} us of that. Do less on the host, or launch the kernels from a CUDA graph."
        )
        lines = [limit, *lines]
    return lines, used


def _on_the_gpu(case: Case, micros: float, roofs: Roofs, told: Collection[str]) -> tuple[list[str], list[Roof]]:
    kinds = case.profiles[""].kernels if case.profiles else ()
    copying = 1e6 * sum(one.seconds for one in kinds if one.name in (TO_THE_GPU, TO_THE_HOST)) / micros
    if copying >= BOUND:
        share = f"{min(copying, 1):.0%} of its time"
        return [f"Bound by the link to the host (PCIe, on most cards): copies across it take {share}."], []
    if not (busy := busy_units(case)):
        return _from_stated_work(case, micros, roofs)
    lines = [_busiest(busy)]
    if max(busy.values()) < BOUND:
        lines += [_too_short(case, micros) or _waits(case), _idle_sms(case, roofs)]
        lines += ["This card has no counter for DRAM, which may be busier."] * ("dram_busy" not in busy)
        if (several := len(kinds or case.launched)) > 1:
            lines.append(f"These are averages over {several} kinds of kernel or copy, and each may have its own bound.")
    return [" ".join(filter(None, lines)), *_faults(case, micros, busy, told)], []


def busy_units(case: Case) -> dict[str, float]:
    """Each unit's share of its peak, if there are counters to be trusted."""
    busy = {unit: _value(case, unit) / 100 for unit in _UNITS if unit in case.figures}
    return busy if "issue_busy" in busy and max(busy.values()) <= _POSSIBLE else {}


def _busiest(busy: Mapping[str, float]) -> str:
    def listed(units: Sequence[str]) -> str:
        return " and ".join(f"{_UNITS[unit]} ({min(busy[unit], 1):.0%} busy)" for unit in units)

    ranked = sorted(busy, key=lambda unit: -busy[unit])
    if busy[ranked[0]] < BOUND:
        return f"No unit is {BOUND:.0%} busy: the busiest are {listed(ranked[:2])}."
    bounds = [unit for unit in ranked if busy[unit] >= AS_BUSY * busy[ranked[0]]]
    bounds.sort(key=lambda unit: unit == "l2_busy")  # last, since it is busy whenever DRAM is
    others = ranked[len(bounds) :][:2]
    return f"Bound by {listed(bounds)}" + f", ahead of {listed(others)}" * bool(others) + "."


def _waits(case: Case) -> str:
    longest = max(_WAITS, key=lambda wait: _value(case, wait))
    share = _value(case, longest) / 100
    return f"Its warps spend {share:.0%} of their time waiting for {_WAITS[longest]}." if share >= MATTERS else ""


def wasted_traffic(case: Case, busy: Mapping[str, float]) -> dict[str, float]:
    """By fault, about the share of the time that would be saved without its traffic."""
    through_caches = _value(case, "global_mb") + _value(case, "local_mb")

    def saving(name: str, levels: Sequence[str] = ("l2", "dram")) -> float:
        if not (waste := _value(case, name)):
            return 0
        spared = {"l1_busy": waste / max(waste, through_caches + _value(case, "shared_mb"))}
        for level in levels:  # what a level carries beyond the useful bytes; a cache above it served the rest
            if traffic := _value(case, f"{level}_mb"):
                spared[f"{level}_busy"] = min(waste, max(0, traffic - (through_caches - waste))) / traffic
        left = {unit: share * (1 - spared.get(unit, 0)) for unit, share in busy.items()}
        relief = _load(busy) - _load(left)
        # Where no unit had much to do, the time lies elsewhere.
        return min(relief / _load(busy) if relief >= MATTERS else relief, 1 - max(left.values()))

    conflicts = saving("conflict_mb", levels=()) * (_value(case, "conflict_factor") >= _MANY_CONFLICTS)
    return {"bank-conflicts": conflicts, "uncoalesced": saving("excess_mb"), "spills": saving("local_mb")}


def _load(busy: Mapping[str, float]) -> float:
    """Memory, L1 and arithmetic overlap only in part, so two that are busy cost more than the busier."""
    others = dict(busy)
    return math.hypot(
        max(others.pop("dram_busy", 0), others.pop("l2_busy", 0)), others.pop("l1_busy", 0), max(others.values())
    )


def _faults(case: Case, micros: float, busy: Mapping[str, float], told: Collection[str]) -> list[str]:
    faults, factor = [], _value(case, "conflict_factor")
    kinds = {kind for kind, share in wasted_traffic(case, busy).items() if share >= MATTERS and kind not in told}
    if "bank-conflicts" in kinds:
        faults.append(
            f"Bank conflicts: shared-memory accesses take {factor:.1f}x the passes that they need. "
            "Pad each row of the tile by one element, or swizzle its columns."
        )
    if "uncoalesced" in kinds:
        faults.append(
            f"Uncoalesced accesses: threads use {_value(case, 'sector_use'):.0f}% of the global-memory bytes that they "
            "fetch. Let neighbouring threads touch neighbouring addresses, or stage the data through shared memory."
        )
    if "spills" in kinds:
        faults.append(
            f"Spills: {_amount(_value(case, 'local_mb'))} MB a call go to and from local memory. Keep fewer values "
            "live, raise the register limit (`__launch_bounds__`, or more warps in Triton), and index private arrays "
            "only by constants."
        )
    moved, traffic = _value(case, "gb_per_s") * micros / 1e3, _value(case, "dram_mb")
    if busy.get("dram_busy", 0) >= BOUND and 0 < _WASTEFUL * moved < traffic:
        faults.append(
            f"DRAM moves {_amount(traffic)} MB, {traffic / moved:.1f}x the {_amount(moved)} MB that it declares."
        )
    return faults


def _from_stated_work(case: Case, micros: float, roofs: Roofs) -> tuple[list[str], list[Roof]]:
    if not case.figures.keys() & {"gb_per_s", "tflops", "dram_mb"}:
        return [], []
    pipe = _declared_pipe(case, roofs)
    loads = [*_memory_loads(case, micros, roofs), *([_Load(pipe, _value(case, "tflops"), "TFLOP/s")] if pipe else [])]
    telling = (load for load in loads if MATTERS <= load.share <= load.roof.headroom)
    nearest = max(telling, key=lambda load: load.share, default=None)
    used = [nearest.roof] if nearest else []
    if nearest and nearest.share >= BOUND:
        resource = f"{nearest.roof.title} {'bandwidth' if nearest.unit == 'GB/s' else 'arithmetic'}"
        room = f"At that roof it would take {_amount(micros * nearest.share)} us, not {_amount(micros)}."
        return [f"Bound by {resource}: {nearest}. {room}"], used
    if not (text := _too_short(case, micros)):
        text = "Its time does not show what bounds it" + f": {nearest}" * bool(nearest) + "."
        text += " `peak` would give its arithmetic a roof." * ("tflops" in case.figures and not pipe)
        text += " Counters would name the busiest unit." * (not SPOKEN & case.figures.keys())
    return [f"{text} {_idle_sms(case, roofs)}".rstrip()], used


def _memory_loads(case: Case, micros: float, roofs: Roofs) -> list[_Load]:
    """The stated bytes are taken to be touched once each."""

    def at(level: str, rate: float, prefix: str = "") -> list[_Load]:
        return [_Load(roofs.memories[level], rate, "GB/s", prefix)] if level in roofs.memories else []

    counted = at("dram", 1e3 * _value(case, "dram_mb") / micros)
    if not (figure := case.figures.get("gb_per_s")) or not roofs.card:
        return counted
    if figure.ceiling:
        return counted + at(
            "dram" if math.isclose(figure.ceiling, roofs.card.dram_gb_per_s or 0) else "l1", figure.value
        )
    from_l2 = roofs.card.l2_bytes / micros / 1e3  # the most of its rate that a warm L2 can have served
    if figure.value <= _FITS_L2 * from_l2:
        return counted + at("l2", figure.value)
    return counted + at("dram", figure.value - from_l2, "beyond what a warm L2 can hold, ")


def _declared_pipe(case: Case, roofs: Roofs) -> Roof | None:
    """The ceiling is the pipe's nominal rate at the clock that ran. Pipes of one rate cannot be told apart."""
    figure, clock_mhz = case.figures.get("tflops"), case.timing.sm_clock_mhz if case.timing else None
    if not figure or not figure.ceiling:
        return None
    rate = figure.ceiling * 1e6 / roofs.card.sm_count / clock_mhz if roofs.card and clock_mhz else math.nan
    alike = [one for one in roofs.pipes.values() if math.isclose(one.per_sm_clock or 0, rate, rel_tol=0.01)]
    if not alike:
        return Roof("declared", figure.ceiling, "ceiling")
    return max(alike, key=lambda one: one.value)._replace(
        title=alike[0].title + "".join(f" (or {one.title})" for one in alike[1:])
    )


def _too_short(case: Case, micros: float) -> str:
    kernels = sum(one.count for one in case.launched) or 1
    if micros / kernels >= SHORT_MICROS:
        return ""
    length = f"its {kernels} kernels average" if kernels > 1 else "it takes"
    return (
        f"Too short to fill the card: {length} {_amount(micros / kernels)} us, much of it launch and latency. "
        "Give each launch more work, or fuse it with its neighbours."
    )


def _idle_sms(case: Case, roofs: Roofs) -> str:
    blocks = max((math.prod(one.grid) for one in case.launched), default=0)
    if not roofs.card or not 0 < 2 * blocks < roofs.card.sm_count:
        return ""
    return f"Most of the card is idle: no grid has more than {blocks} blocks, for {roofs.card.sm_count} SMs."


def _micros(case: Case) -> float:
    """Zero unless the case is valid and the card's time was measured."""
    if case.status != "ok" or not case.timing or case.timing.timer == "host":
        return 0.0
    return case.timing.median * 1e6


def _value(case: Case, name: str) -> float:
    return case.figures[name].value if name in case.figures else 0.0


def _amount(value: float) -> str:
    """Three significant digits, or all that stand before the point."""
    return number(value, max(0, 2 - math.floor(math.log10(value))) if value >= 1e-3 else None)
