"""One measured case as a short plain-text table."""

from collections.abc import Sequence

from gpuprobe.harness.measuring.stats import FEWEST_SAMPLES, median_interval
from gpuprobe.harness.records import Case, Figure, Metric, Run, Timing, params_text, rival_in_metrics
from gpuprobe.reports.card.roofs import Roofs
from gpuprobe.reports.render.tables import card_names, number, printable
from gpuprobe.reports.run.breakdown import MOST_KERNELS, MOST_OF_A_RIVAL, breakdown, micros_text
from gpuprobe.reports.run.causes import WITNESSES, Cause
from gpuprobe.reports.run.characteristics import caveats
from gpuprobe.reports.run.diagnosis import SPOKEN, is_host_bound
from gpuprobe.reports.run.explanation import conclusions_of

_LABELS = {"gb_per_s": "bandwidth", "tflops": "arithmetic"}
_VERDICTS = {1: "faster", 0: "no different", -1: "slower"}
_LEAST_WALL_CHANGE = 0.02  # a few loops on the host's clock cannot show less
_NOISY_WALL = 1.15  # the slowest loop over the quickest
_OVERLAPPING = 0.8  # the wall clock over the time of one call; a rising clock explains less
_FULL_CLOCK = 0.97  # of the card's highest; only heavy load holds it lower


def case_text(case: Case, run: Run, roofs: Roofs, causes: Sequence[Cause] = ()) -> str:
    """`run` gives the name, the card and the metrics' units; its own cases are not read."""
    title = " ".join(filter(None, [run.info.probe, params_text(case.params)]))
    heading = f"{title} on {card_names([run.info.device])[0]}"
    heading += ", limited by the host" * is_host_bound(case) + ", unverified" * (not case.verified)
    if case.status != "ok":
        return printable(f"{heading}: {case.status}: {case.reason}")
    rows = [*_time_rows(case, run), *_figure_rows(case, run, _LABELS), *_rival_rows(case), *_kernel_rows(case)]
    shown = {"micros", "wall_micros", *_LABELS, *SPOKEN, *WITNESSES}
    for rival in map(rival_in_metrics, case.rivals):
        shown |= {f"vs_{rival}", f"wall_vs_{rival}", *(f"{rival}_{name}" for name in ("micros", *_LABELS))}
    titles = {metric.name: metric.title for metric in run.description.metrics}
    rows += _figure_rows(case, run, {name: titles.get(name) or name for name in case.figures if name not in shown})
    width = max((len(label) for label, _ in rows), default=0)
    table = [f"  {label:<{width}}  {text}" for label, text in rows]
    conclusions = [*conclusions_of(case, run, roofs, causes), *caveats([case])]
    return "\n".join(map(printable, [heading, *table, *conclusions]))


def verdict(case: Case, rival: str) -> str:
    """By the wall clock. Where that cannot tell, and the host limits neither, by the GPU's finer times."""
    assert case.timing
    low, high = ratio_interval(case.timing, case.rivals[rival])
    on_gpu = (low > 1) - (high < 1)
    if not case.profiles:
        return _VERDICTS[on_gpu]
    ours, theirs = case.profiles[""].wall, case.profiles[rival].wall
    gain, (low, high) = theirs.median / ours.median - 1, ratio_interval(ours, theirs)
    if abs(gain) > _LEAST_WALL_CHANGE and (low > 1 or high < 1):
        return _VERDICTS[1 if gain > 0 else -1]
    agrees = on_gpu * gain > 0 and not is_host_bound(case) and not is_host_bound(case, rival)
    return _VERDICTS[on_gpu * agrees]


def ratio_interval(ours: Timing, theirs: Timing) -> tuple[float, float]:
    """The 95% interval of their time over ours. Samples are taken in turn, so pairs share the card's drift."""
    if len(ours.samples) != len(theirs.samples) or len(ours.samples) < FEWEST_SAMPLES or min(ours.samples) <= 0:
        return theirs.low / ours.high, theirs.high / (ours.low or ours.median)
    low, high = median_interval([other / own for own, other in zip(ours.samples, theirs.samples, strict=True)])
    ratio = theirs.median / ours.median
    return min(low, ratio), max(high, ratio)


def _time_rows(case: Case, run: Run) -> list[tuple[str, str]]:
    if not (timing := case.timing):
        return []
    interval = f"95%: {number(timing.low * 1e6)} to {number(timing.high * 1e6)}" + ", noisy" * timing.noisy
    rows = [("time", f"{micros_text(timing.median)} on the GPU ({interval})")]
    if profile := case.profiles.get(""):
        overlap = ", since calls overlap each other" * (profile.wall.median < _OVERLAPPING * timing.median)
        low, high = profile.wall.low * 1e6, profile.wall.high * 1e6
        spread = f" (noisy: {number(low)} to {number(high)})" * (high > _NOISY_WALL * low)
        rows.append(("wall", f"{micros_text(profile.wall.median)} a call by the wall clock{spread}{overlap}"))
    highest = run.dynamic.get("sm_clock_max_mhz")
    if mhz := timing.sm_clock_mhz:
        if case.params.get("sustained"):
            rows.append(("clock", f"{mhz:,.0f} MHz, under sustained load"))
        elif highest and mhz < _FULL_CLOCK * highest:
            burst = "This is a burst, and the power cap may slow a long run: sustained=True measures that"
            rows.append(("clock", f"{mhz:,.0f} MHz of {highest:,}. {burst}"))
    return rows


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
    if not case.timing:
        return []
    rows = []
    for name, theirs in case.rivals.items():
        ratio, (low, high) = theirs.median / case.timing.median, ratio_interval(case.timing, theirs)
        takes = micros_text(theirs.median)
        texts = [f"{ratio:.3f}x its speed on the GPU (95%: {low:.3f} to {high:.3f}), where it takes {takes}"]
        if case.profiles:
            wall = case.profiles[name].wall.median
            ratio = wall / case.profiles[""].wall.median
            texts.insert(0, f"{ratio:.3f}x its speed by the wall clock, where it takes {micros_text(wall)}")
        texts[0] += f", so {verdict(case, name)}"
        rows += _under(f"vs {name}", texts)
    return rows


def _kernel_rows(case: Case) -> list[tuple[str, str]]:
    if not case.profiles:
        return []
    rows = _under("kernels", breakdown(case.profiles[""].kernels, MOST_KERNELS, case.launched))
    for name in case.rivals:
        rows += _under(f"in {name}", breakdown(case.profiles[name].kernels, MOST_OF_A_RIVAL, ()))
    return rows


def _under(label: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    return [("" if place else label, text) for place, text in enumerate(texts)]
