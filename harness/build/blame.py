"""Charges each stall to the instruction that caused it, which is seldom the one that waits."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from gpuprobe.harness.build.sass import INSTRUCTION_BYTES, Function
from gpuprobe.harness.records import Operation

# The first that fits an opcode stands.
_OPERATIONS: dict[Operation, str] = {
    "global load": r"(LDG|LD|LDGSTS|LDGDEPBAR|TEX|TLD|TLD4|SULD)\b",
    "global store": r"(STG|ST|SUST)\b",
    "shared load": r"(LDS|LDSM)\b",
    "shared store": r"(STS|STSM)\b",
    "local": r"(LDL|STL)\b",
    "global atomic": r"(ATOM|ATOMG|RED|REDG)\b",
    "shared atomic": r"ATOMS\b",
    "fp64": r"(DADD|DMUL|DFMA|DSETP|DMNMX)\b|(F2F|F2I|I2F|FRND)\..*F64|MUFU\..*64H",
    "special": r"(MUFU|F2F|F2I|I2F|FRND|POPC|FLO|BREV)\b",
    "barrier": r"(BAR|B2R|UCGABAR_WAIT)\b",
    "shuffle": r"(SHFL|REDUX)\b",
}
_LONG = ("global load", "global store", "global atomic", "local")  # what the long scoreboard waits for
_WRITES = ("global store", "global atomic")
_CONTROL_BITS = 105  # then 5 for scheduling, the scoreboards set by its result and its operands, and a mask to wait on
_SCOREBOARDS = 6


@functools.cache
def operation(opcode: str) -> Operation:
    return next((name for name, opcodes in _OPERATIONS.items() if re.match(opcodes, opcode)), "")


def blamed(function: Function, code: bytes, stalls: Mapping[int, Mapping[str, int]]) -> list[dict[str, float]]:
    """For each instruction, the samples that it caused, by reason. Several that may have caused one share it."""
    flow = _Flow(function, code)
    caused: list[dict[str, float]] = [defaultdict(float) for _ in function.instructions]
    for offset, reasons in stalls.items():
        if (index := offset // INSTRUCTION_BYTES) < len(caused):
            for reason, samples in reasons.items():
                culprits = flow.culprits(index, reason) or [index]
                for culprit in culprits:
                    caused[culprit][reason] += samples / len(culprits)
    # A warp that is ready and not chosen waits for those that are. It may stand anywhere, even at the kernel's start.
    if issued := sum(one.get("selected", 0) for one in caused):
        passed_over = sum(one.pop("not_selected", 0) for one in caused)
        for one in (one for one in caused if "selected" in one):
            one["selected"] *= 1 + passed_over / issued
    return [dict(one) for one in caused]


class _Flow:
    def __init__(self, function: Function, code: bytes) -> None:
        self._instructions, self._before = function.instructions, function.predecessors
        self._operations = [operation(one.opcode) for one in function.instructions]
        self._sets: list[set[int]] = []
        self._waits: list[set[int]] = []
        for index, one in enumerate(function.instructions):
            control = (
                int.from_bytes(code[index * INSTRUCTION_BYTES : (index + 1) * INSTRUCTION_BYTES], "little")
                >> _CONTROL_BITS
            )
            named = map(int, re.findall(r"SB(\d)", one.operands)) if one.opcode.startswith("DEPBAR") else ()
            self._sets.append({control >> 5 & 7, control >> 8 & 7})
            self._waits.append({board for board in range(_SCOREBOARDS) if control >> 11 + board & 1} | set(named))

    def culprits(self, index: int, reason: str) -> Sequence[int]:
        """None, where the instruction holds itself up, as when its own pipe is full."""
        if reason.endswith("_scoreboard"):
            setters = sorted({one for board in self._waits[index] for one in self._setters(index, board)})
            fitting = [one for one in setters if (self._operations[one] in _LONG) == (reason == "long_scoreboard")]
            return [copy for one in fitting or setters for copy in self._behind(one)]
        if reason == "drain":  # a warp that has ended waits for its writes, just past its exit
            return self._nearest(max(index - 1, 0), lambda one: self._operations[one] in _WRITES)
        if reason == "barrier":  # a warp runs on for as long as that is safe
            return self._nearest(index, lambda one: self._operations[one] == "barrier")
        return self._before[index] if reason in ("wait", "membar") else []  # by then the counter has moved on

    def _setters(self, index: int, board: int) -> list[int]:
        """A scoreboard counts, so a wait is for all that set it since the last wait."""
        reached = self._walk(index, lambda one: board in self._waits[one])
        return [one for one in reached if board in self._sets[one]]

    def _behind(self, index: int) -> list[int]:
        """cp.async sets no scoreboard: the instruction that closes its group does."""
        if not self._instructions[index].opcode.startswith("LDGDEPBAR"):
            return [index]
        reached = self._walk(index, lambda one: self._instructions[one].opcode.startswith("LDGDEPBAR"))
        return [one for one in reached if self._instructions[one].opcode.startswith("LDGSTS")] or [index]

    def _nearest(self, index: int, is_wanted: Callable[[int], bool]) -> list[int]:
        return list(filter(is_wanted, self._walk(index, is_wanted)))

    def _walk(self, start: int, is_last: Callable[[int], bool]) -> set[int]:
        """Backwards along every path, round loops too."""
        reached, pending = set(), list(self._before[start])
        while pending:
            if (index := pending.pop()) not in reached:
                reached.add(index)
                pending += () if is_last(index) else self._before[index]
        return reached
