"""From the command line's probes and `--set` values to the cases to run. Needs no GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuprobe.harness.build.loaded_probe import LoadedProbe
from gpuprobe.harness.errors import UsageError, unknown
from gpuprobe.harness.records import Params, axis_text
from gpuprobe.harness.running.catalog import load_probe, probe_names
from gpuprobe.harness.spec.axes import allowed_values, narrow, params_of, parse_value

MOST_COMBINATIONS = 10_000
_SUBJECTS = ("compute", "memory", "transfer", "gemm", "launch", "shared", "tensor")  # in the order of a round
_SUSTAINED = ("gemm", "wgmma-ptx")


@dataclass(frozen=True)
class Request:
    probe: LoadedProbe
    cases: Sequence[Any]
    arguments: Sequence[str] = ()  # the flags that choose these cases

    @property
    def params(self) -> list[Params]:
        """The cases, as a worker is told them."""
        return [params_of(case) for case in self.cases]


def plan(
    references: Sequence[str],
    *,
    everything: bool = False,
    settings: Sequence[str] = (),
    quick: bool = False,
    excluded: Sequence[str] = (),
) -> list[Request]:
    if bool(references) == everything:
        raise UsageError("name the probes or pass --all; `gpuprobe list` shows them")
    probes = [load_probe(reference) for reference in dict.fromkeys(references or probe_names())]
    left_out = {load_probe(reference).name for reference in _split_names(excluded)}
    if not (probes := [probe for probe in probes if probe.name not in left_out]):
        raise UsageError("--exclude leaves no probe to run")
    if everything:
        probes.sort(key=_place_in_a_round)
    wanted = _split_settings(settings)
    known = {axis for probe in probes for axis in allowed_values(probe.axes)}
    for axis in wanted:
        if axis not in known:
            raise unknown("axis", axis, sorted(known))
    return [_request(probe, wanted, quick) for probe in probes]


def _place_in_a_round(probe: LoadedProbe) -> tuple[object, ...]:
    """Those that can share a worker go first, by subject. Those that wait for a quiet host go late in theirs.

    Seconds after a sustained load, an H200 has drawn up to a fifth more, with L2 and the tensor cores 2 to 3% slower.
    So the two probes that hold one come late, and only figures that it hardly moves lie between them.
    """
    spec, subject, is_sustained = probe.spec, _SUBJECTS.index(subject_of(probe)), probe.name in _SUSTAINED
    return spec.interleaved, spec.changes_context, subject, is_sustained, spec.times_host, probe.module.__name__


def subject_of(probe: LoadedProbe) -> str:
    """The folder of a built-in probe."""
    return probe.module.__name__.removeprefix("gpuprobe.probes.").partition(".")[0]


def _split_names(given: Sequence[str]) -> list[str]:
    return [name.strip() for names in given for name in names.split(",") if name.strip()]


def _split_settings(settings: Sequence[str]) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for setting in settings:
        axis, _, listed = setting.partition("=")
        values = [value.strip() for value in listed.split(",") if value.strip()]
        if not values:
            raise UsageError(f"--set takes AXIS=VALUE[,VALUE], not {setting!r}")
        wanted.setdefault(axis.strip().lower(), []).extend(values)
    if math.prod(map(len, wanted.values())) > MOST_COMBINATIONS:
        raise UsageError(f"--set asks for more than {MOST_COMBINATIONS} combinations")
    return wanted


def _request(probe: LoadedProbe, wanted: dict[str, list[str]], quick: bool) -> Request:
    own = {
        axis: [parse_value(probe.axes, axis, text) for text in texts]
        for axis, texts in wanted.items()
        if axis in allowed_values(probe.axes)
    }
    defaults = (probe.spec.quick or probe.spec.cases[:1]) if quick else probe.spec.cases
    flags = [part for axis, values in own.items() for part in ("--set", f"{axis}={','.join(map(axis_text, values))}")]
    return Request(
        probe, narrow(defaults, own, () if quick else probe.spec.pinned), ["--quick", *flags] if quick else flags
    )
