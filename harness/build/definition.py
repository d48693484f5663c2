"""A hash of a probe's source. It is evidence for why two runs differ; the revision says whether they compare."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType

from gpuprobe import probes
from gpuprobe.harness.build.loaded_probe import LoadedProbe
from gpuprobe.harness.device.card import Target
from gpuprobe.harness.errors import BuildError, Unsupported
from gpuprobe.harness.records import digest

_COMMENT_OR_LINE_MARK = re.compile(r"//.*|^#line .*", re.MULTILINE)


def definition_hash(probe: LoadedProbe, target: Target) -> str:
    """Covers the probe's code, its helpers, its metrics' units, and its kernels with their includes.

    Wording and layout are left out (docstrings, comments, findings, tables), and so is the list of cases.
    Stored runs hold this hash, so it must stay the same for a probe that has not changed.
    """
    findings = {getattr(finding, "__name__", "") for finding in probe.spec.findings}
    units = {f"{metric.name} in {metric.unit}" for metric in probe.spec.metrics}
    parts = {*_python_parts(probe.module, findings, set()), *_kernel_parts(probe, target), *units}
    return digest("\n".join(sorted(parts)).encode())


def outline(node: object) -> object:
    """A syntax tree as nested lists. Unlike `ast.dump`, it is the same in every Python version."""
    match node:
        case ast.Expr(value=ast.Constant()):
            return None
        case ast.JoinedStr(values=values):
            text = "".join(str(one.value) for one in values if isinstance(one, ast.Constant))
            return [text, outline([one for one in values if not isinstance(one, ast.Constant)])]
        case ast.Constant(value=value):
            return [ascii(value)]
        case ast.AST():
            fields = ((name, outline(value)) for name, value in ast.iter_fields(node))
            return [type(node).__name__, *([name, value] for name, value in fields if value)]
        case list():
            return [part for part in map(outline, node) if part]
    return node


def _python_parts(module: ModuleType, findings: set[str], seen: set[str]) -> Iterator[str]:
    seen.add(module.__name__)
    for statement in ast.parse(inspect.getsource(module)).body:
        match statement:
            case ast.ImportFrom(module=str(origin), names=names) if origin.startswith(probes.__name__):
                for name in {f"{origin}.{one.name}" for one in names} | {origin}:
                    if name not in seen and name in sys.modules and not hasattr(sys.modules[name], "__path__"):
                        yield from _python_parts(sys.modules[name], findings, seen)
            case ast.Import() | ast.ImportFrom() | ast.Expr(value=ast.Constant()):
                pass
            case ast.FunctionDef(name=name) if name in findings:
                pass
            case ast.Assign(targets=[ast.Name(id="PROBE")], value=ast.Call(keywords=keywords)):
                yield from (ascii(outline(one)) for one in keywords if one.arg in ("kernels", "trial"))
            case _ if not _only_declares(statement):
                yield ascii(outline(statement))


def _only_declares(statement: ast.stmt) -> bool:
    """Whether it is a call such as `PROBE.table(...)` or `PROBE.cases(...)`, or a loop of them."""
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id="PROBE"), attr=method))):
            return method not in ("kernel", "trial")
        case ast.For(body=body, orelse=rest) | ast.If(body=body, orelse=rest):
            return all(map(_only_declares, body + rest))
    return False


def _kernel_parts(probe: LoadedProbe, target: Target) -> Iterator[str]:
    texts = dict[str, str]()  # by kernel, since many cases share one
    for case in probe.spec.cases:
        with suppress(Unsupported, BuildError):
            fresh = [kernel for kernel in probe.kernels(case, target) if repr(kernel) not in texts]
            texts |= {repr(kernel): probe.unit(kernel, target).text for kernel in fresh}
    return (" ".join(_COMMENT_OR_LINE_MARK.sub("", text).split()) for text in set(texts.values()))
