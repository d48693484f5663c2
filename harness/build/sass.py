"""Disassembles kernels and finds their loops."""

import functools
import itertools
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuprobe.harness.build import cache
from gpuprobe.harness.build.compile import tool_path
from gpuprobe.harness.build.cubin import kernel_code
from gpuprobe.harness.errors import BuildError
from gpuprobe.harness.records import digest

INSTRUCTION_BYTES = 16
_LISTED = re.compile(r"^\s*/\*([0-9a-f]+)\*/\s+(.*?)\s*;", re.MULTILINE)
_PARTS = re.compile(r"(?:(@\S+)\s+)?(\S+)\s*(.*)")
_CODE_ADDRESS = re.compile(r"\b((?:BRA|BSSY|CALL|RET|LEPC|WARPSYNC\.COLLECTIVE)\b.*)0x([0-9a-f]+)$")


@dataclass(frozen=True)
class Instruction:
    predicate: str
    opcode: str
    operands: str

    @property
    def text(self) -> str:
        return f"{self.predicate} {self.opcode} {self.operands}".strip()

    @functools.cached_property
    def executed(self) -> str:
        """Its opcode, unless it is padding. Under @!PT an instruction never executes."""
        return "" if self.opcode == "NOP" or self.predicate == "@!PT" else self.opcode

    @functools.cached_property
    def falls_through(self) -> bool:
        ends_block = self.opcode.split(".")[0] in ("BRA", "EXIT", "RET")
        # A branch may carry its condition as an operand: `BRA.U !UP0, target`.
        has_condition = self.opcode.startswith("BRA") and "," in self.operands
        return bool(self.predicate) or has_condition or not ends_block


@dataclass(frozen=True)
class Function:
    instructions: tuple[Instruction, ...]
    registers: int = 0
    sass_hash: str = ""  # of the encoded instructions, so it covers their scheduling too

    @property
    def listing(self) -> str:
        return "\n".join(
            f"/*{index * INSTRUCTION_BYTES:04x}*/ {one.predicate:>6} {one.opcode} {one.operands}".rstrip()
            for index, one in enumerate(self.instructions)
        )

    @functools.cached_property
    def jumps(self) -> dict[int, int]:
        """Where each branch goes. Like `calls` and `predecessors`, it counts instructions and not bytes."""
        return self._targets("BRA")

    @functools.cached_property
    def calls(self) -> dict[int, int]:
        return self._targets("CALL.REL")

    @functools.cached_property
    def predecessors(self) -> dict[int, list[int]]:
        predecessors = defaultdict(list)
        for index, one in enumerate(self.instructions):
            if one.falls_through:
                predecessors[index + 1].append(index)
            if index in self.jumps:
                predecessors[self.jumps[index]].append(index)
        return predecessors

    def _targets(self, opcode: str) -> dict[int, int]:
        return {
            index: int(one.operands.rpartition("0x")[2], 16) // INSTRUCTION_BYTES
            for index, one in enumerate(self.instructions)
            if one.opcode.startswith(opcode) and "0x" in one.operands
        }

    def loops(self) -> list[list[Instruction]]:
        """The natural loops, smallest first.

        A backward branch alone is not enough: the compiler also uses one to return from code
        that it moved out of line.
        """
        bodies: dict[int, set[int]] = defaultdict(set)
        for tail, head in self.jumps.items():
            if head < tail:
                body, pending = {head}, [tail]
                while pending:
                    if (index := pending.pop()) not in body:
                        body.add(index)
                        pending += self.predecessors[index]
                if head == 0 or 0 not in body:
                    bodies[head] |= body
        return [[self.instructions[i] for i in sorted(body)] for body in sorted(bodies.values(), key=len)]


def parse_instructions(text: str) -> tuple[Instruction, ...]:
    """One instruction a line."""
    return tuple(map(_instruction, text.splitlines()))


@functools.lru_cache(maxsize=1 << 16)  # the variants of a kernel have most of their lines in common
def _instruction(line: str) -> Instruction:
    return Instruction(*_PARTS.findall(line.strip())[0])


@functools.lru_cache(maxsize=64)
def disassemble(cubin: bytes, arch: str, only: str = "") -> dict[str, Function]:
    """The cubin's kernels by symbol, or `only` that one: a library's cubin may hold hundreds."""
    kernels = {name: kernel for name, kernel in kernel_code(cubin).items() if only in ("", name)}
    _fill_cache({kernel.code for kernel in kernels.values()}, arch)
    return {name: _cached_function(kernel.code, arch, kernel.registers) for name, kernel in kernels.items()}


def disassemble_code(codes: Sequence[bytes], arch: str) -> list[Function]:
    """Functions that have been cut out of their cubins."""
    _fill_cache(set(codes), arch)
    return [_cached_function(code, arch) for code in codes]


def _cached_function(code: bytes, arch: str, registers: int = 0) -> Function:
    return Function(parse_instructions(cache.cache_path(_cache_name(code, arch)).read_text()), registers, digest(code))


def disassemble_together(cubins: Iterable[bytes], arch: str) -> None:
    """Fills the cache. nvdisasm takes a second to start, so it gets many kernels end to end."""
    _fill_cache({kernel.code for cubin in cubins for kernel in kernel_code(cubin).values()}, arch)


def _fill_cache(codes: set[bytes], arch: str) -> None:
    missing = [code for code in codes if not cache.cache_path(_cache_name(code, arch)).exists()]
    if not missing:
        return
    listing = nvdisasm(b"".join(missing), ["--binary", arch.replace("sm_", "SM")])
    listed = {int(address, 16): text for address, text in _LISTED.findall(listing)}
    for code, start in zip(missing, itertools.accumulate(map(len, missing), initial=0), strict=False):
        addresses = range(start, start + len(code), INSTRUCTION_BYTES)
        cache.save(_cache_name(code, arch), "\n".join(_rebased(listed[one], start) for one in addresses).encode())


def _cache_name(code: bytes, arch: str) -> str:
    return f"{digest(code)}.{arch}.sass"


def _rebased(instruction: str, start: int) -> str:
    return _CODE_ADDRESS.sub(lambda found: f"{found[1]}{int(found[2], 16) - start:#x}", instruction)


def nvdisasm(code: bytes, options: Sequence[str]) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(code)
        file.flush()
        command = [tool_path("nvdisasm"), "--no-dataflow", *options, file.name]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BuildError(" ".join(done.stderr.replace(file.name, "kernel").split()))
    return done.stdout
