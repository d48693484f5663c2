"""The sentences that go with a comparison: what differs between its sides, and how to get a verdict."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from gpuprobe.harness.records import params_text
from gpuprobe.reports.compare.evidence import Circumstances, Evidence, some
from gpuprobe.reports.compare.figures import Reader, Side, Subject
from gpuprobe.reports.compare.gaps import OTHER_REVISION
from gpuprobe.reports.compare.judge import FEWEST_RUNS
from gpuprobe.reports.compare.noise import BEST_YARDSTICK, TYPICAL_YARDSTICK, YARDSTICK_KINDS
from gpuprobe.reports.compare.outcome import Change, Gap
from gpuprobe.reports.compare.signoff import counted, percent
from gpuprobe.reports.compare.versions import version

_PROBES_NAMED = 4
_HOST_DRIFT_NOTED = 0.01
_BUSY_PACE = 1.3  # Python's median over its best: about 1.1 on a quiet host, and up to 2 on a core that is shared
_HOW_TO_ADD_RUNS = (
    "Each run must be a process of its own: run your script again with the same label, "
    "or use `gpuprobe run PROBE --repeat 5 --label LABEL`. Five runs a side see much smaller changes than three."
)


def notes(reader: Reader, base: Side, new: Side, changes: Sequence[Change]) -> list[str]:
    probes: dict[str, dict[str, None]] = defaultdict(dict)
    for subject in new.runs:
        if subject in base.runs:
            for text in _differences(reader, base, new, subject):
                probes[text][subject.probe] = None
    lines = [f"{some(sorted(names), _PROBES_NAMED)}: {text}." for text, names in probes.items()]
    if unverified := sorted({change.probe for change in changes if not change.verified}):
        lines.append(f"{some(unverified, _PROBES_NAMED)}: unverified, since no check looked at the output.")
    drifts = [one.host_change for one in changes if one.host_change and one.better == "lower"]
    if drifts and abs(drift := statistics.median(drifts)) >= _HOST_DRIFT_NOTED:
        lines.append(
            f"The host's CPU was {'slower' if drift > 0 else 'faster'} in NEW, as Python's own overhead shows. "
            f"That moved a typical host time by {percent(drift)}, and is taken out of the changes."
        )
    sides = {"BASE": base, "NEW": new}
    if busy := [f"{runs} runs of {name}" for name, side in sides.items() if (runs := _busy_runs(reader, side))]:
        lines.append(
            f"Other work shared the host's CPU cores in {' and '.join(busy)}, as Python's own overhead shows. "
            "Host times are noisy then, so a slower driver can pass: measure on a quiet host to see it."
        )
    return lines


def _busy_runs(reader: Reader, side: Side) -> str:
    """Such as "4 of 5", of the runs that timed the host; empty if none of them had a busy one."""
    sticks = {
        number: (figure.case, figure.metric)
        for number, figure in enumerate(reader.figures.keys)
        if figure.metric in YARDSTICK_KINDS
    }
    rows = side.values.loc[side.values["figure"].isin(sticks), ["figure", "run", "value"]]
    times = {(run, *sticks[figure]): value for figure, run, value in rows.itertuples(index=False)}
    paces = defaultdict(list)
    for (run, case, metric), typical in times.items():
        if metric == TYPICAL_YARDSTICK and (best := times.get((run, case, BEST_YARDSTICK), 0)) > 0:
            paces[run].append(typical / best)
    busy = sum(statistics.median(own) >= _BUSY_PACE for own in paces.values())
    return f"{busy} of {len(paces)}" if busy else ""


def _differences(reader: Reader, base: Side, new: Side, subject: Subject) -> Iterator[str]:
    def circumstances(side: Side) -> Circumstances:
        run = side.newest.get(subject)
        return Circumstances(side.runs_of(subject), [run.bundle] if run else [], run.cases if run else [])

    evidence = Evidence(circumstances(base), circumstances(new))
    if evidence.source():
        yield "the source differs"
    yield from filter(None, (evidence.method(), evidence.frameworks(), evidence.timer()))
    old, now = (reader.cases({subject: side.newest[subject]} if subject in side.newest else {}) for side in (base, new))
    pairs = (Evidence(*(Circumstances([], [], [one[case]]) for one in (old, now))) for case in old.keys() & now.keys())
    if relaunched := sum(bool(pair.launches()) for pair in pairs):
        yield f"the kernels that ran differ in {counted(relaunched, 'case')}"
    for name, side in {"BASE": base, "NEW": new}.items():
        if any(len(set(map(version, runs))) > 1 for runs in side.runs[subject].values()):
            yield f"{name} pools runs of several versions, so any effect of their edits counts as noise"
    if assumed := reader.declared.assumed.get(subject.edition):
        yield f"runs from before a new axis are taken to have {params_text(assumed)}, its only value since"


def advice(
    base: str, new: str, short: pd.DataFrame, fewest_base_runs: int, undecided: int, gaps: Sequence[Gap]
) -> list[str]:
    """`short` is the coverage of the figures that both sides have, but in too few runs."""
    lacking = {
        f"BASE ({base})": fewest_base_runs - min(short["base_runs"], default=fewest_base_runs),
        f"NEW ({new})": FEWEST_RUNS - min(short["new_runs"], default=FEWEST_RUNS),
    }
    lines = []
    if wanted := [f"{counted(runs, 'run')} to {side}" for side, runs in lacking.items() if runs > 0]:
        lines.append(f"Too few runs cannot tell a change from noise. For a verdict, add {' and '.join(wanted)}.")
    if undecided:
        lines.append(
            f"These runs are too few or too noisy to confirm {counted(undecided, 'large change')} for the worse. "
            "For a verdict, double the runs."
        )
    if lines:
        lines.append(_HOW_TO_ADD_RUNS)
    if revised := sorted({gap.probe for gap in gaps if gap.reason.startswith(OTHER_REVISION)}):
        lines.append(
            f"For a verdict on {some(revised, _PROBES_NAMED)}, measure both sides with one revision: for a shipped "
            "probe, with one release of gpuprobe. For a verdict on the other probes alone, name them with --probe."
        )
    return lines
