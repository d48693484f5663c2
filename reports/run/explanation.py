"""A case's causes in words, and as a page that shows them beside the source."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from gpuprobe.harness.records import Case, Run, SampledInstruction, SampledKernel, params_text
from gpuprobe.harness.store.database import Store
from gpuprobe.reports.card.roofs import Roofs, roofs_of
from gpuprobe.reports.render.html import render
from gpuprobe.reports.render.tables import card_names
from gpuprobe.reports.run.breakdown import micros_text, short_name
from gpuprobe.reports.run.causes import Cause, causes, examined, place_text
from gpuprobe.reports.run.cures import Cures
from gpuprobe.reports.run.diagnosis import MATTERS, diagnose, is_host_bound

_CONTEXT = 3  # lines shown around those that have instructions


class _Row(NamedTuple):
    number: int  # 0 for instructions without a line
    text: str
    share: float
    reason: str  # the commonest stall
    kinds: Sequence[str]
    instructions: Sequence[tuple[int, SampledInstruction]]


def causes_of(case: Case, run: Run, store: Store | None = None) -> list[Cause]:
    return causes(case, Cures(run.info.device, store))


def conclusions_of(case: Case, run: Run, roofs: Roofs, found: Sequence[Cause]) -> list[str]:
    """The diagnosis and then the explanation, with each fault said once."""
    return [*diagnose(case, run, roofs, [one.kind for one in found]), *sentences(case, found)]


def sentences(case: Case, found: Sequence[Cause]) -> list[str]:
    if not case.explanation:
        return []
    lines = [
        f"Cause: {one.kind}, {one.share:.0%} of the time, {'probably ' * one.in_doubt}{'at' if one.file else 'in'} "
        f"{place_text(one.kernel, one.file, one.line)}. {one.advice}"
        for one in found
    ]
    if any(not one.line for one in found):
        lines.append("A kernel has lines only if it was built with them, as by `-lineinfo`.")
    gaps = [f"{short_name(name)} is not explained: {reason}." for name, reason in case.explanation.gaps]
    return [*(lines or [_no_cause(case)]), *gaps]


def _no_cause(case: Case) -> str:
    assert case.explanation
    kernels, nothing = examined(case), f"none of the causes that gpuprobe knows costs {MATTERS:.0%} of the GPU's time"
    if case.explanation.kernels and not kernels:
        return "No cause is named, since there are no counters to bear one out."
    if lesser := causes(case, defaultdict(str), leeway=2):
        hints = (f"{one.kind} ({one.share:.0%}, {place_text(one.kernel, one.file, one.line)})" for one in lesser)
        return f"No cause stands out. There are signs of {' and of '.join(hints)}."
    if (covered := sum(one.kernel.share for one in kernels)) < 1 - MATTERS:
        return f"In the kernels that were examined, which take {covered:.0%} of the time, {nothing}."
    if is_host_bound(case) or sum(one.kernel.share for one in kernels if not one.is_kept_busy) >= MATTERS:
        return f"The card is not kept busy, but {nothing}."
    return f"Sound: {nothing}."


def page(run: Run, store: Store | None = None) -> str:
    """Of every case that was explained."""
    sections, roofs = [], roofs_of(run, store)
    for case in run.cases:
        if case.explanation and case.timing:
            found, sources = causes_of(case, run, store), case.explanation.sources
            kernels = [
                (short_name(one.name), one.share, list(_files(one, sources, found))) for one in case.explanation.kernels
            ]
            title = " ".join(filter(None, [params_text(case.params), f"takes {micros_text(case.timing.median)}"]))
            title = title if case.params else f"A call {title}"
            sections.append((title, conclusions_of(case, run, roofs, found), kernels))
    return render("explanation.html", title=f"{run.info.probe} on {card_names([run.info.device])[0]}", cases=sections)


def _files(
    kernel: SampledKernel, sources: Mapping[str, str], found: Sequence[Cause]
) -> Iterator[tuple[str, list[_Row]]]:
    files: dict[str, dict[int, list[tuple[int, SampledInstruction]]]] = defaultdict(lambda: defaultdict(list))
    for index, one in enumerate(kernel.instructions):
        if one.text != "NOP":
            files[one.file][one.line].append((index, one))
    for file, lines in files.items():
        texts = dict(enumerate(sources[file].expandtabs(4).split("\n"), start=1)) if file in sources else {}
        near = {number + step for number in lines for step in range(-_CONTEXT, _CONTEXT + 1)} & texts.keys()
        rows = []
        for number in sorted(near | lines.keys()):
            own = lines.get(number, [])
            stalls = sum((Counter(one.stalls) for _, one in own), Counter[str]())
            place = kernel.name, file or None, number or None
            kinds = [one.kind + "?" * one.in_doubt for one in found if (one.kernel, one.file, one.line) == place]
            reason = max(stalls, key=stalls.__getitem__, default="")
            rows.append(_Row(number, texts.get(number, ""), stalls.total(), reason, kinds, own))
        yield PurePath(file).name, rows
