"""Finds probes: ours by name, a user's own by path. There is no registry."""

import functools
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from gpuprobe import probes
from gpuprobe.harness.build.source import Unit, unit_of
from gpuprobe.harness.device.card import Target
from gpuprobe.harness.errors import BuildError, GpuprobeError, UsageError, one_line, unknown
from gpuprobe.harness.records import Case, Description
from gpuprobe.harness.results import NotMeasured, Results
from gpuprobe.harness.spec import Definition, Gpu, Kernel, Probe, Trial
from gpuprobe.harness.spec.axes import defaults_of, params_of, terms_of
from gpuprobe.harness.spec.resolve import resolved
from gpuprobe.harness.spec.validation import check_cases, check_description
from gpuprobe.kernels import MOVED

PROBES = Path(probes.__file__).parent


@dataclass(frozen=True)
class LoadedProbe:
    name: str
    reference: str  # what `load_probe` takes to find it again
    module: ModuleType
    spec: Probe[Any]

    @property
    def axes(self) -> type:
        return type(self.spec.cases[0])

    @property
    def description(self) -> Description:
        question, _, method = (inspect.getdoc(self.module) or self.name).partition("\n\n")
        return Description(
            question=" ".join(question.split()),
            method=method,
            axes=tuple(params_of(self.spec.cases[0])),
            metrics=tuple(self.spec.metrics),
            tables=tuple(self.spec.tables),
            plots=tuple(self.spec.plots),
            headlines=tuple(self.spec.headlines),
            unproven=self.spec.unproven,
            terms=terms_of(self.axes),
            defaults=defaults_of(self.axes),
        )

    def explain(self, error: Exception) -> str:
        return _explained(error, Path(inspect.getfile(self.module)))

    def kernels(self, case: Any, target: Target) -> list[Kernel]:
        try:
            declared = self.spec.kernels(case, target)
        except GpuprobeError:
            raise
        except Exception as error:
            raise BuildError(self.explain(error)) from error
        kernels = list(declared) if isinstance(declared, Sequence) else [declared]
        if not all(isinstance(kernel, Kernel) for kernel in kernels):
            raise BuildError(f"the probe's `kernels` must return a Kernel or a list of them, not {declared!r}")
        return kernels

    def unit(self, kernel: Kernel, target: Target) -> Unit:
        if not self.reference.endswith(".py"):
            return unit_of(kernel, target.arch)
        folder = Path(self.reference).parent
        forwards = {old: f'#include "{new}"' for old, new in MOVED.items() if not (folder / old).is_file()}
        return unit_of(replace(kernel, headers={**forwards, **kernel.headers}), target.arch, folder)

    def trial(self, case: Any, gpu: Gpu) -> Trial:
        """With nothing left to fill in. Its `check` is None if the probe has none."""
        return resolved(self.spec.trial(case, gpu), gpu, self.spec.metrics)

    def findings(self, cases: Sequence[Case]) -> tuple[str, ...]:
        return tuple(self.findings_by_id(cases).values())

    def findings_by_id(self, cases: Sequence[Case]) -> dict[str, str]:
        """A finding's id is its function's name, with its position added where that name is not its own."""
        results = Results(cases, self.spec.metrics)
        names = [getattr(finding, "__name__", "finding").strip("<>") for finding in self.spec.findings]
        ids = [name if names.count(name) == 1 else f"{name}-{n}" for n, name in enumerate(names, start=1)]
        sentences = (self._sentence(finding, results) for finding in self.spec.findings)
        return {name: sentence for name, sentence in zip(ids, sentences, strict=True) if sentence}

    def _sentence(self, finding: Callable[[Results], str], results: Results) -> str:
        try:
            return str(finding(results) or "")
        except NotMeasured as missing:
            declared = [metric.name for metric in self.spec.metrics]
            if missing.metric and missing.metric not in declared:
                return f"A finding is broken: {unknown('metric', missing.metric, declared)}"
            return ""
        except Exception as error:  # the figures are worth more than the sentence
            return f"A finding is broken: {self.explain(error)}"


def probe_names() -> list[str]:
    return sorted(_modules())


def load_probe(reference: str) -> LoadedProbe:
    if reference.endswith(".py"):
        path = Path(reference).resolve()
        name = _name_of(path)
        if path.is_relative_to(PROBES.resolve()):
            return load_probe(name)
        if name in _modules():
            raise UsageError(f"rename {path.name}: its runs would pass for those of gpuprobe's own {name}")
        reference, module = str(path), _import_file(path)
    elif reference in _modules():
        name, module = reference, importlib.import_module(_modules()[reference])
    else:
        raise unknown("probe", reference, probe_names())
    spec = getattr(module, "PROBE", None)
    if not isinstance(spec, Probe | Definition):
        raise UsageError(f"{reference} must set PROBE to a Probe, or to what define returns")
    try:
        probe = LoadedProbe(name, reference, module, spec.probe() if isinstance(spec, Definition) else spec)
        check_cases([*probe.spec.cases, *probe.spec.quick])
        check_description(probe.description)
        if probe.spec.processes < 1:
            raise UsageError("processes must be 1 or more")
    except UsageError as error:
        raise UsageError(f"{reference}: {error}") from None
    return probe


def _name_of(path: Path) -> str:
    return path.stem.replace("_", "-")


@functools.cache
def _modules() -> dict[str, str]:
    paths = (path.relative_to(PROBES).with_suffix("") for path in PROBES.rglob("*.py"))
    return {
        _name_of(path): ".".join((probes.__name__, *path.parts))
        for path in paths
        if not any(part.startswith("_") for part in path.parts)
    }


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"gpuprobe_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise UsageError(f"{path}: no such file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        with redirect_stdout(sys.stderr):  # what a probe prints is no result
            spec.loader.exec_module(module)
    except Exception as error:
        raise UsageError(_explained(error, path)) from error
    return module


def _explained(error: Exception, file: Path) -> str:
    """One line, led by the place in the probe's file that the error passed through last."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    return (f"{file.name}:{lines[-1]}: " if lines else "") + one_line(error)
