"""Holds a kernel's machine code against what its probe declared."""

import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter

from gpuprobe.harness.build.compile import Cubin, template_symbol
from gpuprobe.harness.build.cubin import kernel_code
from gpuprobe.harness.build.names import demangled, listed_names, symbols_named
from gpuprobe.harness.build.parameters import parameter_types
from gpuprobe.harness.build.sass import Function, Instruction, disassemble
from gpuprobe.harness.build.source import Unit
from gpuprobe.harness.errors import BuildError
from gpuprobe.harness.records import KernelRecord, digest
from gpuprobe.harness.spec.kernel import SOME, Kernel, Sass

SPILLS = "STL|STL.*|LDL|LDL.*"


@dataclass(frozen=True)
class AuditedKernel:
    kernel: Kernel
    unit: Unit
    cubin: Cubin
    function: Function
    timed: Sequence[Instruction]

    @cached_property
    def symbol(self) -> str:
        """The name that the driver knows the kernel by."""
        return symbol_of(self.kernel, self.unit, self.cubin)

    @property
    def parameter_sizes(self) -> tuple[int, ...]:
        return kernel_code(self.cubin.code)[self.symbol].parameter_sizes

    @cached_property
    def parameter_types(self) -> list[str] | None:
        """None for our own kernels, where asking would take a second compilation of each."""
        return parameter_types(self.unit, self.symbol, len(self.parameter_sizes)) if self.unit.is_users else None

    @property
    def registers(self) -> int:
        return self.function.registers

    @property
    def binary(self) -> bytes:
        return self.cubin.code

    def opcodes(self, pattern: str = "*") -> dict[str, int]:
        return _counted(self.timed, pattern)

    def instructions(self) -> list[str]:
        return [one.text for one in self.timed]

    def record(self) -> KernelRecord:
        return KernelRecord(
            file=self.kernel.file,
            entry=self.kernel.entry,
            arch=self.unit.arch,
            options=self.unit.options,
            compiler=self.cubin.compiler,
            source=self.unit.source_hash,
            cubin=digest(self.cubin.code),
            sass_hash=self.function.sass_hash,
            registers=self.registers,
            opcodes=tally(self.function.instructions),
        )

    def blobs(self) -> dict[str, bytes]:
        return {digest(content): content for content in (self.unit.text.encode(), self.cubin.code)}


def symbol_of(kernel: Kernel, unit: Unit, cubin: Cubin) -> str:
    symbols = kernel_code(cubin.code)
    if kernel.entry in symbols:
        return kernel.entry
    wanted = template_symbol(unit) if unit.template else kernel.entry
    # The mangled name of an unnamed namespace need not be the same in two compilations.
    named = symbols_named(wanted, symbols) or symbols_named(demangled(wanted), symbols)
    if len(named) > 1:
        raise BuildError(f"{kernel.file} has several kernels named {kernel.entry}: give one of {listed_names(named)}")
    if not named:
        others = f"it has {listed_names(symbols)}, and " if symbols else ""
        advice = f"{others}a template needs its arguments, as in name<256>"
        raise BuildError(f"{kernel.file} has no kernel named {kernel.entry} ({advice})")
    return named[0]


def unaudited(kernel: Kernel, unit: Unit, cubin: Cubin) -> AuditedKernel:
    symbol = symbol_of(kernel, unit, cubin)
    return AuditedKernel(kernel, unit, cubin, disassemble(cubin.code, unit.arch, symbol)[symbol], ())


def audit(kernel: Kernel, unit: Unit, cubin: Cubin) -> AuditedKernel:
    function = unaudited(kernel, unit, cubin).function
    try:
        return AuditedKernel(kernel, unit, cubin, function, timed_instructions(function, kernel.sass))
    except BuildError as error:
        raise BuildError(f"audit of {kernel.entry} on {unit.arch}: {error}") from None


def timed_instructions(function: Function, declared: Sass) -> Sequence[Instruction]:
    """The smallest loop that is as declared, or the kernel if none is declared."""
    whole = function.instructions
    if not declared.allow_local and (spills := _counted(whole, SPILLS)):
        raise BuildError(f"spills to local memory ({_listed(spills)}), which only Sass(allow_local=True) accepts")
    if forbidden := _counted(whole, declared.forbid if isinstance(declared.forbid, str) else "|".join(declared.forbid)):
        raise BuildError(f"has forbidden {_listed(forbidden)}")
    if faults := _faults(whole, declared.anywhere):
        raise BuildError(f"the kernel has {'; '.join(faults)}")
    if not declared.loop:
        return whole
    loops = function.loops()
    if not loops:
        raise BuildError(f"no loop is left to hold {', '.join(declared.loop)}")

    def distance(loop: Sequence[Instruction]) -> tuple[int, int]:
        return len(_faults(loop, declared.loop)), -sum(bool(_kin(loop, one)) for one in declared.loop)

    nearest = min(loops, key=distance)
    if faults := _faults(nearest, declared.loop):
        raise BuildError(f"the timed loop has {'; '.join(faults)}")
    return nearest


def tally(instructions: Iterable[Instruction]) -> dict[str, int]:
    return dict(Counter(filter(None, map(attrgetter("executed"), instructions))))


def matching(counts: Mapping[str, int], pattern: str) -> dict[str, int]:
    matches = _glob_matcher(pattern)
    return {opcode: n for opcode, n in counts.items() if matches(opcode)}


@cache
def _glob_matcher(pattern: str) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, pattern.split("|")))).match


def _counted(instructions: Iterable[Instruction], pattern: str) -> dict[str, int]:
    """By opcode. An alternative with a space in it is a glob over the operands too."""
    if " " not in pattern:
        return matching(tally(instructions), pattern)
    globs = [glob if " " in glob else f"{glob} *" for glob in pattern.split("|")]
    parts = [[_glob_matcher(part) for part in glob.split(" ", 1)] for glob in globs]
    return tally(one for one in instructions if any(name(one.opcode) and rest(one.operands) for name, rest in parts))


def _faults(instructions: Sequence[Instruction], wanted: Mapping[str, int | range]) -> list[str]:
    faults = []
    for pattern, allowed in wanted.items():
        found = sum(_counted(instructions, pattern).values())
        if found not in (allowed if isinstance(allowed, range) else (allowed,)):
            kin = _kin(instructions, pattern)
            faults.append(
                f"{found} {pattern}, not {_count_text(allowed)}" + (f" (it has {_listed(kin)})" if kin else "")
            )
    return faults


def _kin(instructions: Sequence[Instruction], pattern: str) -> dict[str, int]:
    """The same instructions with any modifiers and operands."""
    return _counted(instructions, "|".join(re.split("[. ]", glob)[0] + "*" for glob in pattern.split("|")))


def _count_text(allowed: int | range) -> str:
    if isinstance(allowed, int):
        return str(allowed)
    return f"at least {allowed.start}" if allowed.stop == SOME.stop else f"{allowed.start} to {allowed.stop - 1}"


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {opcode}" for opcode, count in counts.items())
