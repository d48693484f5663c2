"""What costs a kernel its time. Counters say which fault it has, and samples say where."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from gpuprobe.harness.records import Case, Operation, SampledInstruction, SampledKernel
from gpuprobe.reports.run.breakdown import short_name
from gpuprobe.reports.run.diagnosis import AS_BUSY, BOUND, MATTERS, SHORT_MICROS, busy_units, wasted_traffic

# Figures that only an explanation has, and puts into words.
WITNESSES = ("excess_by_stores", "conflicts_by_stores", "atomic_unit", "shared_atomics", "active_lanes", "idle_sms")
_HALF = 0.5
_SOME = 0.15
_MANY = 0.3  # of the time, for a wait to be a cause: every kernel's warps wait for something
_IDLE = 0.6  # a card with no unit this busy is held back by latency, as Nsight Compute has it too
_ONE_WAY = 0.8  # of the waste, for loads or stores to be at fault alone
_FEW_LANES = 24  # of 32
_SATURATED_ATOMICS = 0.25  # fp32 additions to one cell keep its slice's input busy for a third of the time
_GLOBAL: tuple[Operation, ...] = ("global load", "global store")
_SHARED: tuple[Operation, ...] = ("shared load", "shared store")
_COMPUTING = ("issue", "alu", "fp64", "special")
_WAITS = ("long_scoreboard", "short_scoreboard", "wait")


@dataclass(frozen=True)
class Cause:
    """Something that costs a call its time."""

    # "uncoalesced", "bank-conflicts", "spills", "atomics", "fp64", "special-functions", "divergence", "barrier",
    # "latency" or "too-few-blocks"
    kind: str
    kernel: str  # its C++ name
    file: str | None  # None for a kernel that was built without line information
    line: int | None  # the line that causes the stalls, which need not be the one that waits
    share: float  # of the call's time, from 0 to 1: about what a cure can save. Two causes may overlap
    advice: str  # what the counters saw, the cure, and what a probe measured on this card model
    in_doubt: bool = False  # the fault is there, but may be another line's, as the advice says


class _Finding(NamedTuple):
    kind: str
    share: float  # of the kernel's own time
    evidence: str
    suspects: Sequence[SampledInstruction]
    reasons: Collection[str] = ()  # the stalls by which they are ranked, if not all
    least: float = MATTERS


def causes(case: Case, cures: Mapping[str, str], leeway: float = 1) -> list[Cause]:
    """The largest first. With a `leeway` of 2, also those that cost half of what a cause must."""
    found = [
        _placed(finding, one.kernel, cures)
        for one in examined(case)
        for finding in one.findings()
        if leeway * finding.share >= max(finding.least, MATTERS / one.kernel.share)
    ]
    return sorted(found, key=lambda one: -one.share)


def examined(case: Case) -> list["Examined"]:
    """The kernels that have samples, and counters to be trusted."""
    kernels = case.explanation.kernels if case.explanation else ()
    return [one for kernel in kernels if (one := Examined(kernel, replace(case, figures=kernel.figures))).busy]


class Examined:
    def __init__(self, kernel: SampledKernel, counted: Case) -> None:
        self.kernel, self.busy, self._counted = kernel, busy_units(counted), counted
        self._figures = defaultdict(float, {name: one.value for name, one in counted.figures.items()})

    @property
    def is_kept_busy(self) -> bool:
        return self._busiest() >= max(_HALF, min(BOUND, self._cost(self.kernel.instructions, ["long_scoreboard"])))

    def findings(self) -> list[_Finding]:
        found = list(self._traffic())
        if self._busiest("dram") < BOUND and self.kernel.seconds * 1e6 >= SHORT_MICROS:
            found += [*self._instructions(), *self._idle_parts()]
            # Every fault makes warps wait, so waiting is a cause only where there is no other.
            if all(one.share < MATTERS for one in found):
                found += self._waits()
        return [one for one in found if one.suspects]

    def _traffic(self) -> Iterator[_Finding]:
        """A full queue holds up every access, so the samples would understate these."""
        figures, wasted = self._figures, wasted_traffic(self._counted, self.busy)

        def astray(kin: Sequence[Operation], by_stores: float) -> list[SampledInstruction]:
            way = kin[1:] if by_stores >= 100 * _ONE_WAY else kin[:1] if 100 - by_stores >= 100 * _ONE_WAY else kin
            return [one for one in self._having(*way) if not one.orderly] or self._having(*way) or self._having(*kin)

        if share := wasted["uncoalesced"]:
            evidence = f"Threads use {figures['sector_use']:.0f}% of the global-memory bytes that they fetch."
            yield _Finding("uncoalesced", share, evidence, astray(_GLOBAL, figures["excess_by_stores"]))
        if share := wasted["bank-conflicts"]:
            evidence = f"Shared-memory accesses take {figures['conflict_factor']:.1f}x the passes that they need."
            yield _Finding("bank-conflicts", share, evidence, astray(_SHARED, figures["conflicts_by_stores"]))
        local = figures["local_mb"] / (sum(figures[f"{space}_mb"] for space in ("local", "global", "shared")) or 1)
        waited = self._cost(self._having("local")) * (local >= MATTERS and self._busiest("dram") < BOUND)
        if share := max(wasted["spills"], waited):
            yield _Finding("spills", share, f"Local memory has {local:.0%} of its traffic.", self._having("local"))

    def _instructions(self) -> Iterator[_Finding]:
        figures, room = self._figures, 1 - self._busiest("dram", "l2", "tensor")  # the most that a cure can save
        atomics, unit = self._with_their_lines("global atomic"), figures["atomic_unit"] / 100
        if unit >= _SATURATED_ATOMICS:
            evidence = f"The busiest slice of L2 takes in atomics for {min(unit, 1):.0%} of the time."
            yield _Finding("atomics", self._cost([*atomics, *self._having(*_GLOBAL)]), evidence, atomics)
        elif self._cost(atomics) >= _HALF:
            evidence = f"Warps spend {self._cost(atomics):.0%} of their time on atomics and their fences."
            yield _Finding("atomics", min(room, self._cost(atomics)), evidence, atomics)
        if (unit := figures["shared_atomics"] / 100) >= _SATURATED_ATOMICS:
            evidence = f"Atomics keep shared memory busy for {min(unit, 1):.0%} of the time."
            yield _Finding("atomics", min(room, unit), evidence, self._having("shared atomic"))
        fp64, special, issue = map(self._busiest, ("fp64", "special", "issue"))
        if fp64 and max(fp64, special) >= MATTERS:
            evidence = f"The FP64 pipe is {min(fp64, 1):.0%} busy, and the one that converts {min(special, 1):.0%}."
            yield _Finding(
                "fp64", min(room, self._cost(self._with_their_lines("fp64"))), evidence, self._having("fp64")
            )
        # A precise function fills issue slots or other pipes before its own.
        if special >= _SOME and self._busiest(*_COMPUTING) >= max(AS_BUSY * self._busiest(), 1 - room + _MANY):
            evidence = f"The special-function pipe is {min(special, 1):.0%} busy, and issue slots {issue:.0%}."
            suspects = self._with_their_lines("special")
            working = figures["active_lanes"] / 32 or 1  # the rest is divergence's
            yield _Finding("special-functions", min(room, working * self._cost(suspects)), evidence, suspects)

    def _idle_parts(self) -> Iterator[_Finding]:
        """Idle SMs and idle lanes, which no stall shows."""
        kernel, lanes = self.kernel, self._figures["active_lanes"]
        if 2 * kernel.blocks <= kernel.sm_count and self._figures["idle_sms"] >= 100 * _MANY:
            yield self._too_few_blocks(1 - kernel.blocks / kernel.sm_count)
        # A contended atomic's retries part a warp too, and one lane drives the tensor cores' copies.
        is_expected = (
            max(self._cost(self._having("shared atomic", "global atomic")), self._busiest("tensor")) >= MATTERS
        )
        elsewhere = self._cost(kernel.instructions, ["long_scoreboard", "barrier"])
        computes = self._busiest("l1", *_COMPUTING) >= min(_HALF, elsewhere)
        if 0 < lanes <= _FEW_LANES and computes and not is_expected:
            evidence = f"An instruction runs in {lanes:.1f} of a warp's 32 lanes, on average."
            suspects = [SampledInstruction("", *kernel.branch)] if kernel.branch else kernel.instructions
            yield _Finding("divergence", 1 - lanes / 32, evidence, suspects)

    def _waits(self) -> Iterator[_Finding]:
        busiest, is_product = self._busiest(), self._busiest("tensor") >= MATTERS
        meeting = self._having("barrier", "shuffle")
        # In a matrix product, warps of one role rest at barriers by design.
        if self._cost(meeting, ["barrier"]) >= MATTERS / 2 and self._busiest("dram", "l2") < _IDLE and not is_product:
            evidence = f"Warps spend {self._cost(meeting):.0%} of their time at barriers and shuffles."
            yield _Finding("barrier", self._cost(meeting), evidence, meeting, least=_MANY)
        others = [one for one in self.kernel.instructions if one.operation not in ("barrier", "shuffle")]
        if busiest < min(_IDLE, waits := self._cost(others, _WAITS)):
            share = min(waits, 1 - busiest - SHORT_MICROS / 1e6 / self.kernel.seconds)  # any launch starts slowly
            if self.kernel.blocks < self.kernel.sm_count and not is_product:
                yield self._too_few_blocks(share)._replace(least=_MANY)
            else:
                evidence = (
                    f"No unit is {_IDLE:.0%} busy, and warps spend {waits:.0%} of their time waiting for results."
                )
                yield _Finding("latency", share, evidence, others, _WAITS, _MANY)

    def _too_few_blocks(self, share: float) -> _Finding:
        evidence = (
            f"Its grid has {self.kernel.blocks} block{'s' * (self.kernel.blocks > 1)}, for {self.kernel.sm_count} SMs."
        )
        return _Finding("too-few-blocks", share, evidence, self.kernel.instructions)

    def _busiest(self, *units: str) -> float:
        """Of these units, or of all."""
        return max(self.busy.get(f"{unit}_busy", 0) for unit in units) if units else max(self.busy.values())

    def _having(self, *operations: Operation) -> list[SampledInstruction]:
        return [one for one in self.kernel.instructions if one.operation in operations]

    def _with_their_lines(self, operation: Operation) -> list[SampledInstruction]:
        """The plain instructions around it are part of it, as in a precise root or an atomic's fence."""
        lines = {(one.file, one.line) for one in self._having(operation) if one.line}
        return [*self._having(operation), *(one for one in self._having("") if (one.file, one.line) in lines)]

    def _cost(self, instructions: Sequence[SampledInstruction], reasons: Collection[str] = ()) -> float:
        """As a share of the kernel's own time."""
        return sum(_stalled(one, reasons) for one in instructions) / self.kernel.share


def _stalled(instruction: SampledInstruction, reasons: Collection[str]) -> float:
    return sum(share for reason, share in instruction.stalls.items() if not reasons or reason in reasons)


def _placed(finding: _Finding, kernel: SampledKernel, cures: Mapping[str, str]) -> Cause:
    lines: dict[tuple[str, int], float] = defaultdict(float)
    for one in finding.suspects:
        lines[one.file, one.line] += _stalled(one, finding.reasons)
    ((file, line), most), *others = Counter(lines).most_common(3)
    rivals = ", ".join(f"{PurePath(at[0]).name}:{at[1]}" for at, its in others if at[1] and its >= _HALF * most)
    # Only these two faults look, in the samples, like the sound accesses that queue behind them.
    in_doubt = bool(rivals) and finding.kind in ("uncoalesced", "bank-conflicts")
    also = f"Also {'suspect' if in_doubt else 'at'} {rivals}." * bool(rivals and finding.kind != "too-few-blocks")
    advice = " ".join(filter(None, [finding.evidence, also, cures[finding.kind]]))
    share = min(finding.share, 1) * kernel.share
    return Cause(finding.kind, kernel.name, file or None, line or None, share, advice, in_doubt)


def place_text(kernel: str, file: str | None, line: int | None) -> str:
    return f"{PurePath(file).name}:{line} in {short_name(kernel)}" if file else short_name(kernel)
