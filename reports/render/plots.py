"""Draws a probe's stored plots: one panel for each card, with the physical ceilings."""

import io
import itertools
import math
import re
import statistics
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as Canvas
from matplotlib.patches import Rectangle
from PIL import Image, PngImagePlugin

from gpuprobe.harness.errors import NotEnoughData
from gpuprobe.harness.records import Case, Metric, Plot, Run, Scalar, axis_text
from gpuprobe.harness.records.readings import Reading, find
from gpuprobe.harness.records.results import Results
from gpuprobe.reports.render.chip import draw_chip
from gpuprobe.reports.render.tables import card_names, headline_figure, metric_heading, number, printable

CEILING_COLOUR = "#555555"
PHONE_WIDTH = 3.7  # inches: a picture that a phone shows without shrinking it
LINE_HEIGHT = 0.16  # inches
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # stored text stays text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.markersize": 4,
}
_MARKERS = "osD^vP*X"
_UNNAMED = re.compile(r"(_child\d+|_container\d+|_nolegend_)?")  # what matplotlib calls an artist with no label
_KIB_PER_UNIT = {"kib": 1, "mib": 1 << 10}  # axes whose ticks read better as sizes
_PANELS_PER_ROW = 3
_MOST_TICKS = 12
_WIDEST_STEP = 10  # times the usual one
_PALETTE_SIZE = 192
_CEILING, _PINS = "physical ceiling", "ceiling: DRAM's pin bandwidth"
_LONGEST_AXIS_LABEL = 56
_PLATEAU_POINTS, _PLATEAU_SPREAD = 4, 0.05


class _Point(NamedTuple):
    x: Scalar
    value: float
    ceiling: float | None
    baseline: float | None
    ceiling_label: str


_Curves = dict[str, list[_Point]]  # by the label of the series


@contextmanager
def canvas(width: float, height: float) -> Iterator[Canvas]:
    """A figure of this size in inches, whatever the user's own matplotlib settings. Call `png` inside."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Canvas((width, height), dpi=100, layout="constrained")


def png(figure: Canvas) -> bytes:
    """With a palette and no metadata, so the file is small and the same figure gives the same bytes."""
    drawn, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    packed = io.BytesIO()
    image = Image.frombytes("RGBA", size, drawn).convert("RGB").quantize(_PALETTE_SIZE, Image.Quantize.MAXCOVERAGE)
    image.save(packed, "png", optimize=True)
    return packed.getvalue()


def with_comment(picture: bytes, comment: str) -> bytes:
    """The comment stands near the start of the file."""
    marked, info = io.BytesIO(), PngImagePlugin.PngInfo()
    info.add_text("Comment", comment)
    Image.open(io.BytesIO(picture)).save(marked, "png", optimize=True, pnginfo=info)
    return marked.getvalue()


def can_plot(runs: Sequence[Run], plot: Plot) -> bool:
    return any(plotted_cases(run, plot) for run in runs)


def plot_png(runs: Sequence[Run], plot: Plot, *, narrow: bool = False) -> bytes:
    """For runs of one probe, each of another card. `narrow` is for a phone."""
    runs = [run for run in runs if plotted_cases(run, plot)]
    if not runs:
        raise NotEnoughData(f"no valid case has a figure for the plot {plot.title!r}")
    names = card_names([run.info.device for run in runs])
    draw = _chips_png if plot.kind == "chip" else panels_png
    return draw(list(zip(names, runs, strict=True)), plot, narrow=narrow)


def _chips_png(named: Sequence[tuple[str, Run]], plot: Plot, *, narrow: bool) -> bytes:
    with canvas(PHONE_WIDTH if narrow else 7, 0.7 + 6.2 * len(named)) as figure:
        for axes, (name, run) in zip(figure.subplots(len(named), squeeze=False).flat, named, strict=True):
            draw_chip(axes, plotted_cases(run, plot)[0].notes.get("map", ""), narrow=narrow)
            axes.set_title(name)
        return titled_png(figure, plot.title)


def panels_png(named: Sequence[tuple[str, Run]], plot: Plot, *, narrow: bool = False) -> bytes:
    """A panel for each named run. Where several cases fall on one point, the best stands."""
    runs = [run for _, run in named]
    metrics = {metric.name: metric for run in runs for metric in run.description.metrics}
    panels = [_curves(run, plot) for run in runs]
    labels = list(dict.fromkeys(label for curves in panels for label in curves))
    xs = list(dict.fromkeys(point.x for curves in panels for points in curves.values() for point in points))
    baseline = _baseline_label(metrics[plot.baseline]) if plot.baseline in metrics else ""
    columns = 1 if narrow else min(len(runs), _PANELS_PER_ROW)
    rows, width = math.ceil(len(runs) / columns), PHONE_WIDTH if narrow else 3 + 3.6 * columns

    with canvas(width, 0.7 + 3.1 * rows + (0.15 if narrow else 0.05) * len(labels)) as figure:
        grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
        for axes in grid.flat[len(runs) :]:
            axes.remove()
        for axes, (name, run), curves in zip(grid.flat, named, panels, strict=False):
            axes.xaxis.set_tick_params(labelbottom=True)
            draw = _draw_bars if plot.kind == "bar" else _draw_lines
            draw(axes, plot, curves, labels, xs, baseline)
            if plot.kind == "bar" and not baseline:  # whose marks would strike the numbers through
                _number_bars(axes, metrics[plot.y])
            if plot.kind == "line" and len(curves) == 1:
                _name_plateaus(axes, plot, run, *curves.values())
            axes.set(title=name, xlabel=textwrap.fill(_x_label(plot, run), int(11 * width)))
        values = [point.value for curves in panels for points in curves.values() for point in points]
        _scale_y(grid[0, 0], plot, values)
        for axes in grid[:, 0]:
            axes.set_ylabel(metric_heading(metrics[plot.y]))
        return titled_png(figure, plot.title)


def titled_png(figure: Canvas, title: str) -> bytes:
    """With a title above all panels, and one legend under them that has each label once."""
    figure.suptitle(wrapped(title, int(10 * figure.get_figwidth())), fontweight="bold")
    artists: list[Any] = [
        artist for axes in figure.axes for artist in (*axes.containers, *axes.lines, *axes.collections)
    ]
    named = {one.get_label(): one for one in artists if not _UNNAMED.fullmatch(one.get_label() or "")}
    if named:
        room = int(figure.get_figwidth() * 13) // (max(len(line) for label in named for line in label.split("\n")) + 8)
        rows = math.ceil(len(named) / max(1, room))
        labels = sorted(named, key=lambda label: label in (_CEILING, _PINS))
        figure.legend(
            [named[one] for one in labels], labels, loc="outside lower center", ncols=math.ceil(len(named) / rows)
        )
    return png(figure)


def wrapped(text: str, length: int = 60) -> str:
    return textwrap.fill(printable(text), length, break_on_hyphens=False)


def text_height(texts: Iterable[str]) -> float:
    return LINE_HEIGHT * sum(text.count("\n") + 1 for text in texts)


def tick_text(value: float, _position: object = None) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:g}"


def plotted_cases(run: Run, plot: Plot) -> list[Case]:
    return [
        case
        for case in run.cases
        if case.status == "ok" and plot.y in case.figures and plot.x in case.params and case.matches(plot.where)
    ]


def _curves(run: Run, plot: Plot) -> _Curves:
    at_point: dict[tuple[str, Scalar], list[Case]] = defaultdict(list)
    pins = find(Reading(queried="dram_gb_per_s"), [run])
    for case in sorted(plotted_cases(run, plot), key=lambda case: _series_numbers(case, plot)):
        label = ", ".join(_series_label(axis, case.params.get(axis, "")) for axis in plot.series)
        at_point[label, case.params[plot.x]].append(case)
    curves: _Curves = defaultdict(list)
    for (label, x), cases in at_point.items():
        figures = Results(cases, run.description.metrics).best_case(plot.y).figures
        baseline = figures[plot.baseline].value if plot.baseline in figures else None
        value, ceiling = figures[plot.y].value, figures[plot.y].ceiling
        curves[label].append(_Point(x, value, ceiling, baseline, _PINS if pins and pins.value == ceiling else _CEILING))
    return curves


def _series_numbers(case: Case, plot: Plot) -> list[float]:
    return [value for axis in plot.series if not isinstance(value := case.params.get(axis, ""), str)]


def _series_label(axis: str, value: Scalar) -> str:
    return value if isinstance(value, str) else f"{axis}={axis_text(value)}"


def _baseline_label(metric: Metric) -> str:
    return metric.title or metric.name.replace("_", " ")


def _colour(position: int, count: int) -> tuple[float, float, float, float]:
    return matplotlib.colormaps["tab10" if count <= 10 else "tab20"](position % 20)


def _draw_lines(
    axes: Axes, plot: Plot, curves: _Curves, labels: Sequence[str], xs: Sequence[Scalar], baseline: str
) -> None:
    numeric = not any(isinstance(x, str | bool) for x in xs)
    places = {x: float(x) if numeric else position for position, x in enumerate(xs)}
    one_ceiling = _draw_shared_ceiling(axes, curves)
    for label, unordered in curves.items():
        points, position = sorted(unordered, key=lambda point: places[point.x]), labels.index(label)
        at, colour = [places[point.x] for point in points], _colour(position, len(labels))
        # Hollow markers of different shapes and sizes, so that curves which coincide can all be seen.
        marker: dict[str, Any] = {"marker": _MARKERS[position % len(_MARKERS)], "markerfacecolor": "none"}
        marker["markersize"] = 3 + 4 * (len(labels) - 1 - position) / len(labels)
        line = [(place, point.value) for place, point in zip(at, points, strict=True)]
        axes.plot(
            *zip(*(line if plot.log_x else _broken_at_gaps(line)), strict=True),
            color=colour,
            label=label,
            linewidth=1.3,
            **marker,
        )
        if not one_ceiling and any(point.ceiling for point in points):
            ceilings = [point.ceiling or math.nan for point in points]
            axes.plot(at, ceilings, "--", color=colour, linewidth=0.8, drawstyle="steps-mid")
            named = next(point.ceiling_label for point in points if point.ceiling)
            axes.plot([], [], "--", color=CEILING_COLOUR, linewidth=0.8, label=named)
        if any(point.baseline is not None for point in points):
            rival = [math.nan if point.baseline is None else point.baseline for point in points]
            axes.plot(at, rival, ":x", color=colour if len(labels) > 1 else "black", linewidth=1)
            axes.plot([], [], ":x", color="black", linewidth=1, label=baseline)
    if numeric:
        _scale_x(axes, plot, sorted(places.values()))
    else:
        _name_ticks(axes, plot, xs)


def _broken_at_gaps(line: Sequence[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    """A line across a wide gap in a dense sweep would show values that were never measured."""
    steps = [right[0] - left[0] for left, right in itertools.pairwise(line)]
    for step, point in zip([0, *steps], line, strict=True):
        if step and step > _WIDEST_STEP * statistics.median(steps):
            yield point[0], math.nan
        yield point


def _draw_bars(
    axes: Axes, plot: Plot, curves: _Curves, labels: Sequence[str], xs: Sequence[Scalar], baseline: str
) -> None:
    # A place on the x axis is shared only by the series that have a bar there.
    sharing = {x: [label for label in labels if any(one.x == x for one in curves.get(label, ()))] for x in xs}
    width = 0.8 / max(map(len, sharing.values()))
    one_ceiling = _draw_shared_ceiling(axes, curves)
    for label, points in curves.items():
        at = [xs.index(one.x) + width * (sharing[one.x].index(label) - (len(sharing[one.x]) - 1) / 2) for one in points]
        colour = _colour(labels.index(label), len(labels))
        axes.bar(at, [point.value for point in points], width, color=colour, label=label)
        for place, point in zip(at, points, strict=True):
            edges = place - width / 2, place + width / 2
            if point.ceiling and not one_ceiling:
                axes.plot(
                    edges, [point.ceiling] * 2, "--", color=CEILING_COLOUR, linewidth=1, label=point.ceiling_label
                )
            if point.baseline is not None:
                axes.plot(edges, [point.baseline] * 2, color="black", linewidth=1.6, label=baseline)
    axes.grid(axis="x", visible=False)
    _name_ticks(axes, plot, xs)


def _draw_shared_ceiling(axes: Axes, curves: _Curves) -> bool:
    """One line, if every point has the same ceiling but for the clock's wander."""
    ceilings = [point.ceiling or 0 for points in curves.values() for point in points]
    if not min(ceilings) or max(ceilings) > 1.02 * min(ceilings):
        return False
    label = next(iter(curves.values()))[0].ceiling_label
    axes.axhline(statistics.median(ceilings), color=CEILING_COLOUR, linestyle="--", linewidth=1, label=label)
    return True


def _number_bars(axes: Axes, metric: Metric) -> None:
    """Inside the bars where they have room, clear of any ceiling."""
    bars = [bar for bar in axes.patches if isinstance(bar, Rectangle)]
    tallest = max(bar.get_height() for bar in bars)
    for bar in bars if len(bars) <= (10 if _is_wide(axes) else 7) else ():
        inside = bar.get_height() > 0.15 * tallest
        axes.annotate(
            number(bar.get_height(), metric.decimals),
            (bar.get_center()[0], bar.get_height()),
            xytext=(0, -10 if inside else 2),
            textcoords="offset points",
            ha="center",
            fontsize=7,
            color="white" if inside else "black",
        )


def _name_plateaus(axes: Axes, plot: Plot, run: Run, points: Sequence[_Point]) -> None:
    """Of a staircase whose steps are the probe's headlines, such as the latencies of L1, L2 and DRAM."""
    if any(isinstance(point.x, str | bool) for point in points):
        return
    headlines = {
        headline.title: found
        for headline in run.description.headlines
        if headline.metric == plot.y and (found := headline_figure(run, headline))
    }
    notes = []
    for plateau in _plateaus(sorted(points, key=lambda point: point.x)):
        level = statistics.median(point.value for point in plateau)
        near = (name for name, (one, _) in headlines.items() if math.isclose(one.value, level, rel_tol=_PLATEAU_SPREAD))
        notes.append((next(near, ""), level, plateau))
    named = {title: position for position, (title, _, _) in enumerate(notes) if title}
    if len(named) < 2:
        return
    for position, (title, level, plateau) in enumerate(notes):
        value = headlines[title][0].value if title else level
        name = title or "in between" * (min(named.values()) < position < max(named.values()))
        text = f"{name}: " * bool(name) + number(value, 0 if value >= 10 else None)
        # Above the first step, and to the left of the later ones, which are narrow on a log axis.
        shift, side = ((0, 6), "left") if position == 0 else ((-6, 2), "right")
        axes.annotate(text, (float(plateau[0].x), level), xytext=shift, textcoords="offset points", ha=side)


def _plateaus(points: Sequence[_Point]) -> list[list[_Point]]:
    stretches: list[list[_Point]] = []
    for point in points:
        if not stretches or not math.isclose(point.value, stretches[-1][0].value, rel_tol=_PLATEAU_SPREAD):
            stretches.append([])
        stretches[-1].append(point)
    return [stretch for stretch in stretches if len(stretch) >= _PLATEAU_POINTS]


def _x_label(plot: Plot, run: Run) -> str:
    """With the first clause of the axis's term, if that is short."""
    if plot.x in _KIB_PER_UNIT:
        return "size"
    name = plot.x.replace("_", " ")
    meaning = re.split(r"[;:] |, (?=so|which|such|or |in )", run.description.terms.get(plot.x, ""))[0]
    return f"{name}: {meaning}" if meaning and len(name + meaning) <= _LONGEST_AXIS_LABEL else name


def _name_ticks(axes: Axes, plot: Plot, xs: Sequence[Scalar]) -> None:
    names = [_x_text(plot, x) for x in xs]
    axes.set_xticks(range(len(xs)), names)
    _slant_if_crowded(axes, names)


def _x_text(plot: Plot, x: Scalar) -> str:
    if isinstance(x, str | bool):
        return axis_text(x)
    if plot.x not in _KIB_PER_UNIT:
        return tick_text(x)
    kib = x * _KIB_PER_UNIT[plot.x]
    return f"{kib:g} KiB" if kib < 2**10 else f"{kib / 2**10:g} MiB" if kib < 2**20 else f"{kib / 2**20:g} GiB"


def _is_wide(axes: Axes) -> bool:
    return axes.figure.bbox.width > PHONE_WIDTH * axes.figure.dpi


def _slant_if_crowded(axes: Axes, names: Sequence[str]) -> None:
    widest_pair = max((len(left) + len(right) for left, right in itertools.pairwise(names)), default=0)
    if len(names) * (widest_pair / 2 + 1) > (68 if _is_wide(axes) else 36):
        for label in axes.get_xticklabels():
            label.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")


def _scale_x(axes: Axes, plot: Plot, xs: Sequence[float]) -> None:
    positive = [x for x in xs if x > 0]
    if not plot.log_x or not positive:
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(8 if _is_wide(axes) else 6, integer=all(x.is_integer() for x in xs), steps=[1, 2, 4, 8])
        )
        axes.xaxis.set_major_formatter(lambda x, _: _x_text(plot, x))
        return
    if len(positive) == len(xs):
        axes.set_xscale("log", base=2)
    else:
        axes.set_xscale("symlog", base=2, linthresh=positive[0], linscale=0.5)
    # Ticks stand on measured values, far enough apart to read; round ones are taken first.
    has_long_labels = max(len(_x_text(plot, x)) for x in positive) > 5
    most = _MOST_TICKS // 2 + 1 if has_long_labels else _MOST_TICKS
    least_gap, ticks = math.log2(positive[-1] / positive[0]) / most, list[float]()
    for x in sorted(positive, key=lambda x: not math.log2(x).is_integer()):
        if all(abs(math.log2(x / other)) >= least_gap for other in ticks):
            ticks.append(x)
    ticks += [x for x in xs if x <= 0]
    axes.set_xticks(ticks, [_x_text(plot, x) for x in ticks])
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    _slant_if_crowded(axes, [_x_text(plot, x) for x in ticks])


def _scale_y(axes: Axes, plot: Plot, values: Sequence[float]) -> None:
    if plot.log_y and min(values) > 0:
        axes.set_yscale("log")
        if plot.kind == "bar":
            axes.set_ylim(bottom=10 ** math.floor(math.log10(min(values) / 1.5)))
        wide = max(values) > 300 * min(values)
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1,) if wide else (1, 2, 5)))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    elif min(values) >= 0:
        axes.set_ylim(0, 1.03 * axes.get_ylim()[1])
    axes.yaxis.set_major_formatter(tick_text)
