"""Says in words what differs between two sets of runs. What a side did not record is no difference."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuprobe.harness.records import Case, KernelRecord, Launched, RunInfo, axis_text

FRAMEWORKS = {"torch": "PyTorch", "triton": "Triton"}
_OPCODES_SHOWN = 5
_KERNELS_SHOWN = _PROBES_SHOWN = 3
_LONGEST_KERNEL_NAME = 80
_TIMERS = {"": "CUDA events", "activity": "CUPTI activity records", "host": "the CPU's clock"}
_CARD_SETTINGS = {"vbios": "VBIOS", "ecc_enabled": "ECC", "mig_enabled": "MIG"}
_CARD_FAULTS = {"ecc_uncorrected": "uncorrected ECC errors", "remapped_rows": "remapped rows"}
_POWER_SETTINGS = {"power_limit_w": "power limit (W)", "sm_clock_max_mhz": "highest SM clock (MHz)"}
_HOST_SOFTWARE = {"os_kernel": "OS kernel", "python": "Python", "cupy": "CuPy"}
_LINK = {"pcie_generation_max": "highest PCIe generation", "pcie_width_max": "widest PCIe link"}
_LINK_IN_USE = {"pcie_generation": "PCIe generation", "pcie_width": "PCIe width"}


@dataclass(frozen=True)
class Circumstances:
    """One side's record of one case, or of several."""

    infos: Sequence[RunInfo]
    bundles: Sequence[dict[str, Any]]
    cases: Sequence[Case]

    @property
    def kernels(self) -> list[KernelRecord]:
        return [kernel for case in self.cases for kernel in case.kernels]

    @property
    def clock_mhz(self) -> float | None:
        clocks = [case.timing.sm_clock_mhz for case in self.cases if case.timing and case.timing.sm_clock_mhz]
        return statistics.median(clocks) if clocks else None

    def dynamic(self, key: str) -> list[Any]:
        return [bundle.get("device", {}).get("dynamic", {}).get(key) for bundle in self.bundles]

    def highest(self, key: str) -> Any:
        return max((value for value in self.dynamic(key) if value is not None), default=None)

    def software(self, key: str) -> list[Any]:
        return [bundle.get("software", {}).get(key) for bundle in self.bundles]

    def settings(self) -> dict[str, list[str]]:
        """The recorded values of each setting of the card and the host."""
        of_card = _CARD_SETTINGS | _POWER_SETTINGS | _LINK | _CARD_FAULTS
        found = {name: self.dynamic(key) for key, name in of_card.items()}
        found |= {name: self.software(key) for key, name in _HOST_SOFTWARE.items()}
        texts = {name: {_setting_text(one) for one in own if one not in (None, "")} for name, own in found.items()}
        return {name[0].upper() + name[1:]: sorted(own) for name, own in texts.items() if own}


@dataclass(frozen=True)
class Evidence:
    """Each method gives a phrase such as "driver 570 -> 580", or nothing."""

    base: Circumstances
    new: Circumstances

    def driver(self) -> str:
        return self.of("driver", lambda side: [info.driver for info in side.infos])

    def cuda(self) -> str:
        return self.of("CUDA", lambda side: [info.cuda for info in side.infos])

    def source(self) -> str:
        return self.of("source", lambda side: [info.definition[:8] for info in side.infos])

    def method(self) -> str:
        return self.of("method revision", lambda side: [info.method_revision for info in side.infos])

    def compiler(self) -> str:
        return self.of("", lambda side: [kernel.compiler for kernel in side.kernels])

    def code(self) -> str:
        return code_difference(self.base.kernels, self.new.kernels)

    def frameworks(self) -> str:
        return joined(*(self._software(key, name) for key, name in FRAMEWORKS.items()))

    def timer(self) -> str:
        def timers(side: Circumstances) -> list[str]:
            timed = (case for case in side.cases if case.timing)
            return [_TIMERS["host" if is_host_timed(case) else case.timing.timer] for case in timed if case.timing]

        return self.of("timed by", timers)

    def launches(self) -> str:
        before, after = ({one for case in side.cases for one in case.launched} for side in (self.base, self.new))
        if not before or not after or before == after:
            return ""
        if {one.name for one in before} == {one.name for one in after}:
            what = "the same kernels ran with another count, launch shape or registers"
        else:
            what = "another kernel ran"
        return f"{what}: {_launches_text(before - after)} -> {_launches_text(after - before)}"

    def card(self) -> str:
        settings = (self._dynamic(key, name) for key, name in _CARD_SETTINGS.items())
        faults = (self.highest(key, name) for key, name in _CARD_FAULTS.items())
        return joined(*settings, *faults, self.highest("compute_processes", "other processes on the card"))

    def power(self) -> str:
        return joined(*(self._dynamic(key, name) for key, name in _POWER_SETTINGS.items()))

    def host(self) -> str:
        """What only host-timed figures depend on."""
        software = (self._software(key, name) for key, name in _HOST_SOFTWARE.items())
        return joined(self.host_name(), *software, *(self.highest(key, name) for key, name in _LINK.items()))

    def host_name(self) -> str:
        return self.of("host", lambda side: [*(info.host for info in side.infos), *side.software("host")])

    def link_in_use(self) -> str:
        """An idle card may slow its link down, so this is a hint and never a cause."""
        return joined(*(self.highest(key, name) for key, name in _LINK_IN_USE.items()))

    def earlier_probes(self) -> str:
        """What they allocated can decide where this one's buffers lie. Only a hint, since few figures care."""
        sides = [
            [set(names) for names in side.software("earlier_probes") if names is not None]
            for side in (self.base, self.new)
        ]
        if not all(sides):
            return ""
        only = [sorted(set.intersection(*own).difference(*other)) for own, other in (sides, sides[::-1])]
        before, after = (some(names, _PROBES_SHOWN) or "no other" for names in only)
        return f"probes that ran earlier in its process: {before} -> {after}" if any(only) else ""

    def hints(self) -> str:
        limit, default = self.new.highest("power_limit_w"), self.new.highest("power_limit_default_w")
        lowered = limit and default and limit < default
        return joined(
            self.host_name(),
            self.link_in_use(),
            self.highest("ecc_corrected", "corrected ECC errors"),
            self.power(),
            self.earlier_probes(),
            f"the power limit is {limit:g} W of the default {default:g} W" if lowered else "",
        )

    def everything(self) -> list[str]:
        parts = self.driver, self.cuda, self.source, self.method, self.compiler, self.frameworks, self.timer
        found = joined(*(part() for part in (*parts, self.card, self.host, self.hints)))
        return found.split("; ") if found else []

    def of(self, name: str, values: Callable[[Circumstances], Iterable[Any]]) -> str:
        return differing(name, values(self.base), values(self.new))

    def highest(self, key: str, name: str) -> str:
        return self.of(name, lambda side: [side.highest(key)])

    def _dynamic(self, key: str, name: str) -> str:
        return self.of(name, lambda side: side.dynamic(key))

    def _software(self, key: str, name: str) -> str:
        return self.of(name, lambda side: side.software(key))


def code_difference(base: Sequence[KernelRecord], new: Sequence[KernelRecord]) -> str:
    """How the machine code differs, or nothing if it is the same or was not recorded."""
    old_code, new_code = ({kernel.sass_hash: kernel for kernel in side} for side in (base, new))
    if not base or not new or old_code.keys() == new_code.keys():
        return ""
    # Kernels that both sides have cancel out. Of a side that ran several builds, the odd ones speak.
    old = [old_code[key] for key in old_code.keys() - new_code.keys()] or list(old_code.values())
    now = [new_code[key] for key in new_code.keys() - old_code.keys()] or list(new_code.values())
    before, after = (sum((Counter(kernel.opcodes) for kernel in side), Counter[str]()) for side in (old, now))
    changed = [opcode for opcode in before | after if before[opcode] != after[opcode]]
    changed.sort(key=lambda opcode: (-abs(after[opcode] - before[opcode]), opcode))
    details = [
        differing("registers", *([max(kernel.registers for kernel in side)] for side in (old, now))),
        *(f"{opcode} {before[opcode]} -> {after[opcode]}" for opcode in changed[:_OPCODES_SHOWN]),
        f"{len(changed) - _OPCODES_SHOWN} more opcodes" if len(changed) > _OPCODES_SHOWN else "",
        "" if changed else "the same opcodes, with other order, operands or scheduling",
    ]
    compilers = differing("", *([kernel.compiler for kernel in side] for side in (old, now)))
    return joined(f"SASS differs: {', '.join(filter(None, details))}", compilers)


def _setting_text(value: Any) -> str:
    return ("off", "on")[value] if isinstance(value, bool) else axis_text(value)


def _launches_text(launches: Iterable[Launched]) -> str:
    def text(one: Launched) -> str:
        name = one.name if len(one.name) <= _LONGEST_KERNEL_NAME else f"{one.name[:_LONGEST_KERNEL_NAME]}..."
        grid, block = ("x".join(map(str, shape)) for shape in (one.grid, one.block))
        return f"{f'{one.count} x ' * (one.count != 1)}{name} (grid {grid}, block {block}, {one.registers} registers)"

    return some(sorted(map(text, launches)), _KERNELS_SHOWN) or "no other"


def is_host_timed(case: Case) -> bool:
    """Runs that name no timer tell it by their clock: only the card's timer counts one."""
    timing = case.timing
    return timing is not None and (timing.timer == "host" or (not timing.timer and timing.sm_clock_mhz is None))


def differing(name: str, base: Iterable[Any], new: Iterable[Any]) -> str:
    before, after = (sorted({str(value) for value in side if value not in (None, "")}) for side in (base, new))
    if not before or not after or before == after:
        return ""
    return f"{name} {some(before, 3, ' or ')} -> {some(after, 3, ' or ')}".strip()


def some(names: Sequence[str], most: int, separator: str = ", ") -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def joined(*parts: str) -> str:
    """Each phrase once."""
    return "; ".join(dict.fromkeys(phrase for part in parts for phrase in part.split("; ") if phrase))
