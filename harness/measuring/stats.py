"""Summaries of timing samples."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from gpuprobe.harness.records import PRECISION, TimerKind, Timing

FEWEST_SAMPLES = 6  # the fewest whose range holds the median 95 times in 100
LOW_QUANTILE = 0.02
SETTLE_WINDOW = 2
_SETTLE_DRIFT = 0.01


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """The median's 95% interval from order statistics, which assumes no distribution."""
    ordered = sorted(samples)
    rank = max(0, math.floor((len(ordered) - 1.96 * math.sqrt(len(ordered))) / 2) - 1)
    return ordered[rank], ordered[-1 - rank]


def noise(samples: Sequence[float]) -> float:
    """How far the median's 95% interval reaches from it, as a share of it."""
    median, (low, high) = statistics.median(samples), median_interval(samples)
    return max(median - low, high - median) / abs(median) if median else 0.0


def is_precise(samples: Sequence[float]) -> bool:
    return len(samples) >= FEWEST_SAMPLES and noise(samples) <= PRECISION


def has_settled(samples: Sequence[float]) -> bool:
    """The newest samples agree with those from halfway, so a slow drift shows as it adds up."""
    if len(samples) < 2 * SETTLE_WINDOW:
        return False
    half = len(samples) // 2
    earlier, newest = min(samples[half - SETTLE_WINDOW : half]), min(samples[-SETTLE_WINDOW:])
    return abs(newest - earlier) <= _SETTLE_DRIFT * newest


def low_quantile(samples: Sequence[float]) -> float:
    """What a host call takes when nothing else gets in its way."""
    return float(np.quantile(samples, LOW_QUANTILE))


def summarise(
    samples: Sequence[float], launches: int, clocks_mhz: Sequence[float], *, timer: TimerKind = "", discarded: int = 0
) -> Timing:
    rounded = [float(f"{sample:.6g}") for sample in samples]
    p10, median, p90 = (float(f"{one:.6g}") for one in np.percentile(rounded, (10, 50, 90)))
    low, high = median_interval(rounded)
    clock = round(statistics.median(clocks_mhz), 1) if clocks_mhz else None
    return Timing(
        median, p10, p90, low, high, noise(rounded) > PRECISION, tuple(rounded), launches, clock, timer, discarded
    )
