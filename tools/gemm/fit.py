"""Fits the rule's coefficients to the sweeps, and judges them on shapes that were held out."""

import math
import tomllib
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat, starmap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import least_squares

from gpuprobe.harness.spec import Target
from gpuprobe.probes.gemm._matrices import Problem
from gpuprobe.probes.gemm.sm90._candidates import BASE
from gpuprobe.probes.gemm.sm90._cost_model import Column, columns, cycles, traits
from gpuprobe.probes.gemm.sm90._tuning import COSTS_FILE
from tools.gemm.sweep import FIELDS, PROBLEM

TIMINGS, GUESSES = (Path(__file__).with_name(name) for name in ("timings.csv", "guesses.toml"))
HOPPER = Target("sm_90a", 132, 232448)  # an H100 or H200
RACE = ["card", *PROBLEM, "cold"]
CYCLES_A_MICROSECOND, FOLDS, RACED = 1755, 5, 8
_WEIGHT_OF_LOSS = 3  # of a race's lost time, beside one design's error; 1, 2 and 5 did worse on held-out shapes
Costs = dict[str, float]  # the coefficients by name


def load() -> pd.DataFrame:
    timings = pd.read_csv(TIMINGS)
    timings["race"] = timings.groupby(RACE).ngroup()
    timings["loss"] = timings.micros / timings.groupby("race").micros.transform("min")
    return timings


def traits_of(timings: pd.DataFrame) -> SimpleNamespace:
    problems = starmap(Problem, timings[PROBLEM].itertuples(index=False))
    designs = (replace(BASE, **dict(zip(FIELDS, row, strict=True))) for row in timings[FIELDS].itertuples(index=False))
    return columns(map(traits, problems, designs, repeat(HOPPER), timings.cold))


def fitted(timings: pd.DataFrame, start: Costs) -> Costs:
    """Only the order within a race matters, and most near its front.

    So most of a race's common error is forgiven, and what the rule's choice loses to the winner is an error too.
    """
    table, names, races = traits_of(timings), list(start), pd.factorize(timings.race)[0]
    measured, weights = np.log(timings.micros.to_numpy() * CYCLES_A_MICROSECOND), timings.loss.to_numpy() ** -3
    first, lost_by = np.log(list(start.values())), np.log(timings.loss.to_numpy())

    def residuals(logs: Column) -> Column:
        estimates = np.log(cycles(table, SimpleNamespace(**dict(zip(names, np.exp(logs), strict=True)))))
        errors = estimates - measured
        common = np.bincount(races, errors * weights**2) / np.bincount(races, weights**2)
        least = np.full(len(common), np.inf)
        np.minimum.at(least, races, estimates)
        odds = np.exp((least[races] - estimates) / 0.015)  # a smooth stand-in for taking the least
        lost = np.bincount(races, odds * lost_by) / np.bincount(races, odds)
        return np.concatenate([(errors - 0.8 * common[races]) * weights, _WEIGHT_OF_LOSS * lost, 0.03 * (logs - first)])

    logs = least_squares(residuals, first, max_nfev=40).x
    return {name: float(f"{value:.4g}") for name, value in zip(names, np.exp(logs), strict=True)}


def estimated(timings: pd.DataFrame, costs: Costs) -> pd.DataFrame:
    return timings.assign(estimate=cycles(traits_of(timings), SimpleNamespace(**costs)))


def folds(timings: pd.DataFrame) -> NDArray[np.int64]:
    """All races of one shape fall in one fold."""
    shapes = zip(timings.m, timings.n, timings.k, strict=True)
    return np.array([zlib.crc32(repr(shape).encode()) % FOLDS for shape in shapes])


def held_out(timings: pd.DataFrame, start: Costs) -> pd.DataFrame:
    """Each design's estimate comes from a fit that never saw its shape."""
    own = folds(timings)
    return pd.concat(estimated(timings[own == fold], fitted(timings[own != fold], start)) for fold in range(FOLDS))


def losses(estimates: pd.DataFrame, raced: int = 1) -> "pd.Series[float]":
    """For each race, the log of the time over the winner's, of the fastest among the rule's first few."""
    first = estimates.sort_values("estimate", kind="stable").groupby("race").head(raced)
    return first.groupby("race").loss.min().map(math.log)


def summary(estimates: pd.DataFrame) -> str:
    mean, worst = np.exp(losses(estimates).agg(["mean", "max"]))
    return f"its choice takes {mean:.3f}x the time of the fastest design timed, and {worst:.2f}x at worst"


def worth_of_mechanisms(estimates: pd.DataFrame) -> Iterator[str]:
    """What a race among the rule's first few loses if a mechanism is forbidden, with the mean's standard error."""
    split = estimates.summing.where(estimates.splits > 1)
    uses = {
        "a split K summed within a cluster": split == "cluster",
        "swapped operands": estimates.swapped,
        "widths that are odd multiples of 8": estimates.tile_n % 16 > 0,
        "multicast to four or eight blocks": estimates.cluster_m * estimates.cluster_n >= 4,
        "ping-pong": estimates.teams > 1,
        "a split K summed by a second kernel": split == "kernel",
        "a split K summed within a block": split == "block",
        "tiles of two wgmmas a warpgroup": (estimates.tile_m > 192) | (estimates.tile_n > 256),
        "deep stages": estimates.depth > 1,
        "a ring that leaves room for the next launch": estimates.stages < BASE.stages,
    }
    for mechanism, used in uses.items():
        lost = (losses(estimates[~used], RACED) - losses(estimates, RACED)).dropna()
        mean, most, error = math.exp(lost.mean()), math.exp(lost.max()), np.std(lost) / math.sqrt(len(lost))
        yield f"{mechanism}: {mean:.3f}x +- {error:.3f} over {len(lost)} races, {most:.2f}x at most"


def refit() -> None:
    timings, start = load(), tomllib.loads(GUESSES.read_text())
    costs = fitted(timings, start)
    lines = [f"{name} = {value}\n" for name, value in costs.items()]
    COSTS_FILE.write_text("".join(["# `python -m tools.gemm fit` writes this file.\n", *lines]))
    print(f"{len(timings)} timings in {timings.race.nunique()} races")
    print(f"On the fitted shapes {summary(estimated(timings, costs))}.")
    outside = held_out(timings, start)
    print(f"On shapes held out a fifth at a time, {summary(outside)}. There, doing without each mechanism costs:")
    print(*worth_of_mechanisms(outside), sep="\n")
