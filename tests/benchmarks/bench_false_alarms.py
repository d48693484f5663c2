"""How often `compare` fails a set-up against itself, in more comparisons than the tests have time for."""

import itertools
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from gpuprobe.reports.compare import comparison
from gpuprobe.reports.compare.judge import judge
from tests.compare.simulation import NOISES, draw, fails, frame, spells, suite
from tests.compare.test_cases import compared, imported


def wild(rng):
    spreads = np.resize(NOISES, 500)
    return frame(draw(rng, spreads)), frame(draw(rng, spreads)), np.full(len(spreads), 0.01)


@pytest.mark.parametrize(("sides", "comparisons"), [(suite, 300), (wild, 600), (spells, 600)])
def test_identical_set_ups_pass_99_times_in_100(sides, comparisons):
    rng = np.random.default_rng(0)
    failed = sum(fails(judge(*sides(rng)).rows) for _ in range(comparisons))
    print(f"{sides.__name__}: {failed} of {comparisons} do not pass")
    assert failed <= comparisons / 100


ONE_WILD_FIGURE = pytest.mark.xfail(strict=True, reason="3 of 252 fail, all on half-atomics with bf16 at one address")


@pytest.mark.parametrize(
    "case", ["h100-same-setup-twice", pytest.param("h100-with-slow-launches", marks=ONE_WILD_FIGURE)]
)
def test_ten_real_runs_pass_99_times_in_100_however_they_are_split(cli, case):
    """Real noise has two levels, wild runs and shared causes that no simulation here has."""
    imported(cli, case)
    with (
        mock.patch.object(comparison, "judge", wraps=judge) as judged,
        mock.patch.object(comparison, "_layout", wraps=comparison._layout) as laid_out,
    ):
        compared(cli, "label=before", "label=after")
    (base, new, *rest), reader = judged.call_args.args, laid_out.call_args.args[0]
    worse = np.array([{"lower": 1, "higher": -1}.get(figure.better, 0) for figure in reader.figures.keys])
    runs = pd.concat([base, new.assign(run=new["run"] + base["run"].max() + 1)], ignore_index=True)
    runs = runs[runs.groupby("figure")["run"].transform("size") == 10]
    turn, splits = runs.groupby("figure")["run"].rank() - 1, list(itertools.combinations(range(10), 5))
    found = (judge(runs[turn.isin(split)], runs[~turn.isin(split)], *rest).rows for split in splits)
    failed = sum(fails(rows.assign(change=rows["change"] * worse[rows["figure"]])) for rows in found)
    print(f"{case}: {failed} of {len(splits)} do not pass")
    assert failed <= len(splits) / 100
