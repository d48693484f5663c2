"""False alarms and power, by seeded simulation."""

import numpy as np
import pytest

from gpuprobe.reports.compare.judge import judge
from gpuprobe.reports.compare.noise import unrelated
from gpuprobe.reports.compare.outliers import score_cards
from tests.compare.simulation import NOISES, draw, fails, frame, moved_in_each, spells, suite

FIGURES = 500
MIXED = np.resize(NOISES, FIGURES)
LEAST = np.full(FIGURES, 0.01)


def rows(base, new):
    return judge(frame(base), frame(new), LEAST[: len(base)]).rows


def many(rng, noise, comparisons, shape="normal"):
    return draw(rng, noise, comparisons, shape=shape).swapaxes(0, 1)


@pytest.mark.parametrize(
    ("noise", "shape"),
    [(MIXED, "normal"), (MIXED, "heavy"), (MIXED, "skewed"), (np.full(FIGURES, 0.26), "normal")],
    ids=["mixed", "heavy tails", "skewed", "all at 26%"],
)
def test_fewer_than_1_in_20_identical_set_ups_raise_any_alarm(noise, shape):
    rng = np.random.default_rng(1)
    alarms = moved_in_each(many(rng, noise, 300, shape), many(rng, noise, 300, shape)).any(axis=1)
    assert alarms.mean() < 1 / 20


def test_a_2_percent_loss_in_quiet_figures_is_found_19_times_in_20():
    rng, quiet = np.random.default_rng(2), MIXED == 0.002
    moved = moved_in_each(many(rng, MIXED, 40), many(rng, MIXED, 40) * (1 - 0.02 * quiet)[:, None])
    assert moved[:, quiet].mean() >= 0.95


def test_the_change_that_would_be_seen_is_seen():
    rng, noise = np.random.default_rng(3), np.full(FIGURES, 0.015)
    promised = rows(draw(rng, noise), draw(rng, noise))["detectable"].mean()
    assert 0.9 < rows(draw(rng, noise), draw(rng, noise) * (1 + promised))["moved"].mean() < 0.99


@pytest.mark.parametrize("noise", [0.0, 0.0002, 0.001])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_change_of_just_the_least_size_is_seen_where_that_is_promised(noise, sign):
    rng, noise = np.random.default_rng(7), np.full(FIGURES, noise)
    found = rows(draw(rng, noise), draw(rng, noise) * (1 + sign * 0.01))
    promised = found[found["detectable"] == 0.01]
    assert len(promised) > FIGURES / 4
    assert promised["moved"].mean() >= 0.93


def test_a_whole_suite_passes_and_is_sensitive_while_the_host_drifts():
    rng = np.random.default_rng(8)
    found = [judge(*suite(rng)).rows for _ in range(6)]
    assert not any(map(fails, found))
    assert np.median([one.loc[one["figure"] < 60, "detectable"].median() for one in found]) <= 0.1


def test_launches_15_percent_slower_are_found_while_the_host_drifts():
    rng = np.random.default_rng(9)
    found = [judge(*suite(rng, slowdown=1.15)).rows for _ in range(4)]
    assert np.mean([one.loc[one["figure"] < 3, "moved"].mean() for one in found]) >= 0.95


def test_slow_spells_that_strike_single_cases_neither_hide_a_slowdown_nor_fake_one():
    rng = np.random.default_rng(12)
    found = [judge(*spells(rng, slowdown=1.15)).rows.set_index("figure") for _ in range(8)]
    assert all(one["moved"][0] and not fails(one.drop(0)) for one in found)
    assert np.median([one["detectable"].median() for one in found]) <= 0.1


@pytest.mark.parametrize("slowdown", [1.4, 2])
@pytest.mark.parametrize("slowed", [(0, 20, 40), (0, 40)], ids=["both yardsticks", "the typical one"])
def test_a_driver_that_slows_python_too_during_one_call_is_not_excused(slowed, slowdown):
    rng = np.random.default_rng(13)
    for _ in range(3):
        base, new, *rest = spells(rng)
        new.loc[new["figure"].isin(slowed), "value"] *= slowdown
        row = judge(base, new, *rest).rows.set_index("figure").loc[0]
        assert row["change"] > 0.8 * slowdown - 1
        assert row["moved"] or row["undecided"]


def test_cases_share_their_noise_only_if_they_do_not_repeat_one_another():
    def would_see(values, layout):
        return judge(frame(values[..., :5]), frame(values[..., 5:]), LEAST[:40], layout=layout).rows["detectable"]

    rng, apart = np.random.default_rng(10), unrelated(40)
    independent = draw(rng, np.full(40, 0.008), runs=10)
    echoes = draw(rng, [0.008], runs=10) * draw(rng, np.full(40, 0.0005), runs=10)
    assert would_see(independent, apart.assign(family=0)).median() < 0.8 * would_see(independent, apart).median()
    assert would_see(echoes, apart.assign(family=0)).equals(would_see(echoes, apart))


def test_figures_derived_from_one_timing_are_one_test():
    values = draw(np.random.default_rng(11), [0.01], runs=10)

    def would_see(values):
        layout = unrelated(3).assign(case=0)
        return judge(frame(values[..., :5]), frame(values[..., 5:]), LEAST[:3], layout=layout).rows["detectable"][0]

    assert would_see(np.concatenate([values, 7 / values, 3 * values])) == pytest.approx(would_see(values))


def test_a_fleet_of_unequal_cards_raises_no_alarm_and_one_cards_loss_is_found():
    rng, cards = np.random.default_rng(4), 200
    noise = MIXED[:90, None] * rng.lognormal(0, 0.2, (90, cards))
    level = rng.lognormal(0, 0.03, (90, cards, 1))
    lossy = np.ones((90, cards, 1))
    lossy[MIXED[:90] == 0.002, 7] = 0.98
    found = [rows(level * draw(rng, noise, cards), level * lossy * draw(rng, noise, cards)) for _ in range(5)]
    moved = [one[one["moved"]] for one in found]
    assert sum((one["card"] != 7).any() for one in moved) == 0
    assert sum(one["alone"].sum() for one in moved) >= 45  # of 50


def test_a_fleet_sees_what_no_single_card_can():
    rng, noise = np.random.default_rng(5), [0.15]
    (row,) = rows(draw(rng, noise, 200), 1.05 * draw(rng, noise, 200)).to_dict("records")
    assert (row["moved"], row["cards"]) == (True, 200)


@pytest.mark.parametrize(("cards", "runs"), [(4, 5), (8, 1), (8, 5), (100, 3)])
def test_equal_cards_are_seldom_outliers(cards, runs):
    rng = np.random.default_rng(6)
    surveys = (score_cards(frame(draw(rng, MIXED[:90], cards, runs)), LEAST[:90]) for _ in range(40))
    assert sum(scores["apart"].any() for scores in surveys) <= 2
