"""The source line of each instruction, from a cubin's line table."""

import dataclasses
import glob
import os
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuprobe.harness.build import cache
from gpuprobe.harness.build.audit import AuditedKernel
from gpuprobe.harness.build.compile import compile_cubin
from gpuprobe.harness.build.sass import INSTRUCTION_BYTES, Function, nvdisasm
from gpuprobe.harness.build.source import KERNELS, Unit
from gpuprobe.harness.records import digest

_SECTION = struct.Struct("<I20xQQ4xI16x")  # its name, offset and size, and for code its symbol
_LISTED = re.compile(r'^\s*//## File "(.*?)", line (\d+)|^\s*/\*([0-9a-f]+)\*/|^(\$.*):$', re.MULTILINE)
_LIBRARY = re.compile(r"(site|dist)-packages/|/triton/language/|/torch/_inductor/|/(usr|cuda[^/]*|targets/.*)/include/")
_LINES_ABOVE = 4
_LONGEST_FILE = 150  # Triton cuts a name there


class Line(NamedTuple):
    file: str = ""
    number: int = 0


class _Note(NamedTuple):
    """What Triton's PTX knows, and its cubin has wrong."""

    line: int = 0  # Triton 3.9 numbers the lines of inline assembly onwards, which puts a load on the next line
    callers: Sequence[Line] = ()  # Triton 3.6 leaves inlining out


class Code(NamedTuple):
    """One function of a cubin."""

    machine_code: bytes
    symbol_index: int
    has_lines: bool


def code_of(cubin: bytes, symbol: str) -> Code | None:
    """Reads the sections' headers alone: pyelftools is too slow for the thousands that a library's cubin has."""
    cubin += b"\0"  # which CuPy drops
    if not cubin.startswith(b"\x7fELF"):
        return None
    table, count, names = struct.unpack_from("<40xQ12xHH", cubin)
    sections = list(_SECTION.iter_unpack(cubin[table : table + count * _SECTION.size]))

    def named(name: str) -> Iterator[tuple[int, ...]]:
        wanted = name.encode() + b"\0"
        return (one[1:] for one in sections if cubin.startswith(wanted, sections[names][1] + one[0]))

    for start, size, info in named(f".text.{symbol}"):
        return Code(cubin[start : start + size], info & 0xFFFFFF, any(size for _, size, _ in named(".debug_line")))
    return None


def lines_of(cubin: bytes, symbol: str, built: Sequence[AuditedKernel]) -> tuple[dict[int, Line], Mapping[str, str]]:
    """By the instruction's index, and the text of each file. We build without lines, so ours come from a twin."""
    if not (code := code_of(cubin, symbol)):
        return {}, {}
    for unit in (one.unit for one in built if one.symbol == symbol and not one.unit.prebuilt):
        twin = compile_cubin(dataclasses.replace(unit, requested=(*unit.requested, "-lineinfo")))
        if (same := code_of(twin.code, symbol)) and same.machine_code == code.machine_code:
            return _pasted_lines(twin.code, same, _pasted_files(unit))
    if not code.has_lines:
        return {}, {}
    lines = _lines(cubin, code, lambda file: not _LIBRARY.search(file), _triton_notes(cubin, symbol))
    return lines, {file: _text(Path(file)) for file in {line.file for line in lines.values()}}


def with_callers(function: Function, lines: Mapping[int, Line], samples: Sequence[float]) -> dict[int, Line]:
    """The compiler's own subroutines, as for a division, have no line. Each takes that of its busiest caller."""
    found = dict(lines)
    for call in sorted((one for one in function.calls if one in lines), key=lambda one: samples[one]):
        for index in range(function.calls[call], len(samples)):
            if index in lines or (index > function.calls[call] and index in function.calls.values()):
                break
            found[index] = lines[call]
    return found


def if_above(line: Line, texts: Mapping[str, str]) -> Line:
    """The compiler joins an `if` with the first test of a loop inside it, and gives their branch the loop's line."""
    rows = texts.get(line.file, "").split("\n")[: line.number]
    nearby = range(len(rows), max(len(rows) - _LINES_ABOVE, 0), -1)
    return next((Line(line.file, number) for number in nearby if re.search(r"\bif\b", rows[number - 1])), line)


def _lines(cubin: bytes, code: Code, is_own: Callable[[str], bool], notes: Mapping[int, _Note]) -> dict[int, Line]:
    """Inlined code is charged to the innermost line that is the user's own."""
    options = ["-c", "-gi", "-gp", "-fun", str(code.symbol_index)]  # one function's code, with inlining and PTX's lines
    name = f"{digest(cubin)}.{code.symbol_index}.lines"
    listing = cache.cached(name, lambda: nvdisasm(cubin + b"\0", options).encode()).decode()
    lines, frames, fresh, ptx_line = {}, list[Line](), list[Line](), 0
    for file, number, offset, subroutine in _LISTED.findall(listing):
        if file.startswith(".nv_debug_ptx_txt"):
            ptx_line = int(number)
        elif file:
            fresh.append(Line(file, int(number)))
        elif subroutine:
            frames = []
        elif frames := fresh or frames:
            fresh, note = [], notes.get(ptx_line, _Note())
            chain = [Line(frames[0].file, note.line or frames[0].number), *frames[1:], *note.callers]
            own = next((one for one in chain if is_own(one.file)), chain[-1])
            if own.number:
                lines[int(offset, 16) // INSTRUCTION_BYTES] = own
    return lines


def _triton_notes(cubin: bytes, symbol: str) -> dict[int, _Note]:
    """By the line of the PTX that lies beside this cubin in Triton's cache."""
    home = Path(os.environ.get("TRITON_HOME", "~"), ".triton/cache").expanduser()
    for folder in (os.environ.get("TRITON_CACHE_DIR", home), home):
        for path in Path(folder).glob(f"*/{glob.escape(symbol[:_LONGEST_FILE])}.cubin"):
            with suppress(OSError):
                if path.read_bytes().rstrip(b"\0") == cubin.rstrip(b"\0"):
                    return _notes_in(path.with_suffix(".ptx").read_text(errors="replace"))
    return {}


def _notes_in(ptx: str) -> dict[int, _Note]:
    files = {Path(file).name: file for file in re.findall(r'\.file\s+\d+\s+"(.*?)"', ptx)}
    notes, line, callers, in_assembly = {}, 0, list[Line](), False
    for number, text in enumerate(ptx.split("\n"), start=1):
        if text.endswith(" inline asm"):
            in_assembly = "begin" in text
        elif (place := re.match(r"\s*\.loc\s+\d+\s+(\d+)", text)) and not in_assembly:
            line, named = int(place[1]), re.findall(r"@\[ (.+?):(\d+)", text)
            callers = [Line(files[name], int(at)) for name, at in named if name in files]
        notes[number] = _Note(line * in_assembly, callers)
    return notes


def _pasted_lines(cubin: bytes, code: Code, files: Mapping[str, str]) -> tuple[dict[int, Line], Mapping[str, str]]:
    """The compiler knows a unit's files by name alone, and takes them to lie in the working directory."""
    own = files.keys() - {path.name for path in (KERNELS / "ptx").iterdir()}
    lines = _lines(cubin, code, lambda file: Path(file).name in own, {})
    return {index: Line(Path(line.file).name, line.number) for index, line in lines.items()}, files


def _pasted_files(unit: Unit) -> dict[str, str]:
    files: dict[str, list[str]] = {}
    pieces = re.split(r'(?m)^#line (\d+) "(.*)"\n', unit.text)[1:]
    for first, name, text in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        lines = files.setdefault(name, [])
        lines += [""] * (int(first) - 1 - len(lines)) + text.split("\n")[:-1]
    return {name: "\n".join(lines) for name, lines in files.items()}


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace") if path.is_file() else ""
    except OSError:
        return ""
