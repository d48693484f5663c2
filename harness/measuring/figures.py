"""From a case's samples to its figures, and to the noise of those that its kernels counted themselves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuprobe.harness.measuring import stats
from gpuprobe.harness.measuring.sampling import Sampled, Samplers
from gpuprobe.harness.records import Figure, Profile, Telemetry
from gpuprobe.harness.spec import Card, Figures, Timed, Trial
from gpuprobe.harness.spec.metrics import ratio_name

OURS = ""  # the step's name among its rivals


def figures_of(
    trial: Trial, sampled: Sampled, samplers: Samplers, card: Card, telemetry: Telemetry
) -> tuple[dict[str, Figure], dict[str, float]]:
    """Each figure is the median of its readings. The second answer is `Case.noise`."""

    def timed(seconds: Mapping[str, float]) -> Timed:
        def of(name: str) -> Timed:
            timing, low, energy = sampled.timings[name], sampled.low_seconds.get(name), sampled.energy.get(name)
            clock_hz = timing.sm_clock_mhz * 1e6 if timing.sm_clock_mhz else None
            return Timed(seconds[name], clock_hz, card, telemetry, {}, low, energy, timing.samples)

        return replace(of(OURS), rivals={name: of(name) for name in trial.rivals})

    at_median = timed({name: timing.median for name, timing in sampled.timings.items()})
    readings, noise = [first := trial.figures(at_median)], {}
    for _ in range(trial.timer.more_readings):
        samples = [sampler() for sampler in samplers.by_name.values()]
        if not any(sample.lost for sample in samples):
            readings.append(trial.figures(at_median))
    if len(readings) == 1 and len(sampled.rounds) > 1 and sampled.rounds[-1][1].were_read:
        readings = []
        for seconds, laps in sampled.rounds:
            with laps.shown():
                readings.append(trial.figures(timed(seconds)))
    figures = {name: _median(_each(name, readings) or [_plain(first[name])]) for name in first}
    for name, figure in figures.items():
        values = [one.value for one in _each(name, readings)]
        # Among `more_readings`, a figure that never moves may come from the timer, whose noise it then has.
        if len(set(values) if trial.timer.more_readings else values) > 1 and 0 < abs(figure.value) < math.inf:
            noise[name] = float(f"{stats.noise(values):.2g}")
    return figures, noise


def wall_figures(
    figures: Mapping[str, Figure], profiles: Mapping[str, Profile]
) -> tuple[dict[str, Figure], dict[str, float]]:
    """Those that stand beside the case's `micros` and `vs_<rival>`, and their noise."""
    own, walls, noise = profiles[OURS].wall, {}, {}
    for name, profile in profiles.items():
        beside, wall = ratio_name(name) if name else "micros", profile.wall
        if beside in figures and f"wall_{beside}" not in figures:
            walls[f"wall_{beside}"] = Figure(wall.median / own.median if name else own.median * 1e6)
            noise[f"wall_{beside}"] = float(f"{max(stats.noise(wall.samples), stats.noise(own.samples)):.2g}")
    return walls, noise


def _each(name: str, readings: Sequence[Figures]) -> list[Figure]:
    return [_plain(reading[name]) for reading in readings if name in reading]


def _median(figures: Sequence[Figure]) -> Figure:
    """With its own ceiling. One reading that is not a number spoils them all."""
    ordered = sorted(figures, key=lambda figure: figure.value)
    return next((figure for figure in ordered if math.isnan(figure.value)), ordered[len(ordered) // 2])


def _plain(figure: float | Figure) -> Figure:
    """Python floats, whatever NumPy type the probe's arithmetic gave."""
    if not isinstance(figure, Figure):
        return Figure(float(figure))
    return Figure(float(figure.value), None if figure.ceiling is None else float(figure.ceiling))
