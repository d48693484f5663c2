"""Pivots stored cases into grids of text, by the layout that was stored with the run."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpuprobe.harness.records import NO_CEILING_NOTE, Case, Description, Figure, Headline, Metric, Run, Table, axis_text
from gpuprobe.harness.records.results import NotMeasured, Results, is_noisy
from gpuprobe.reports.render.terms import keys_of, speaks_for_itself

NOISY_MARK = "~"
TIMER_NOTE = "timer"  # why CUPTI timed a case, which the caveats say


@dataclass(frozen=True)
class Grid:
    """Plain text: each output format does its own escaping."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_columns: int = 1  # the leading columns that name a row; the rest hold figures
    terms: Sequence[str] = ()  # the axes, and each axis=value, that its labels show
    cases: Sequence[Case] = ()


class _Entry(NamedTuple):
    card: str  # empty unless cards stand side by side
    case: Case


def number(value: float, decimals: int | None = None) -> str:
    """Four significant digits, unless `decimals` says otherwise."""
    if decimals is None:
        if value and not 1e-3 <= abs(value) < 1e9:
            return f"{value:.3g}"
        decimals = max(0, 3 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:z,.{decimals}f}"


def printable(raw: str) -> str:
    """Stored text must not break a line or reach a terminal as a control sequence."""
    if raw.isprintable():
        return raw
    return "".join(character if character.isprintable() else " " for character in raw)


def figure_text(figure: Figure, metric: Metric) -> str:
    """The value, then its share of the ceiling."""
    share = "" if figure.share is None else f" ({figure.share:.0%})"
    return number(figure.value, metric.decimals) + share


def headline_figure(run: Run, headline: Headline) -> tuple[Figure, Metric] | None:
    try:
        figure = Results(run.cases, run.description.metrics).figure(headline.metric, **headline.where)
    except NotMeasured:
        return None
    return figure, next(one for one in run.description.metrics if one.name == headline.metric)


def metric_heading(metric: Metric) -> str:
    if metric.title and metric.unit:
        return f"{metric.title} ({metric.unit})"
    return metric.title or metric.unit or metric.name


def card_names(devices: Sequence[str]) -> list[str]:
    """H100 for "NVIDIA H100 80GB HBM3", as long as that tells the cards apart."""
    short = [re.sub(r"^(NVIDIA |GeForce )+|[ -](SXM\d[ -])?\d+GB.*", "", device) for device in devices]
    return short if len(set(short)) == len(set(devices)) else list(devices)


def grids(runs: Sequence[Run], where: Mapping[str, Any] | None = None, widest: float = math.inf) -> list[Grid]:
    """The tables of runs of one probe. `where` narrows the cases.

    Several runs stand side by side, or each in its own row where that would take over `widest` columns.
    """
    description = max(runs, key=lambda run: run.info.started).description
    names = card_names([run.info.device for run in runs]) if len(runs) > 1 else [""]
    entries = [
        _Entry(name, case)
        for name, run in zip(names, runs, strict=True)
        for case in (with_defaults(one, description) for one in run.cases)
        if case.status != "unsupported" and case.matches(where or {})
    ]
    known = {metric.name for metric in description.metrics} | {note for one in entries for note in one.case.notes}
    tables = [table for table in description.tables if known & set(table.show)]
    chosen = [(table, [one for one in entries if one.case.matches(table.where)]) for table in tables]
    if rest := [one for one in entries if not any(one.case.matches(table.where) for table in tables)]:
        notes = _distinct(note for one in rest for note in one.case.notes if note not in (TIMER_NOTE, NO_CEILING_NOTE))
        shown = (*(metric.name for metric in description.metrics), *notes)
        chosen.append((Table("Other cases" if tables else "", (), shown), rest))
    pivots = (_fitted(table, own, description, widest) for table, own in chosen if own)
    return [grid for grid in pivots if len(grid.header) > grid.label_columns]


def with_defaults(case: Case, description: Description) -> Case:
    """A run from before an axis was added ran at that axis's default."""
    lacking = {axis: value for axis, value in description.defaults.items() if axis not in case.params}
    return replace(case, params=case.params | lacking) if lacking else case


def _fitted(table: Table, entries: Sequence[_Entry], description: Description, widest: float) -> Grid:
    grid = _pivot(table, entries, description)
    if len(grid.header) <= widest or not entries[0].card:
        return grid
    stacked = [_Entry("", replace(case, params=case.params | {"card model": card})) for card, case in entries]
    return _pivot(table, stacked, description)


def _pivot(table: Table, entries: Sequence[_Entry], description: Description) -> Grid:
    metrics = {metric.name: metric for metric in description.metrics}
    row_axes = [*table.rows, *_unplaced_axes(table, entries)]

    def values(entry: _Entry, axes: Sequence[str]) -> tuple[str, ...]:
        return tuple(axis_text(entry.case.params.get(axis, "")) for axis in axes)

    rows = _in_order(values(entry, row_axes) for entry in entries)
    cells: dict[tuple[str, ...], dict[tuple[str, ...], str]] = {}

    def fill(prefix: Sequence[str], name: str, members: Iterable[_Entry]) -> None:
        heading = metric_heading(metrics[name]) if name in metrics else name.replace("_", " ")
        texts = {values(one, row_axes): text for one in members if (text := _cell(one.case, name, metrics))}
        if texts:
            cells[(", ".join(part for part in (*prefix, heading) if part), name)] = texts

    for name in table.lead:
        valid = [entry for entry in entries if entry.case.status == "ok"]
        by_card = {(one.card, values(one, row_axes)): text for one in valid if (text := _cell(one.case, name, metrics))}
        cards_agree = len({(row, text) for (_, row), text in by_card.items()}) == len({row for _, row in by_card})
        for card in [""] if cards_agree else _distinct(entry.card for entry in valid):
            fill((card,), name, (entry for entry in valid if card in ("", entry.card)))
    for column in _in_order(values(entry, table.columns) for entry in entries):
        members = [entry for entry in entries if values(entry, table.columns) == column]
        labels = [_column_label(axis, value) for axis, value in zip(table.columns, column, strict=True)]
        for name in table.show:
            for card in _distinct(entry.card for entry in members):
                own = [entry for entry in members if entry.card == card]
                # Failures alone make no column, unless nothing else would show them.
                if name == table.show[0] or any(name in one.case.figures | one.case.notes for one in own):
                    fill((card, *labels), name, own)
    cases = [entry.case for entry in entries]
    # Where all are unverified, the caveat below the tables says so once.
    unverified = {values(one, row_axes) for one in entries if one.case.status == "ok" and not one.case.verified}
    if cells and unverified and any(one.case.status == "ok" and one.case.verified for one in entries):
        cells["check", ""] = dict.fromkeys(unverified, "unverified")
    return Grid(
        table.title,
        [*row_axes, *(heading for heading, _ in cells)],
        [[*row, *(texts.get(row, "") for texts in cells.values())] for row in rows],
        len(row_axes),
        keys_of(row_axes, table.columns, cases),
        cases,
    )


def _unplaced_axes(table: Table, entries: Sequence[_Entry]) -> list[str]:
    """Axes that the layout leaves out but that vary, as after `--set`. They must not hide cases."""
    axes = _distinct(axis for entry in entries for axis in entry.case.params)
    return [
        axis
        for axis in axes
        if axis not in (*table.rows, *table.columns)
        and (not table.rows or len({entry.case.params.get(axis) for entry in entries}) > 1)
    ]


def _column_label(axis: str, value: str) -> str:
    return value if speaks_for_itself(value) else f"{axis}={value}"


def _cell(case: Case, name: str, metrics: Mapping[str, Metric]) -> str:
    if case.status != "ok":
        return case.status
    if name not in case.figures:
        return case.notes.get(name, "")
    is_timed = bool(metrics[name].better)
    noisy = is_timed and is_noisy(case, name)
    return NOISY_MARK * noisy + figure_text(case.figures[name], metrics[name])


def _in_order(keys: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Numbers ascend; names keep the order in which the probe lists them."""
    distinct = _distinct(keys)
    ranks = [
        {value: int(value) if all(map(str.isdecimal, axis)) else rank for rank, value in enumerate(_distinct(axis))}
        for axis in zip(*distinct, strict=True)
    ]
    return sorted(distinct, key=lambda key: [rank[value] for rank, value in zip(ranks, key, strict=True)])


def _distinct(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))
