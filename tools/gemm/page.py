"""Writes docs/measured/gemm-goals.md and the README's table, from the kept runs of a table of goals."""

import re
import statistics
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpuprobe.harness.errors import UsageError
from gpuprobe.harness.records import Case, Params, Run
from gpuprobe.harness.store.database import Store
from gpuprobe.reports.render import markdown
from gpuprobe.reports.render.tables import Grid, number
from tools.gemm.goals import Draw, Goal, goals
from tools.kept import keep, kept_store

KEPT = Path(__file__).with_name("runs.db.xz")
README = Path(__file__).parents[2] / "README.md"
PAGE = README.parent / "docs" / "measured" / "gemm-goals.md"
_IN_README = re.compile(r"(?<=<!-- python -m tools.gemm page writes this -->\n).*?(?=<!-- end -->)", re.DOTALL)
_COLUMNS = {
    "micros": "ours, us",
    "pytorch_micros": "PyTorch, us",
    "vs_pytorch": "vs PyTorch",
    "vs_cublaslt": "vs cuBLASLt",
    "vs_cublaslt_serial": "without overlap",
    "vs_deepgemm": "vs DeepGEMM",
    "card_joules": "ours, J",
}


def last_runs(store: Store) -> list[Run]:
    """Those of the last table, which may have been cut short."""
    infos = [info for info in store.runs() if Draw.of(info.label)]
    if not infos:
        raise UsageError(f"{store.path} has no table of goals")
    return [store.load(info.id) for info in infos if info.label == infos[-1].label]


def _draw(runs: Sequence[Run]) -> Draw:
    drawn = Draw.of(runs[0].info.label)
    assert drawn
    return drawn


def _name(params: Params) -> str:
    return ("{model}, {timed}, {tokens} tokens" if "model" in params else "{m} x {n} x {k}").format(**params)


def _measured(goal: Goal, runs: Sequence[Run]) -> list[Case]:
    """A stored case may be from before an axis."""
    return [case for run in runs for case in run.cases if any(case.params.items() <= one.items() for one in goal.cases)]


def _row(goal: Goal, runs: Sequence[Run]) -> list[str]:
    """A goal is met only if every one of its cases gave a figure."""
    ratios = {}
    for case in _measured(goal, runs):
        if case.status == "ok":
            with suppress(KeyError):
                ratios[_name(case.params)] = goal.ratio({name: one.value for name, one in case.figures.items()})
    wanted = "; ".join([f"{goal.mean:.2f}"] * bool(goal.mean) + [f"worst {goal.worst:.2f}"] * bool(goal.worst))
    cells = ["", "", "", wanted, "not measured"]
    if ratios:
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        verdict = "met" if mean >= goal.mean and ratios[worst] >= goal.worst else "missed"
        verdict = "incomplete" if len(ratios) < len(goal.cases) else verdict * bool(wanted)
        cells = [f"{mean:.3f}", f"{ratios[worst]:.3f}", worst, wanted, verdict]
    return [goal.title, f"{len(ratios)} of {len(goal.cases)}", *cells]


def table(runs: Sequence[Run]) -> str:
    header = ["figure", "cases", "geometric mean", "worst", "worst case", "goal", "verdict"]
    rows = [_row(goal, runs) for goal in goals(_draw(runs)) if goal.cases]
    return markdown.table(Grid(f"{runs[0].info.device}, driver {runs[0].info.driver}", header, rows))


def _every_case(goal: Goal, runs: Sequence[Run]) -> str:
    cases = _measured(goal, runs)
    shown = [name for name in _COLUMNS if any(name in case.figures for case in cases)]
    rows = [
        [_name(case.params), case.reason or case.notes.get("design", "")]
        + [number(case.figures[name].value) if case.status == "ok" and name in case.figures else "" for name in shown]
        for case in cases
    ]
    return markdown.table(Grid("", ["case", "", *map(_COLUMNS.__getitem__, shown)], rows, 2)) if rows else ""


def page(runs: Sequence[Run]) -> str:
    drawn, software = _draw(runs), {name: one for run in runs for name, one in run.bundle["software"].items()}
    judged = [goal for goal in goals(drawn) if goal.mean or goal.worst]
    # A goal whose cases are an earlier one's adds nothing.
    wholes = [
        goal
        for at, goal in enumerate(judged)
        if not any(case in one.cases for one in judged[:at] for case in goal.cases)
    ]
    command = f"python -m tools.gemm table --goals --seed {drawn.seed} --shapes {drawn.shapes} --cache {drawn.cache}"
    return (
        markdown.paragraphs(
            "<!-- python -m tools.gemm page generates this page and overwrites any edits -->",
            "# The GEMM against its goals",
            f"`{command}` measured these on {runs[0].info.started[:10]}, with PyTorch "
            f"{markdown.text(software.get('torch', 'absent'))}. The seed draws the shapes and the models. The pages on "
            "[the kernel](../gemm.md) and [its PyTorch op](../torch.md#measuring-it) have the methods.",
            table(runs),
            *(markdown.section(goal.title, _every_case(goal, runs)) for goal in wholes),
            "[All probes](index.md#probes)",
        )
        + "\n"
    )


def with_headline(readme: str, runs: Sequence[Run]) -> str:
    rows = [_row(goal, runs)[:4] for goal in goals(_draw(runs)) if goal.mean and goal.cases]
    headline = markdown.table(Grid("", [f"On an {runs[0].info.device}", "cases", "geometric mean", "worst"], rows))
    return _IN_README.sub(lambda _: f"\n{headline}\n\n", readme)


def write(db: Path | None) -> None:
    if db:
        runs = last_runs(Store(db))
        keep([replace(run, cases=tuple(replace(case, kernels=()) for case in run.cases)) for run in runs], KEPT)
    with kept_store(KEPT) as store:
        runs = last_runs(store)
    PAGE.write_text(page(runs))
    README.write_text(with_headline(README.read_text(), runs))
    print(table(runs))
