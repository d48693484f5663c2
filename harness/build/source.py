"""Turns a kernel into one self-contained text, so that every hash covers its includes."""

import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from gpuprobe import kernels
from gpuprobe.harness.build.names import plain
from gpuprobe.harness.build.stand_in_headers import STAND_INS
from gpuprobe.harness.errors import BuildError, UsageError
from gpuprobe.harness.records import digest
from gpuprobe.harness.spec.kernel import Kernel

KERNELS = Path(kernels.__file__).parent
# CuPy appends these to whatever it is given, so builds without CuPy add them too.
CUPY_FORCED = ("-ftz=true", "--device-as-default-execution-space")
_INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')
_LEFT_TO_THE_COMPILER = re.compile(r'^[ \t]*#[ \t]*include\s*[<"]([^>"]+)', re.MULTILINE)
_BINARY_MAGIC = (b"\x7fELF", b"!<arch>\n", b"\x50\xed\x55\xba")  # the last is a fatbin's
# Of NVRTC, nvcc and ptxas. An options file could hold any of the others, and the last four give no machine code.
_TARGET_OPTIONS = re.compile(
    r"(?:^|[\s,='\"])--?(?:arch|gpu-architecture|gpu-name|code|gpu-code|gencode|generate-code|optf|options-file"
    r"|dlto|dlink-time-opt|lto|optix-ir)(?![\w-])"
    r"|(?:^\s*-[DU]|macro=|^)\s*__CUDA_ARCH\w*__"
)


@dataclass(frozen=True)
class Unit:
    """One translation unit."""

    text: str
    arch: str
    requested: tuple[str, ...] = ()
    template: str = ""  # the instance of a kernel template that the compiler must make
    prebuilt: bytes = field(default=b"", repr=False)  # a cubin that nvcc built, which `text` only names
    is_users: bool = False  # a user's file is built as nvcc would build it, and one of ours as CuPy would

    @property
    def overrides_cupy(self) -> bool:
        """Whether CuPy must be given the cubin, since from the text it would build another or none."""
        return bool(self._follows_nvcc or self.template or self._needs_stand_ins)

    @property
    def includes_unseen(self) -> bool:
        """Whether the options reach headers of the user's, which no hash covers."""
        reaching = ("-I", "--include-path", "-include", "--pre-include")
        return any(option.strip().startswith(reaching) for option in self.requested)

    @cached_property
    def _needs_stand_ins(self) -> bool:
        """cuda.h includes some, and so may whatever lies on an include path of the user's."""
        included = set(_LEFT_TO_THE_COMPILER.findall(self.text))
        return self.includes_unseen or not included.isdisjoint({*STAND_INS, "cuda.h", "cudaTypedefs.h"})

    @property
    def options(self) -> tuple[str, ...]:
        """The options that take effect, but for include paths."""
        if self.prebuilt:
            return ()
        forced = CUPY_FORCED[1:] if self._follows_nvcc else CUPY_FORCED
        return ("--std=c++17", f"-arch={self.arch}", *self.requested, *forced)

    @property
    def _follows_nvcc(self) -> bool:
        """Which keeps denormals unless an option says otherwise."""
        return self.is_users or any(option.lstrip("-") == "ftz=false" for option in self.requested)

    @cached_property
    def source_hash(self) -> str:
        return digest(self.text.encode())

    @property
    def key(self) -> str:
        return unit_key(self.source_hash, self.options)


def unit_key(source_hash: str, options: tuple[str, ...]) -> str:
    """Names a unit whichever compiler builds it, so that stored cubins can be matched to it."""
    return digest(" ".join((source_hash, *options)).encode())


def unit_of(kernel: Kernel, arch: str, folder: Path = KERNELS) -> Unit:
    _refuse_another_target(kernel, arch)
    path = _locate(kernel.file, folder)
    if kernel.file not in kernel.headers:
        if path is None:
            raise BuildError(f"{kernel.file} is neither beside the probe nor in kernels/")
        if not path.stat().st_size:
            raise BuildError(f"{kernel.file} is empty")
        if path.suffix == ".ptx":
            raise BuildError(f"{kernel.file} is PTX: give the Kernel what `nvcc -cubin -arch={arch}` makes of it")
        if _is_binary(path):
            return _prebuilt_unit(kernel, arch, path)
    defines = [
        f"#define {name} {int(value) if isinstance(value, bool) else value}" for name, value in kernel.defines.items()
    ]
    template = plain(kernel.entry) if "<" in plain(kernel.entry) else ""
    # In the text, so that the key which a stored record gives tells one instance from another.
    instance = [f"// instantiated: {' '.join(template.split())}"] if template else []
    home = path if path and kernel.file not in kernel.headers else folder.resolve()
    is_users = not home.is_relative_to(KERNELS.resolve())
    pasted = (_pasted if is_users or folder != KERNELS else _pasted_once)(
        kernel.file, tuple(kernel.headers.items()), folder
    )
    return Unit("\n".join([*defines, pasted, *instance, ""]), arch, kernel.options, template, is_users=is_users)


def _refuse_another_target(kernel: Kernel, arch: str) -> None:
    if isinstance(kernel.options, str):
        raise UsageError(f"{kernel.file}: options must be a tuple, as in options=({kernel.options!r},)")
    for option in kernel.options:
        if _TARGET_OPTIONS.search(option):
            raise UsageError(
                f"{kernel.file}: remove the option {option}, which would change the target from {arch}: "
                "gpuprobe builds for the card, or for `--arch`"
            )


def _pasted(file: str, generated: tuple[tuple[str, str], ...], folder: Path) -> str:
    """Quoted includes are pasted in once each, so they must not stand inside `#if`. The toolkit's are left in place."""
    seen, shipped, headers = set[str | Path](), KERNELS.resolve(), dict(generated)

    @cache
    def find(name: str, *near: Path) -> str | Path | None:
        return name if name in headers else _locate(name, *near, folder)

    def expand(name: str, source: str | Path) -> list[str]:
        seen.add(source)
        if isinstance(source, str):
            text, near = headers[source], []
        else:
            text = source.read_text(encoding="utf-8-sig", errors="replace")
            # A shipped header's neighbours never hide a user's own version of one.
            near = [] if source.is_relative_to(shipped) else [source.parent]
        if "\0" in text:
            raise BuildError(f"{name} is neither UTF-8 text nor a file that nvcc built: save it as UTF-8")
        lines = [f'#line 1 "{Path(name).name}"']
        for number, line in enumerate(text.splitlines(), start=1):
            if "#" not in line:
                lines.append(line)
                continue
            include = _INCLUDE.match(line)
            found = include and find(include[1], *near)
            if include and found and found not in seen:
                lines += [*expand(include[1], found), f'#line {number + 1} "{Path(name).name}"']
            else:
                lines.append("" if found or line.strip() == "#pragma once" else line)
        return lines

    return "\n".join(expand(file, find(file) or file))


_pasted_once = cache(_pasted)  # for our own files, which nobody edits during a run, and hundreds of kernels share


def _locate(name: str, *folders: Path) -> Path | None:
    return next(((root / name).resolve() for root in (*folders, KERNELS) if (root / name).is_file()), None)


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith(_BINARY_MAGIC)


def _prebuilt_unit(kernel: Kernel, arch: str, path: Path) -> Unit:
    from gpuprobe.harness.build.binary import prebuilt_kernel  # it needs the compiler's module, which needs this one

    if kernel.defines or kernel.options:
        raise BuildError(f"{kernel.file} is compiled already, so the Kernel's defines and options would do nothing")
    found = prebuilt_kernel(path, kernel.entry, arch)
    text = f"// Machine code that was built elsewhere.\n#pragma gpuprobe cubin {found.static.cubin_sha256}\n"
    return Unit(text, found.static.arch, prebuilt=found.cubin, is_users=True)
