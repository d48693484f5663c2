"""Reads from machine code how a warp's lanes differ: which accesses keep them in order, and which branch parts them.

It is one pass that ignores the paths taken, so it only chooses among lines. Counters say whether there is a fault.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuprobe.harness.build.sass import Function, Instruction

Stride = int | None  # how much a register grows from one lane to the next; None if that is unknown
_REGISTER = re.compile(r"(?<![A-Z])[RP]\d+")  # those that start with U are the same in all lanes
_PREDICATE = re.compile(r"!?U?P[\dT]")
_ADDRESS = re.compile(r"\[(R\d+)(?:\.X(\d+))?[^\[]*$")
_NO_RESULT = re.compile(r"ST|RED(?!UX)|LDGSTS|BRA|BRX|BAR|RET|CALL|WARPSYNC|NANOSLEEP")
_AS_HEAVY = 0.7


class Lanes(NamedTuple):
    orderly: set[int]  # accesses that can neither waste sectors nor share a bank
    parting: list[int]  # branches that lanes may take differently
    joined: set[int]  # those that skip ahead on either of two conditions


def lanes_of(function: Function) -> Lanes:
    lanes, strides, numbers = Lanes(set(), [], set()), dict[str, Stride](), dict[str, str]()
    has_two_parts = dict[str, bool]()
    for index, one in enumerate(function.instructions):
        operands = one.operands.replace(".reuse", "").split(", ")
        width = int(bits[1]) // 8 if (bits := re.search(r"\.[US]?(8|16|64|128)\b", one.opcode)) else 4
        condition = one.predicate.lstrip("@!")
        # An exit that the lanes take in order is a check of bounds.
        exits = one.opcode == "EXIT" and strides.get(condition, 0) is None
        if exits or (one.opcode.startswith(("BRA", "BRX")) and _varies([condition, *operands], strides)):
            lanes.parting.append(index)
            if has_two_parts.get(condition) and function.jumps.get(index, 0) > index:
                lanes.joined.add(index)
        if address := _ADDRESS.search(one.operands):
            stride, is_shared = strides.get(address[1], 0), one.opcode.startswith(("LDS", "STS"))
            step = None if stride is None else abs(stride) * int(address[2] or 1) / width
            if step is not None and (step <= 1 or (is_shared and step % 2 == 1)):
                lanes.orderly.add(index)
        if not _NO_RESULT.match(one.opcode):
            # SHFL and ATOM give a predicate and then a register, and a comparison gives two predicates.
            count = 2 if _PREDICATE.fullmatch(operands[0]) else 1
            results, sources = _REGISTER.findall(" ".join(operands[:count])), operands[count:]
            stride = _stride(one, [numbers.get(source, source) for source in sources], strides)
            if results and one.opcode.startswith("LD"):
                results += [f"R{int(results[-1][1:]) + more}" for more in range(1, width // 4)]
            for result in results:
                has_two_parts[result] = any(re.fullmatch(r"!?U?P\d", source) for source in sources)
                is_either = one.predicate and stride != strides.get(result, stride)
                strides[result] = None if is_either or (_varies([one.predicate], strides) and not stride) else stride
                if stride and result[0] == "P" and not one.opcode.startswith("ISETP"):
                    strides[result] = None  # a test of bits does not keep the lanes' order
                numbers[result] = sources[-1] if "MOV" in one.opcode and sources[-1].startswith("0x") else result
    return lanes


def parting_branch(function: Function, branches: Sequence[int], samples: Sequence[float]) -> int | None:
    """The innermost branch of those that guard the most samples."""
    size = len(samples)
    ahead = [0] * (size + 1)  # a bit for each instruction that follows without going round a loop
    for index in reversed(range(size)):
        jump, falls = function.jumps.get(index, 0), function.instructions[index].falls_through
        ahead[index] = 1 << index | ahead[index + 1] * falls | (ahead[jump] if index < jump < size else 0)
    weights, guards = np.array(samples, float), []
    for index in branches:
        jump = min(function.jumps.get(index, size), size)
        guarded = ahead[index + 1] ^ ahead[jump] if jump > index else (2 << index) - (1 << jump)
        if function.instructions[index].opcode == "BRX":  # a switch, whose targets are in a table
            guarded = (1 << size) - (2 << index)
        bits = np.unpackbits(np.frombuffer(guarded.to_bytes(size // 8 + 1, "little"), np.uint8), bitorder="little")
        guards.append((float(weights[bits[:size] > 0].sum()), guarded.bit_count(), index))
    most = max((weight for weight, _, _ in guards), default=0)
    if not most:
        return None
    return min((size, index) for weight, size, index in guards if weight >= _AS_HEAVY * most)[1]


def _varies(operands: Sequence[str], strides: dict[str, Stride]) -> bool:
    return any(strides.get(name, 0) != 0 for name in _REGISTER.findall(" ".join(operands)))


def _stride(instruction: Instruction, operands: Sequence[str], strides: dict[str, Stride]) -> Stride:
    name, *modifiers = instruction.opcode.split(".")
    if name == "S2R":
        return 1 if operands[0] in ("SR_TID.X", "SR_LANEID") else None if "MASK" in operands[0] else 0
    if not _varies(operands, strides):
        return None if name.startswith("ATOM") or name == "LDL" else 0
    is_joined = any(strides.get(one.lstrip("!"), 0) is None for one in operands if _PREDICATE.fullmatch(one))
    operands = [one for one in operands if not _PREDICATE.fullmatch(one)]
    known = [strides.get(one.lstrip("-").partition(".")[0], 0) for one in operands]
    steps = [-step if text[0] == "-" else step for step, text in zip(known, operands, strict=True) if step is not None]
    if len(steps) < len(known) or {"HI", "X"} & set(modifiers):
        return None
    numbers = [int(one, 16) if re.fullmatch("-?0x[0-9a-f]+", one) else None for one in operands]
    match name, steps, numbers:
        case "MOV" | "IADD3" | "IADD" | "VIADD", _, _:
            return sum(steps)
        case "ISETP", [1, 0] | [0, 1], [None, None] if modifiers[0] not in ("EQ", "NE") and not is_joined:
            return 1
        case "IMAD", [0, 0, added], _:
            return added
        case "IMAD", [step, 0, added], [_, int(factor), _]:
            return step * factor + added
        case "LEA", [step, added, 0], [_, _, int(shift)]:
            return (step << shift) + added
        case "SHF", [step, 0, _], [_, int(shift), _] if "L" in modifiers:
            return step << shift
        case "LOP3", _, [_, mask, _, table] if steps.count(0) == len(steps) - 1:
            is_masked_off = table == 0xC0 and mask is not None and not mask & sum(steps)  # the table of `a & b`
            return None if is_masked_off else sum(steps)
    return None
