"""Draws figures with known noise, in the shape that `judge` takes."""

from unittest import mock

import numpy as np
import pandas as pd

from gpuprobe.reports.compare import noise, stats
from gpuprobe.reports.compare.judge import judge

# Between processes on one H200: cycle counts, FMA, wgmma, DRAM, a cache reuse case, and host calls.
NOISES = (0.0, 0.0002, 0.001, 0.0015, 0.002, 0.015, 0.06, 0.15, 0.26)


def frame(values):
    """From an array of figures by cards by runs."""
    figure, card, run = np.indices(values.shape).reshape(3, -1)
    return pd.DataFrame({"figure": figure, "card": card, "run": card * values.shape[2] + run, "value": values.ravel()})


def draw(rng, spreads, cards=1, runs=5, shape="normal"):
    size = (len(spreads), cards, runs)
    spread = np.reshape(spreads, (len(spreads), -1, 1))
    if shape == "skewed":
        return 100 * (1 + spread * (rng.gamma(4, 0.5, size) - 2))
    unit = rng.standard_t(3, size) / np.sqrt(3) if shape == "heavy" else rng.standard_normal(size)
    return 100 * (1 + spread * unit)


def suite(rng, host_noise=0.012, slowdown=1.0):
    """Five runs a side of 2,000 figures in families of 20, with the layout and least changes that `judge` takes.

    Sixty figures are timed on the host, each with a yardstick. They follow the CPU's speed, which varies between
    processes and drifts between the sides. Card figures share a factor per family, and half are another's reciprocal.
    `slowdown` multiplies the first three host figures in NEW.
    """
    families, members, hosts = 47, 20, 60
    usual = np.resize([0.0001, 0.0002, 0.0005, 0.001, 0.0015, 0.002, 0.003, 0.004, 0.011], families)[:, None, None]
    own = rng.lognormal(0, 0.4, (families, members, 1)) * rng.standard_t(5, (families, members, 10)) / 1.3
    card = (usual * (own + 0.6 * rng.standard_normal((families, 1, 10)))).reshape(-1, 10)
    cpu = host_noise * (rng.standard_normal(10) + np.repeat(rng.standard_normal(2), 5))
    host = rng.uniform(0.2, 1.2, (hosts, 1)) * cpu + host_noise * rng.standard_normal((hosts, 10))
    host[:3, 5:] += np.log(slowdown)
    values = np.exp(np.concatenate([host, cpu + host_noise * rng.standard_normal((hosts, 10)), card, -card]))
    number = np.arange(len(values))
    case = np.concatenate([number[:hosts]] * 2 + [hosts + number[: len(card)]] * 2)
    layout = noise.unrelated(len(values)).assign(
        case=case, family=number // members, yardstick=1 * (number // hosts == 1), follows=1 * (number < hosts)
    )
    return frame(values[:, None, :5]), frame(values[:, None, 5:]), np.where(number < hosts, 0.1, 0.01), 3, layout


def spells(rng, slowdown=1.0):
    """Twenty host calls, on a host whose clock and stalls change from one case to the next. The first is slowed.

    Each has both yardsticks. Only the first 20 figures are judged.
    """
    clock, stalls = 0.15 * (rng.random((20, 10)) < 0.4), 0.5 * rng.random((20, 10))
    host = rng.uniform(0.9, 1.2, (20, 1)) * (clock + 0.1 * stalls) + 0.01 * rng.standard_normal((20, 10))
    host[0, 5:] += np.log(slowdown)
    values = np.exp(np.concatenate([host, clock, clock + stalls]))
    number = np.arange(60)
    layout = noise.unrelated(60).assign(
        case=number % 20, family=number // 20, yardstick=number // 20, follows=1 * (number < 20)
    )
    return frame(values[:, None, :5]), frame(values[:, None, 5:]), np.full(60, 0.1), 3, layout


def fails(rows):
    """Whether a comparison of figures in which lower is better would not pass."""
    return ((rows["moved"] | rows["undecided"]) & (rows["change"] > 0)).any()


def moved_in_each(base, new):
    """Which figures moved, from arrays of comparisons by figures by runs, on one card.

    Figures are judged independently, so one call serves all the comparisons, provided that each
    is corrected for its own figures alone.
    """
    comparisons, figures, _ = base.shape
    sides = (frame(side.reshape(comparisons * figures, 1, -1)) for side in (base, new))
    critical = stats.critical
    with mock.patch.object(stats, "critical", lambda df, tests: critical(df, tests // comparisons)):
        rows = judge(*sides, np.full(comparisons * figures, 0.01)).rows
    return rows.sort_values("figure")["moved"].to_numpy().reshape(comparisons, figures)
