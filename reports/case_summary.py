"""One measured case as a short plain-text table."""

import re
from collections.abc import Sequence

from gpuprobe.harness.records import Case, Figure, Launched, Metric, Run, Timing, params_text, rival_in_metrics
from gpuprobe.harness.stats import FEWEST_SAMPLES, median_interval
from gpuprobe.reports.characteristics import caveats
from gpuprobe.reports.diagnosis import diagnose
from gpuprobe.reports.roofs import Roofs
from gpuprobe.reports.tables import card_names, number, printable

_LABELS = {"gb_per_s": "bandwidth", "tflops": "arithmetic"}
_LONGEST_NAME = 60
_MOST_KERNELS = 8


def case_text(case: Case, run: Run, roofs: Roofs) -> str:
    """`run` gives the name, the card and the metrics' units; its own cases are not read."""
    title = " ".join(filter(None, [run.info.probe, params_text(case.params)]))
    heading = f"{title} on {card_names([run.info.device])[0]}" + ", unverified" * (not case.verified)
    if case.status != "ok":
        return printable(f"{heading}: {case.status}: {case.reason}")
    rows = [*_time_row(case), *_figure_rows(case, run, _LABELS), *_rival_rows(case), *_kernel_rows(case.launched)]
    shown = {"micros", *_LABELS}
    for rival in map(rival_in_metrics, case.rivals):
        shown |= {f"vs_{rival}", *(f"{rival}_{name}" for name in ("micros", *_LABELS))}
    titles = {metric.name: metric.title for metric in run.description.metrics}
    rows += _figure_rows(case, run, {name: titles.get(name) or name for name in case.figures if name not in shown})
    width = max((len(label) for label, _ in rows), default=0)
    table = [f"  {label:<{width}}  {text}" for label, text in rows]
    return "\n".join(map(printable, [heading, *table, *diagnose(case, run, roofs), *caveats([case])]))


def ratio_interval(ours: Timing, theirs: Timing) -> tuple[float, float]:
    """The 95% interval of their time over ours. Samples are taken in turn, so pairs share the card's drift."""
    if len(ours.samples) != len(theirs.samples) or len(ours.samples) < FEWEST_SAMPLES or min(ours.samples) <= 0:
        return theirs.low / ours.high, theirs.high / (ours.low or ours.median)
    low, high = median_interval([other / own for own, other in zip(ours.samples, theirs.samples, strict=True)])
    ratio = theirs.median / ours.median
    return min(low, ratio), max(high, ratio)


def short_name(name: str) -> str:
    """A kernel's name without its return type and parameters, and then without what else it takes to fit."""
    name = name.removeprefix("void ").replace("(anonymous namespace)::", "")
    name = _without(name, "(", ")", "")
    if len(name) > _LONGEST_NAME:
        name = re.sub(r"\w+::", "", name)
    if len(name) > _LONGEST_NAME:
        # PyTorch's elementwise kernels differ only in the functor among their template arguments.
        functor = re.search(r"<.*?(\w*(?:Functor|_kernel|Op)\w*)", name)
        name = _without(name, "<", ">", f"<{functor[1]}>" if functor else "<...>")
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def _without(text: str, opening: str, closing: str, instead: str) -> str:
    kept, depth = [], 0
    for character in text:
        if depth == 0:
            kept.append(instead if character == opening else character)
        depth = max(0, depth + (character == opening) - (character == closing))
    return "".join(kept)


def _time_row(case: Case) -> list[tuple[str, str]]:
    if not (timing := case.timing):
        return []
    interval = f"95%: {number(timing.low * 1e6)} to {number(timing.high * 1e6)}" + ", noisy" * timing.noisy
    return [("time", f"{number(timing.median * 1e6)} us ({interval})")]


def _figure_rows(case: Case, run: Run, labels: dict[str, str]) -> list[tuple[str, str]]:
    metrics = {metric.name: metric for metric in run.description.metrics}
    return [
        (label, _figure(case.figures[name], metrics.get(name, Metric(name, ""))))
        for name, label in labels.items()
        if name in case.figures
    ]


def _figure(figure: Figure, metric: Metric) -> str:
    share = "" if figure.share is None else f" ({figure.share:.0%} of the physical ceiling)"
    return f"{number(figure.value, metric.decimals)} {metric.unit}".rstrip() + share


def _rival_rows(case: Case) -> list[tuple[str, str]]:
    rows = []
    for name, theirs in case.rivals.items() if case.timing else ():
        assert case.timing
        ratio, (low, high) = theirs.median / case.timing.median, ratio_interval(case.timing, theirs)
        verdict = "faster" if low > 1 else "slower" if high < 1 else "no different"
        speed = f"{ratio:.3f}x its speed (95%: {low:.3f} to {high:.3f}), so {verdict}"
        rows.append((f"vs {name}", f"{name} takes {number(theirs.median * 1e6)} us; this runs at {speed}"))
    return rows


def _kernel_rows(launched: Sequence[Launched]) -> list[tuple[str, str]]:
    def shape(sizes: Sequence[int]) -> str:
        return re.sub(r"(x1)+$", "", "x".join(map(str, sizes)))

    texts = [
        f"{one.count} x {short_name(one.name)}, grid {shape(one.grid)}, block {shape(one.block)}, "
        f"{one.registers} registers"
        for one in launched[:_MOST_KERNELS]
    ]
    if rest := launched[_MOST_KERNELS:]:
        texts.append(f"and {sum(one.count for one in rest)} more launches")
    return [("" if place else "kernels", text) for place, text in enumerate(texts)]
