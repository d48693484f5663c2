"""From two selectors to a verdict."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import msgspec
import pandas as pd

from gpuprobe.harness.errors import NotEnoughData, UsageError
from gpuprobe.harness.records import RunInfo
from gpuprobe.harness.store.database import Store
from gpuprobe.reports.compare.causes import Detective, Finding, Symptom, is_cycle_count
from gpuprobe.reports.compare.evidence import FRAMEWORKS, Circumstances, code_difference, is_host_timed, joined
from gpuprobe.reports.compare.figures import CaseKey, LeastChanges, Numbering, Reader, Side, Subject
from gpuprobe.reports.compare.gaps import Failure, GapFinder
from gpuprobe.reports.compare.headlines import headline_changes
from gpuprobe.reports.compare.judge import FEWEST_RUNS, SEVERAL, judge
from gpuprobe.reports.compare.noise import YARDSTICK_KINDS
from gpuprobe.reports.compare.notes import advice, notes
from gpuprobe.reports.compare.outcome import Change, Comparison, Gap, Result, SideSummary, Verdict, is_worse
from gpuprobe.reports.compare.signoff import figure_name
from gpuprobe.reports.compare.versions import one_driver, one_version

# The recorded runs come from one card, so they say nothing of how healthy cards differ.
REFERENCE_LEAST_CHANGE = 0.05
_LONE_CARDS_EXAMINED = 20
_ESTIMATES_EXAMINED = 200
_MISSING_EXTRA = "install gpuprobe["  # in the reason of a case that is unsupported for want of an optional extra


class Selection(NamedTuple):
    name: str
    store: Store
    runs: Sequence[RunInfo]


def compare(
    base: Selection, new: Selection, least_changes: Mapping[str, float] | None = None, *, reference: bool = False
) -> Comparison:
    """With `reference`, BASE holds single runs from another machine, and may hold more than NEW."""
    _check(base, new)
    base_runs, base_unused = one_driver("BASE", base.runs, by_probe=True)
    new_runs, new_unused = one_driver("NEW", new.runs, by_probe=False)
    base, new = base._replace(runs=base_runs), new._replace(runs=new_runs)
    reader = Reader((base.store, base.runs), (new.store, new.runs))
    old, now = reader.read(base.store, base.runs), reader.read(new.store, new.runs)
    now, left_out = one_version(now)
    old, also_left_out = one_version(old, like=now)
    left_out += also_left_out
    overview = _summary(base, old), _summary(new, now), _recompiled_cases(reader, old, now)
    if reference:
        old, now, also_left_out = _narrow_to_reference(reader, old, now)
        old, left_out = _for_each_card(reader, old, now), left_out + also_left_out
    floor, fewest_base_runs = (REFERENCE_LEAST_CHANGE, 1) if reference else (0.0, FEWEST_RUNS)
    least = LeastChanges(least_changes or {}, floor).of(reader)
    judgement = judge(old.values, now.values, least, fewest_base_runs, _layout(reader, old, now), lenient=reference)
    finder = GapFinder(reader, old, now, judgement.coverage)
    narrator = _Narrator(reader, old, now, least)
    changes = [*map(narrator.failure, finder.failures), *narrator.figures(judgement.rows.to_dict("records"))]
    changes.sort(key=_severity)
    undecided = narrator.estimates(judgement.rows[judgement.rows["undecided"]], only_worse=True)
    estimates = [*undecided, *narrator.estimates(judgement.estimates)]
    gaps = [*_undecided_gaps(undecided), *finder.gaps(), *left_out]
    short = judgement.coverage.merge(judgement.estimates[["figure", "card"]])
    return Comparison(
        _result(changes, gaps),
        *overview,
        changes,
        gaps,
        estimates,
        notes(reader, old, now, [*changes, *estimates]),
        advice(base.name, new.name, short, fewest_base_runs, len(undecided), gaps),
        headline_changes(reader.declared.headlines, [*changes, *estimates]),
        [*base_unused, *new_unused],
    )


def _check(base: Selection, new: Selection) -> None:
    for side in (new, base):
        if not side.runs:
            raise NotEnoughData(f"no run in {side.store.path} matches {side.name}: see `gpuprobe runs`")
    if shared := {run.id for run in base.runs} & {run.id for run in new.runs}:
        raise UsageError(f"{base.name} and {new.name} both select {len(shared)} of the same runs: narrow them")


def _summary(chosen: Selection, side: Side) -> SideSummary:
    def distinct(field: str) -> list[str]:
        return sorted({getattr(run, field) for run in chosen.runs} - {""})

    cards = {card for by_card in side.runs.values() for card in by_card}
    compilers = {kernel.compiler for run in side.newest.values() for case in run.cases for kernel in case.kernels}
    devices, drivers, cuda, builds, started = map(distinct, ("device", "driver", "cuda", "build", "started"))
    dates = started[0][:10], started[-1][:10]
    software = [run.bundle.get("software", {}) for run in side.newest.values()]
    frameworks = {f"{name} {one[key]}" for one in software for key, name in FRAMEWORKS.items() if one.get(key)}
    set_up = devices, drivers, cuda, builds, sorted(compilers), dates, distinct("host"), sorted(frameworks)
    settings = Circumstances([], [run.bundle for run in side.newest.values()], []).settings()
    return SideSummary(chosen.name, len(chosen.runs), len(cards), *set_up, distinct("gpu_uuid"), settings)


def _recompiled_cases(reader: Reader, base: Side, new: Side) -> int:
    old, now = reader.cases(base.newest), reader.cases(new.newest)
    return sum(bool(code_difference(old[case].kernels, now[case].kernels)) for case in old.keys() & now.keys())


def _layout(reader: Reader, base: Side, new: Side) -> pd.DataFrame:
    """How the figures are related, as `noise.unrelated` describes it."""

    def same_python(subject: Subject) -> bool:
        runs = [side.newest[subject] for side in (base, new) if subject in side.newest]
        return len({run.bundle.get("software", {}).get("python") for run in runs}) < 2

    figures = reader.figures.keys
    paced = {figure.case for figure in figures if figure.metric in YARDSTICK_KINDS and same_python(figure.case.subject)}
    cases, families = Numbering[CaseKey](), Numbering[tuple[Subject, str]]()
    rows = [
        (
            cases.number(figure.case),
            families.number((figure.case.subject, figure.metric)),
            YARDSTICK_KINDS.get(figure.metric, 0),
            {"lower": 1, "higher": -1}.get(figure.better, 0) * (figure.case in paced),
            bool(figure.better),
        )
        for figure in figures
    ]
    kinds = {"case": int, "family": int, "yardstick": int, "follows": int, "directed": bool}
    return pd.DataFrame(rows, columns=list(kinds)).astype(kinds)


def _undecided_gaps(undecided: Sequence[Change]) -> list[Gap]:
    places: dict[tuple[str, str], list[Change]] = {}
    for change in undecided:
        places.setdefault((change.probe, change.device), []).append(change)
    why = "looks much worse, but these runs cannot decide"
    return [
        Gap(*place, why, True, sorted(set(map(figure_name, own))), sorted({one.gpu_uuid for one in own} - {""}))
        for place, own in sorted(places.items())
    ]


def _narrow_to_reference(reader: Reader, base: Side, new: Side) -> tuple[Side, Side, list[Gap]]:
    """Keeps the metrics and cases that NEW tried, less those that say nothing of its card."""
    figures = reader.figures.keys
    measured = {(figures[number].case, figures[number].metric) for number in new.values["figure"].unique()}
    with_figures = {case for case, _ in measured}
    # Of any revision: what is left out need not be comparable.
    on_host = {
        (case.subject.probe, case.params) for case, record in reader.cases(base.newest).items() if is_host_timed(record)
    }
    excused = {
        case: "timed on the host, which is not the reference's"
        for case in dict.fromkeys(figure.case for figure in figures)
        if (case.subject.probe, case.params) in on_host and case in with_figures and case not in new.troubles
    }
    for case, by_card in new.troubles.items():
        rows = list(itertools.chain(*by_card.values()))
        if case not in with_figures and all(
            row.status == "unsupported" and _MISSING_EXTRA in row.reason for row in rows
        ):
            excused[case] = rows[0].reason
    kept = (with_figures | set(new.troubles)) - excused.keys()
    numbers = [
        number
        for number, figure in enumerate(figures)
        if figure.case in kept and (figure.case not in with_figures or (figure.case, figure.metric) in measured)
    ]
    base, new = (
        replace(
            side,
            values=side.values[side.values["figure"].isin(numbers)],
            troubles={case: rows for case, rows in side.troubles.items() if case in kept},
        )
        for side in (base, new)
    )
    left_out: dict[tuple[str, str, str], list[str]] = {}
    for case, why in excused.items():
        left_out.setdefault((case.subject.probe, case.subject.device, why), []).append(reader.name(case))
    return base, new, [Gap(*place, False, names) for place, names in sorted(left_out.items())]


def _for_each_card(reader: Reader, reference: Side, new: Side) -> Side:
    """Stands the reference beside every card of NEW, so that good cards cannot hide a bad one."""
    cards = {subject: list(new.runs.get(subject, ())) for subject in reference.runs}
    figures = reader.figures.keys
    wanted = [cards[figures[number].case.subject] for number in reference.values["figure"]]
    return replace(
        reference,
        runs={subject: dict.fromkeys(own, reference.runs_of(subject)) for subject, own in cards.items()},
        values=reference.values.assign(card=pd.Series(wanted, reference.values.index, object))
        .explode("card")
        .astype({"card": int}),
        troubles={
            case: dict.fromkeys(cards[case.subject], tuple(itertools.chain(*by_card.values())))
            for case, by_card in reference.troubles.items()
        },
    )


class _Narrator:
    """Turns judged rows and failures into changes with causes."""

    def __init__(self, reader: Reader, base: Side, new: Side, least: Sequence[float]) -> None:
        self._reader, self._base, self._new, self._least = reader, base, new, least
        self._detective = Detective(reader, base, new)
        self._upgrades: dict[Subject, Counter[object]] = {}
        self._lone_cards: set[int] = set()

    def failure(self, failure: Failure) -> Change:
        card, count = failure.cards[0], len(failure.cards)
        peers = (
            f"it still works on {failure.working_peers} of its peers" if failure.working_peers >= 2 * count - 1 else ""
        )
        cause, evidence = self._explain(Symptom(failure.case, card, peers=peers))
        others = [self._reader.uuids[one] for one in failure.cards] if count > 1 else []
        evidence = f"newly fails{' on ' * bool(others)}{', '.join(others)}: {failure.reason}; {evidence}"
        place = self._place(failure.case, card if count == 1 else SEVERAL, count)
        return Change(**place, verdict="regression", cause=cause, evidence=evidence)

    def figures(self, rows: Sequence[Mapping[Any, Any]]) -> Iterator[Change]:
        keys = self._reader.figures.keys
        # A cycle count's name if it held still, and nothing if it moved or cannot tell.
        steady_cycles = {
            (figure.case, row["card"]): "" if row["moved"] or row["insensitive"] else figure.metric
            for row in rows
            if is_cycle_count((figure := keys[row["figure"]]).unit)
        }
        for row in sorted(rows, key=lambda row: -abs(row["change"])):
            figure = keys[row["figure"]]
            change = self._change(row, _verdict(row, figure.better))
            if row["moved"]:
                cycles = steady_cycles.get((figure.case, row["card"]), steady_cycles.get((figure.case, SEVERAL), ""))
                peers = f"its peers moved by {row['peers_change']:+z.1%}" if row["alone"] else ""
                move = row["change"], figure.better, figure.unit, cycles, row["figure"], self._least[row["figure"]]
                cause, evidence = self._explain(Symptom(figure.case, row["card"], *move, peers))
                change = msgspec.structs.replace(change, cause=cause, evidence=evidence)
            yield change

    def estimates(self, rows: pd.DataFrame, *, only_worse: bool = False) -> list[Change]:
        """No cause is named for what may be noise, but what differs is."""
        found: list[Change] = []
        for row in sorted(rows.to_dict("records"), key=lambda row: -abs(row["change"])):
            figure = self._reader.figures.keys[row["figure"]]
            if only_worse and not is_worse(row["change"], figure.better):
                continue
            change = self._change(row, "undecided")
            if len(found) < _ESTIMATES_EXAMINED:
                seen = self._detective.evidence(figure.case, None if row["card"] == SEVERAL else row["card"])
                evidence = joined(*seen.everything(), seen.code(), seen.launches())
                change = msgspec.structs.replace(change, evidence=evidence)
            found.append(change)
        return found

    def _change(self, row: Mapping[Any, Any], verdict: Verdict) -> Change:
        number = row["figure"]
        figure = self._reader.figures.keys[number]
        return Change(
            **self._place(figure.case, row["card"], row["cards"]),
            **{name: row[name] for name in ("change", "detectable", "base", "new", "host_change") if name in row},
            metric=figure.metric,
            verdict=verdict,
            interval=(row["low"], row["high"]) if "low" in row else None,
            least_change=self._least[number],
            unit=figure.unit,
            better=figure.better,
            verified=number not in self._base.unverified and number not in self._new.unverified,
        )

    def _explain(self, symptom: Symptom) -> Finding:
        subject, card = symptom.case.subject, symptom.card
        base, new = self._base.runs[subject], self._new.runs[subject]
        if card is None or card not in base:
            # One card stands for several that moved together.
            return self._detective.explain(replace(symptom, card=next((one for one in new if one in base), None)))
        if symptom.peers and not self._has_peer_on_same_drivers(subject, card):
            symptom = replace(symptom, peers="")
        if symptom.peers and card not in self._lone_cards:
            if len(self._lone_cards) >= _LONE_CARDS_EXAMINED:
                return Finding("card", symptom.peers)
            self._lone_cards.add(card)
        return self._detective.explain(symptom)

    def _has_peer_on_same_drivers(self, subject: Subject, card: int) -> bool:
        """Peers that were not upgraded cannot clear the driver."""

        def drivers(one: int) -> object:
            return tuple(
                frozenset(run.driver for run in side.runs_of(subject, one)) for side in (self._base, self._new)
            )

        if subject not in self._upgrades:
            self._upgrades[subject] = Counter(map(drivers, self._new.runs[subject]))
        return self._upgrades[subject][drivers(card)] > 1

    def _place(self, case: CaseKey, card: int, cards: int) -> dict[str, Any]:
        subject = case.subject
        if card == SEVERAL and len(self._new.runs[subject]) == 1:
            (card,) = self._new.runs[subject]
        return {
            "probe": subject.probe,
            "params": self._reader.params(case),
            "device": subject.device,
            "driver_jit": subject.driver_jit,
            "gpu_uuid": self._reader.uuids.get(card, ""),
            "cards": cards,
        }


def _verdict(row: Mapping[str, Any], better: str) -> Verdict:
    if not row["moved"]:
        return "insensitive" if row["insensitive"] else "unchanged"
    if not better:
        return "changed"
    return "regression" if is_worse(row["change"], better) else "improvement"


def _severity(change: Change) -> tuple[int, float]:
    return get_args(Verdict).index(change.verdict), -abs(float("inf") if change.change is None else change.change)


def _result(changes: Sequence[Change], gaps: Sequence[Gap]) -> Result:
    if any(change.verdict == "regression" for change in changes):
        return "regression"
    return "pass" if changes and not any(gap.blocking for gap in gaps) else "not enough data"
