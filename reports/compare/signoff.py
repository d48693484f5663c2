"""A comparison as tables and sentences. The terminal, Markdown and HTML share them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import get_args

from gpuprobe.harness.records import params_text
from gpuprobe.reports import markdown, terminal
from gpuprobe.reports.compare.evidence import some
from gpuprobe.reports.compare.outcome import MOVED, Change, Comparison, Gap, SideSummary, Verdict, is_worse
from gpuprobe.reports.tables import Grid, card_names, number

_MOST_CHANGES = 50
_MOST_UNMOVED = 10
_MOST_NAMES = 3
_MOST_NOISY_PROBES = 8
_VISIBLE = 0.0005  # in a percentage with one decimal
_STYLES = {"pass": "bold green", "regression": "bold red", "not enough data": "bold yellow"}


def print_comparison(comparison: Comparison, *, every_figure: bool = False) -> None:
    for line in _sides(comparison):
        terminal.print_line(line)
    terminal.print_line()
    for grid, notes in _sections(comparison, every_figure):
        terminal.print_grid(grid)
        for line in notes:
            terminal.print_line(line)
        if notes:
            terminal.print_line()
    for line in conclusions(comparison):
        terminal.print_line(line)
    terminal.print_line(headline(comparison), _STYLES[comparison.result])


def comparison_markdown(comparison: Comparison, plot_file: str = "", *, every_figure: bool = False) -> str:
    sections = _sections(comparison, every_figure)
    return markdown.paragraphs(
        f"# {markdown.text(title(comparison.base.selector, comparison.new.selector))}",
        f"**{markdown.text(headline(comparison))}**",
        *map(markdown.text, conclusions(comparison)),
        markdown.bullets(_sides(comparison)),
        f"![Each change with its interval]({plot_file})" if plot_file else "",
        *(markdown.paragraphs(markdown.table(grid), markdown.bullets(notes)) for grid, notes in sections),
    )


def title(base: str, new: str) -> str:
    return f"Sign-off: {base} against {new}"


def headline(comparison: Comparison) -> str:
    return f"{comparison.result.upper()}: {tally(comparison.figures, comparison.gaps)}."


def tally(changes: Sequence[Change], gaps: Sequence[Gap]) -> str:
    """Undecided figures count among those that were not compared."""
    counts = Counter(change.verdict for change in changes if change.verdict != "undecided")
    parts = [
        counted(counts[verdict], verdict)
        if verdict in ("regression", "improvement")
        else f"{counts[verdict]:,} {verdict}"
        for verdict in get_args(Verdict)
        if counts[verdict]
    ]
    if missing := sum(len(gap.figures) for gap in gaps if gap.blocking):
        parts.append(f"{counted(missing, 'figure')} not compared")
    return ", ".join(parts) or "nothing could be compared"


def conclusions(comparison: Comparison) -> list[str]:
    return [*limits(comparison), *comparison.advice]


def limits(comparison: Comparison) -> list[str]:
    """What the result does not cover."""
    totals = Counter(change.probe for change in comparison.changes)
    noisy = Counter(change.probe for change in comparison.figures if change.verdict == "insensitive")
    blind = [probe for probe, count in sorted(noisy.items()) if count == totals[probe]]
    partly = [f"{probe} ({count} of {totals[probe]})" for probe, count in noisy.most_common() if probe not in blind]
    lines, drivers = list(comparison.runs_left_out), comparison.new.drivers
    # After an upgrade that did not take, everything passes.
    if comparison.result == "pass" and len(drivers) == 1 and drivers == comparison.base.drivers:
        lines.append(f"Both sides ran under driver {drivers[0]}, so this says nothing about a change of driver.")
    if blind:
        lines.append(f"Too noisy to count, since only a large change would have shown: {', '.join(blind)}.")
    if partly:
        lines.append(f"Too noisy in some of their figures: {some(partly, _MOST_NOISY_PROBES)}.")
    if losses := [one for one in comparison.figures if one.verdict == "insensitive" and _is_loss_that_matters(one)]:
        worst = max(losses, key=lambda one: abs(one.change or 0))
        lines.append(
            f"{counted(len(losses), 'noisy figure')} lost the least change or more, which may be noise. The worst is "
            f"{worst.probe} {figure_name(worst)}, by {percent(abs(worst.change or 0), '')}. More runs would tell."
        )
    if skipped := sorted({gap.probe for gap in comparison.gaps if not gap.blocking}):
        lines.append(f'Left out in whole or in part, as "Not compared" explains: {some(skipped, _MOST_NOISY_PROBES)}.')
    return lines


def _is_loss_that_matters(one: Change) -> bool:
    return bool(one.change and is_worse(one.change, one.better) and abs(one.change) >= (one.least_change or 0))


def differences(comparison: Comparison) -> list[str]:
    recompiled = comparison.recompiled_cases
    return [*[f"The SASS differs in {counted(recompiled, 'case')}."] * bool(recompiled), *comparison.notes]


def period(side: SideSummary) -> str:
    return " to ".join(dict.fromkeys(side.dates))


def card_name(change: Change) -> str:
    (model,) = card_names([change.device])
    return f"{model} {change.gpu_uuid}" if change.gpu_uuid else f"{model} ({counted(change.cards, 'card')})"


def host_note(changes: Sequence[Change]) -> list[str]:
    note = "* This change is net of the speed of the host's CPU, while base and new are as measured."
    return [note] * any(map(_is_net_of_host, changes))


def _is_net_of_host(change: Change) -> bool:
    return abs(change.host_change) >= _VISIBLE


def unverified_mark(verified: bool) -> str:
    return "" if verified else " (unverified)"


def figure_name(change: Change) -> str:
    return f"{params_text(change.params)} {change.metric}".strip() + unverified_mark(change.verified)


def percent(fraction: float, sign: str = "+") -> str:
    return f"{fraction:{sign}z.1%}" if fraction < 100 else "> 100x"


def would_see(change: Change) -> str:
    """Rounded up, so that it stays true."""
    return percent(math.ceil(min(change.detectable or 0, 100) * 1000 - 1e-6) / 1000, "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _sides(comparison: Comparison) -> list[str]:
    def describe(side: SideSummary) -> str:
        parts = [
            f"{counted(side.runs, 'run')} on {counted(side.cards, 'card')} ({', '.join(side.devices)})",
            f"driver {', '.join(side.drivers) or 'unknown'}",
            f"CUDA {', '.join(side.cuda) or 'unknown'}",
            ", ".join([*side.compilers, *side.frameworks, *(build for build in side.builds if build != "nvrtc")]),
            f"host {some(side.hosts, _MOST_NAMES)}" * bool(side.hosts),
            period(side),
        ]
        return "; ".join(filter(None, parts))

    sides = {"BASE": comparison.base, "NEW": comparison.new}
    lines = [f"{name} {side.selector}: {describe(side)}" for name, side in sides.items()]
    return [*lines, *differences(comparison)]


def _sections(comparison: Comparison, every_figure: bool) -> list[tuple[Grid, list[str]]]:
    moved = [change for change in comparison.changes if change.verdict in MOVED]
    unmoved = [change for change in comparison.figures if change.verdict in ("insensitive", "unchanged")]
    insensitive = [change for change in unmoved if change.verdict == "insensitive"]
    many_cards = comparison.many_cards
    shown = moved if every_figure else moved[:_MOST_CHANGES]
    noisy = unmoved if every_figure else insensitive[:_MOST_UNMOVED]
    grid, causes = moved_grid(shown, many_cards)
    estimates = comparison.estimates if every_figure else comparison.estimates[:_MOST_CHANGES]
    estimate_grid, remarks = _estimate_grid(estimates, many_cards)
    sections = [
        (grid, [*causes, *_left_off(len(moved) - len(shown))]),
        (estimate_grid, [*remarks, *_left_off(len(comparison.estimates) - len(estimates))]),
        (probe_grid(comparison.figures if comparison.changes else ()), []),
        (
            _unmoved_grid("No change seen" if every_figure else "Too noisy to see a small change", noisy, many_cards),
            [*host_note(noisy), *_left_off(len(insensitive) - len(noisy))],
        ),
        (gap_grid(comparison.gaps, None if every_figure else _MOST_NAMES), []),
    ]
    return [(grid, notes) for grid, notes in sections if grid.rows]


def _left_off(count: int) -> list[str]:
    return [f"{count} more: --every-figure lists them."] if count > 0 else []


def labels(change: Change, many_cards: bool) -> list[str]:
    probe = change.probe + " (--jit driver)" * change.driver_jit
    return [change.verdict, probe, figure_name(change), *[card_name(change)] * many_cards]


def label_header(many_cards: bool) -> list[str]:
    return ["verdict", "probe", "figure", *["card"] * many_cards]


def values(change: Change) -> list[str]:
    if change.base is None or change.new is None or change.change is None:
        return ["works", "fails", "", ""]
    interval = "unknown"
    if change.interval:
        low, high = change.interval
        interval = "exact" if low == high else f"{percent(low)} to {percent(high)}"
    moved = percent(change.change) + "*" * _is_net_of_host(change)
    return [number(change.base), f"{number(change.new)} {change.unit}".strip(), moved, interval]


def moved_grid(changes: Sequence[Change], many_cards: bool) -> tuple[Grid, list[str]]:
    """Evidence is long and often shared, so it goes in numbered notes."""
    distinct = dict.fromkeys((change.cause, change.evidence) for change in changes)
    notes = {finding: position for position, finding in enumerate(distinct, start=1)}
    header = label_header(many_cards)
    rows = [
        [*labels(one, many_cards), *values(one), f"{one.cause} ({notes[one.cause, one.evidence]})"] for one in changes
    ]
    grid = Grid("Changes, worst first", [*header, "base", "new", "change", "interval", "cause"], rows, len(header))
    causes = [f"({position}) {cause}: {evidence}" for (cause, evidence), position in notes.items()]
    return grid, [*causes, *host_note(changes)]


def _estimate_grid(changes: Sequence[Change], many_cards: bool) -> tuple[Grid, list[str]]:
    distinct = dict.fromkeys(change.evidence for change in changes if change.evidence)
    marks = {evidence: f"({position})" for position, evidence in enumerate(distinct, start=1)}
    header = label_header(many_cards)
    rows = [[*labels(one, many_cards), *values(one), marks.get(one.evidence, "")] for one in changes]
    columns = [*header, "base", "new", "estimate", "interval", "differs"]
    notes = [*(f"{marks[one]} {one}" for one in marks), *host_note(changes)]
    return Grid("Estimates, which may be noise", columns, rows, len(header)), notes


def _unmoved_grid(heading: str, changes: Sequence[Change], many_cards: bool) -> Grid:
    header = label_header(many_cards)
    rows = [[*labels(one, many_cards), *values(one), would_see(one)] for one in changes]
    return Grid(heading, [*header, "base", "new", "change", "interval", "would see"], rows, len(header))


def probe_grid(changes: Sequence[Change]) -> Grid:
    by_probe = defaultdict(list)
    for change in changes:
        by_probe[change.probe].append(change)
    seen_at_all = {"regression", "insensitive", "unchanged", *(change.verdict for change in changes)}
    rows, columns = [], [verdict for verdict in get_args(Verdict) if verdict in seen_at_all]
    for probe, own in sorted(by_probe.items()):
        verdicts = Counter(change.verdict for change in own)
        steady = sorted((one for one in own if one.verdict == "unchanged"), key=lambda one: one.detectable or 0)
        seen = " to ".join(dict.fromkeys(map(would_see, steady[:1] + steady[-1:])))
        rows.append([probe, *(f"{verdicts[verdict]:,}" for verdict in columns), seen])
    return Grid("Figures by probe", ["probe", *columns, "would see if unchanged"], rows)


def gap_grid(gaps: Sequence[Gap], most_names: int | None) -> Grid:
    def listed(names: Sequence[str]) -> str:
        return some(names, most_names or len(names), "; ")

    rows = [
        [
            gap.probe,
            f"{card_names([gap.device])[0]} {listed(gap.gpu_uuids)}".strip(),
            listed(gap.figures),
            gap.reason,
            "yes" if gap.blocking else "no",
        ]
        for gap in gaps
    ]
    return Grid("Not compared", ["probe", "card", "figures", "why", "blocks a pass"], rows, 5)
