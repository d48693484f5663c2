"""The content of a "Measured Characteristics" section, ready for any output format."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuprobe.harness.records import NO_CEILING_NOTE, Case, Run, params_text
from gpuprobe.harness.store.database import Store
from gpuprobe.reports.card.roofs import roofs_of
from gpuprobe.reports.render.tables import NOISY_MARK, TIMER_NOTE, Grid, card_names, grids
from gpuprobe.reports.run.breakdown import breakdown_sentences
from gpuprobe.reports.run.diagnosis import diagnose_cases, is_users, labels
from gpuprobe.reports.run.explanation import causes_of, sentences
from gpuprobe.reports.run.findings import Findings, one_cards_findings

_BUILD_NOTES = {"driver-jit": "compiled by the driver", "replayed": "replayed cubins", "imported": "imported"}
_MOST_NAMED = 4


@dataclass(frozen=True)
class Characteristics:
    probe: str
    question: str
    grids: Sequence[Grid]
    legend: str
    findings: Findings
    problems: Sequence[str]  # the cases that have no figure, and why; and what a figure does not prove
    provenance: Sequence[str]  # one line for each run
    command: str
    diagnosis: Sequence[str] = ()  # what bounds each case, for a user's own kernels


def characteristics(
    runs: Sequence[Run], where: Mapping[str, Any] | None = None, store: Store | None = None
) -> Characteristics:
    """For runs of one probe; several runs stand side by side. A diagnosis prefers the roofs that `store` has."""
    latest = newest(runs)
    names = card_names([run.info.device for run in runs])
    tables = grids(runs, where)
    return Characteristics(
        probe=latest.info.probe,
        question=latest.description.question,
        grids=tables,
        legend=legend(tables),
        findings=one_cards_findings(runs),
        problems=_by_card(names, [problems(run, where) for run in runs]),
        provenance=[provenance(run) for run in runs],
        command=latest.info.command,
        diagnosis=_by_card(names, [diagnosis(run, where, store) for run in runs]),
    )


def newest(runs: Sequence[Run]) -> Run:
    """The run whose description stands for them all."""
    return max(runs, key=lambda run: run.info.started)


def _by_card(names: Sequence[str], lines: Sequence[Sequence[str]]) -> list[str]:
    """Each line once, after the cards that it holds for unless that is all of them."""
    cards = defaultdict(list)
    for name, own in zip(names, lines, strict=True):
        for line in own:
            cards[line].append(name)
    return [line if len(some) >= len(names) else f"{', '.join(some)}: {line}" for line, some in cards.items()]


def diagnosis(run: Run, where: Mapping[str, Any] | None = None, store: Store | None = None) -> list[str]:
    is_own = is_users(run)
    cases = [case for case in run.cases if (is_own or case.explanation) and case.matches(where or {})]
    if not cases:
        return []
    labelled = list(zip(cases, labels(cases), strict=True))
    kernels = [f"{label}: " * bool(label) + text for case, label in labelled for text in breakdown_sentences(case)]
    found = [causes_of(case, run, store) for case in cases]
    explained = zip(labelled, found, strict=True)
    causes = [f"{label}: " * bool(label) + text for (case, label), its in explained for text in sentences(case, its)]
    bounds = diagnose_cases(cases, roofs_of(run, store), [[one.kind for one in its] for its in found])
    return kernels + bounds + causes


def problems(run: Run, where: Mapping[str, Any] | None = None) -> list[str]:
    by_cause = defaultdict(list)
    for case in run.cases:
        if case.status != "ok" and case.matches(where or {}):
            by_cause[f"{case.status}: {case.reason}"].append(case)
    lines = [
        f"{cause} ({params_text(cases[0].params) if len(cases) == 1 else f'{len(cases)} cases'})"
        for cause, cases in by_cause.items()
    ]
    if run.description.unproven and not run.info.has_valid_case:
        lines.append(run.description.unproven)
    return caveats([case for case in run.cases if case.matches(where or {})]) + lines


def caveats(cases: Sequence[Case]) -> list[str]:
    """What a reader must know about the valid cases before trusting their figures."""
    valid = [case for case in cases if case.status == "ok"]
    affected = defaultdict(list)
    for case in valid:
        if not case.verified and not any(remark.startswith("unverified") for remark in case.remarks):
            affected["unverified: no check looked at the output"].append(case)
        for remark in case.remarks:
            affected[remark].append(case)
        if lacking := case.notes.get(NO_CEILING_NOTE):
            affected[f"no ceiling is known for {lacking}, so too high a figure would go unnoticed"].append(case)
        if case.timing and case.timing.timer == "activity":
            reason = f", because {case.notes[TIMER_NOTE]}" if TIMER_NOTE in case.notes else ""
            affected[f"timed from CUPTI's trace of the GPU's activity{reason}"].append(case)
    return [caveat if len(some) == len(valid) else f"{caveat} ({_named(some)})" for caveat, some in affected.items()]


def _named(cases: Sequence[Case]) -> str:
    if len(cases) > _MOST_NAMED:
        return f"{len(cases)} cases"
    return "; ".join(params_text(case.params) for case in cases)


def provenance(run: Run) -> str:
    info = run.info
    clocks = [case.timing.sm_clock_mhz for case in run.cases if case.timing and case.timing.sm_clock_mhz]
    compilers = sorted({kernel.compiler for case in run.cases for kernel in case.kernels})
    parts = [
        info.device,
        f"driver {info.drivers}",
        f"CUDA {info.cuda}" if info.cuda else "",
        *compilers,
        f"SMs at {statistics.median(clocks):.0f} MHz" if clocks else "",
        f"{info.started[:10]} UTC",
        f"run {info.id[:8]}",
        f"label {info.label}" if info.label else "",
        _BUILD_NOTES.get(info.build, ""),
        "" if info.finished or info.build == "callable" else "interrupted",
        "" if info.default_cases or info.build in ("imported", "callable") else "chosen cases",
    ]
    return ", ".join(part for part in parts if part)


def legend(tables: Sequence[Grid]) -> str:
    cells = [cell for grid in tables for row in grid.rows for cell in row[grid.label_columns :]]
    shares = any(cell.endswith("%)") for cell in cells)
    columns = (column for grid in tables for column in list(zip(*grid.rows, strict=True))[grid.label_columns :])
    unbounded = any(
        any(cell.endswith("%)") for cell in column) and any(cell[-1:].isdigit() for cell in column)
        for column in columns
    )
    noisy = any(cell.startswith(NOISY_MARK) for cell in cells)
    return " ".join(
        ["In brackets: the share of the physical ceiling."] * shares
        + ["Where there is none, no ceiling is known."] * unbounded
        + [f"{NOISY_MARK} marks a noisy timing (95% interval wider than ±0.5%)."] * noisy
    )
