"""What docs/verdicts.md promises, on real runs with faults planted at random."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from gpuprobe.harness.records import Case
from tests.builders import make_case, make_db, make_run
from tests.compare.real import SUITES, suite
from tests.compare.sides import card, compared
from tests.compare.simulation import NOISES, draw, failing, judged

SPLITS = [(list(one), sorted({*range(10)} - {*one})) for one in itertools.combinations(range(10), 5)]
TRIALS = 12
# `make test` takes one suite, and CI all of them.
EACH_SUITE = [SUITES[1], *(pytest.param(name, marks=pytest.mark.exhaustive) for name in SUITES[::2])]


def split(rng, runs, sizes=(5, 5)):
    order = rng.permutation(10)
    return runs[:, order[: sizes[0]]], runs[:, order[5 : 5 + sizes[1]]]


def some_runs(rng, shape, count):
    """For each figure, flags on `count` of its runs."""
    return rng.random(shape).argsort(axis=1) < np.reshape(count, (-1, 1))


@pytest.mark.parametrize("name", EACH_SUITE)
@pytest.mark.parametrize("wild_base", [False, True])
def test_a_gross_loss_in_most_runs_of_a_quiet_figure_never_passes(name, wild_base):
    rng, real = np.random.default_rng(1), suite(name)
    gross = np.maximum(0.15, 2 * real.held_to["least"].to_numpy())[:, None]
    for _ in range(TRIALS):
        base, new = split(rng, real.runs, (rng.integers(4 if wild_base else 3, 6), rng.integers(3, 6)))
        struck = real.quiet(base, 0.0025 if wild_base else 0.0099) & (rng.random(len(base)) < rng.random())
        most = some_runs(rng, new.shape, rng.integers(new.shape[1] // 2 + 1, new.shape[1] + 1, len(new)))
        level = np.broadcast_to(np.median(base, axis=1)[:, None], new.shape)
        losses = gross * rng.choice([1.02, 1.3, 1.9], new.shape)
        # Whatever else: the other figures and the yardsticks move at random too.
        new = np.where(struck[:, None], new, new * rng.lognormal(0, rng.choice([0, 0.05, 0.3]), new.shape))
        new = np.where(struck[:, None] & most, real.harmed(level, losses), new)
        if wild_base:
            base = np.where(some_runs(rng, base.shape, 1), base * rng.uniform(0.3, 2, base.shape), base)
        assert set(np.flatnonzero(struck)) <= real.failing(base, new)


@pytest.mark.parametrize("name", EACH_SUITE)
@pytest.mark.parametrize("in_pairs", [False, True])
def test_more_harm_never_turns_a_failure_into_a_pass(name, in_pairs):
    rng, real = np.random.default_rng(2), suite(name)
    paired = set(real.held_to["subject"]) if in_pairs else ()
    for _ in range(TRIALS // 3):
        base, new = split(rng, real.runs)
        failed = set()
        for size in 0.01, 0.02, 0.05, 0.1, 0.3:
            harm = size * rng.random(new.shape) * (rng.random(new.shape) < rng.random((len(new), 1)))
            new = np.where(new > 0, real.harmed(new, harm), new)
            failed, before = real.failing(base, new, paired=paired), failed
            assert before <= failed
        assert len(failed) > 500


def test_spoiling_the_worst_run_does_not_help():
    rng = np.random.default_rng(3)
    base, new = (draw(rng, np.resize(NOISES, 2000)) for _ in range(2))
    new *= 1 + rng.choice([0, 0.02, 0.2], new.shape)
    before = failing(judged(base, new))
    new[np.arange(len(new)), new.argmax(axis=1)] = np.inf
    assert before.sum() > 300
    assert failing(judged(base, new))[before].all()


def as_runs(label, values, **run):
    run["driver"] = {"before": "570", "after": "580"}[label]
    cases = ([make_case({"size": size}, rate=float(one)) for size, one in enumerate(column)] for column in values.T)
    return [make_run(own, label=label, **run) for own in cases]


@pytest.mark.parametrize("seed", range(3))
def test_each_card_is_judged_alone_and_the_worst_decides(cli, seed):
    rng, real = np.random.default_rng(seed), suite(SUITES[1])
    figures, runs = real.runs[(real.held_to["worse"] < 0) & (real.runs > 0).all(axis=1)][::60], []
    for number in range(5):
        base, new = split(rng, figures * rng.lognormal(0, 0.02))
        new = new * (1 - rng.choice([0, 0.012, 0.2]) * some_runs(rng, new.shape, rng.integers(1, 6)))
        runs += as_runs("before", base, gpu_uuid=card(number)) + as_runs("after", new, gpu_uuid=card(number))

    def lost(found, cards):
        rows = (one for one in found["changes"] if one["verdict"] in ("regression", "undecided"))
        return {
            (one["params"]["size"], one["verdict"], uuid)
            for one in rows
            for uuid in one["gpu_uuids"] or ([one["gpu_uuid"]] if one["gpu_uuid"] else cards)
        }

    code, found = compared(cli, *runs)
    cards = [card(number) for number in range(5)]
    alone = [compared(cli, args=(f"label=before,gpu_uuid={one}", f"label=after,gpu_uuid={one}")) for one in cards]
    assert code == min((own for own, _ in alone), key=[1, 3, 0].index)
    assert lost(found, cards) == set().union(*(lost(own, ()) for _, own in alone))


ENDINGS = {
    "wrong": ("failed", "wrong output: 3 differ"),
    "hung": ("failed", "no answer in 30 s"),
    "invalid": ("invalid", "the card was throttled"),
    "unsupported": ("unsupported", "needs clusters"),
}


@pytest.mark.parametrize("seed", range(12))
def test_every_run_and_case_is_used_or_listed_and_new_wrong_output_is_a_regression(cli, seed):
    rng, runs, endings = np.random.default_rng(seed), [], []
    odds = rng.choice([0, 0.1, 0.5, 1], (2, 12), p=[0.4, 0.35, 0.15, 0.1])
    for (side, label), number, _ in itertools.product(enumerate(("before", "after")), range(2), range(4)):
        own = [rng.choice([*ENDINGS, "absent"]) if rng.random() < odd else "ok" for odd in odds[side]]
        cases = [
            make_case({"size": size}, rate=100.0) if one == "ok" else Case({"size": size}, *ENDINGS[one])
            for size, one in enumerate(own)
            if one != "absent"
        ]
        runs.append(make_run(cases, label=label, gpu_uuid=card(number)))
        endings += [(label, card(number), size, one) for size, one in enumerate(own) if one != "absent"]
    stale = [make_run(label="after", cuda="12.9", gpu_uuid=card(0), started="2025") for _ in range(seed % 3)]
    code, found = compared(cli, *stale, *runs)
    assert found["base"]["runs"] + found["new"]["runs"] == len(runs)
    assert [f"leaves out {len(stale)} run" in line for line in found["runs_left_out"]] == [True] * bool(stale)

    def places(rows):
        return {
            (one["params"]["size"], uuid)
            for one in rows
            for uuid in ([one["gpu_uuid"]] if one["gpu_uuid"] else (card(0), card(1)))
        }

    failures = places(one for one in found["changes"] if not one["metric"] and one["verdict"] == "regression")
    listed = failures | {
        (int(name.split()[0].removeprefix("size=")), uuid)
        for gap in found["gaps"]
        for name, uuid in itertools.product(gap["figures"], gap["gpu_uuids"])
    }
    for label, uuid, size, ending in endings:
        assert (size, uuid) in (listed | places(found["changes"]) if ending == "ok" else listed)
        if (label, ending) == ("after", "wrong"):
            assert code != 0
            assert (size, uuid) in failures or ("before", uuid, size, "wrong") in endings


@pytest.mark.parametrize("name", [*EACH_SUITE, pytest.param("real_repeats", marks=pytest.mark.exhaustive)])
def test_ten_real_runs_pass_99_times_in_100_however_they_are_split(name):
    """Real noise has two levels, wild runs and shared causes that no simulation has."""
    real = suite(name).restless()
    assert sum(bool(real.failing(real.runs[:, base], real.runs[:, new])) for base, new in SPLITS) <= len(SPLITS) / 100


@pytest.mark.parametrize("name", EACH_SUITE)
def test_a_2_percent_loss_on_a_quiet_figure_is_found(name):
    rng, real = np.random.default_rng(4), suite(name)
    quiet = real.quiet(real.runs, 0.002) & (real.held_to["least"] == 0.01).to_numpy()
    assert quiet.sum() > 400
    for _ in range(3):
        base, new = split(rng, real.runs)
        assert len(real.failing(base, real.harmed(new, 0.02 * quiet[:, None]))) >= 0.95 * quiet.sum()


@pytest.mark.parametrize("runs", [3, 5, 10, 30])
@pytest.mark.parametrize("figures", [1, 100])
def test_the_change_that_would_be_seen_is_seen_and_more_runs_see_no_less(runs, figures):
    rng, noise = np.random.default_rng(5), np.full(figures, 0.01)
    base = draw(rng, noise, runs)
    base = 100 + (base - base.mean(axis=1, keepdims=True)) / base.std(axis=1, ddof=1, keepdims=True)
    promised = judged(base, base).detectable
    seen = [judged(base, draw(rng, noise, runs) + 100 * promised[:, None]).matters.mean() for _ in range(60)]
    assert np.mean(seen) >= 0.9
    assert runs <= 5 or promised.mean() < 0.05


def test_pairs_see_through_a_drift_that_both_sides_share(cli):
    drift = np.array([1.0, 1.08, 0.93, 1.05, 0.96])
    sides = {"before": 100 * drift, "after": 95 * drift * (1.002, 0.998, 1, 1.003, 0.999)}

    def verdict(pairs):
        runs = [
            run
            for label, values in sides.items()
            for pair, value in zip(pairs[label], values, strict=True)
            for run in as_runs(label, np.array([[value]]), bundle={"pair": pair})
        ]
        db = make_db(Path(f"{pairs['after']}.db"), *runs)
        (change,) = json.loads(cli("compare", "label=before", "label=after", "--format=json", "--db", db).out)[
            "changes"
        ]
        return change["verdict"], round(change["change"], 2)

    assert verdict({"before": "abcde", "after": "abcde"}) == ("regression", -0.05)
    assert verdict({"before": "abcde", "after": "vwxyz"}) == ("insensitive", -0.05)


def test_a_run_is_slow_only_by_what_it_loses_to_its_twin_and_to_the_level():
    steady = np.ones((1, 12))
    lucky, slow = (np.where(np.arange(12) == 3, level, steady) for level in (0.3, 1.4))
    worst = [judged(*pair, paired=True).worst_run[0] for pair in [(lucky, steady), (slow, slow), (steady, slow)]]
    assert worst == pytest.approx([0, 0, 0.4], abs=0.01)


def test_pairs_raise_few_false_alarms_and_hide_no_gross_loss():
    rng, noise = np.random.default_rng(6), np.full(60, 0.008)
    pairs = [[drift * draw(rng, noise, 12) for _ in range(2)] for drift in rng.lognormal(0, 0.04, (200, 1, 12))]
    assert sum(failing(judged(*one, least=0.05, paired=True)).any() for one in pairs) <= 2
    seen = [failing(judged(base, 1.07 * new, least=0.05, paired=True)).mean() for base, new in pairs[:20]]
    assert np.mean(seen) > 0.5
    base, new = (draw(rng, np.full(60, 0.002)) for _ in range(2))
    assert failing(judged(base, new * (1, 1.2, 1, 1.2, 1.2), paired=True)).all()
