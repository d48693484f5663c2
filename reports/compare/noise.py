"""What a comparison's figures know about each other's noise. Values here are already scaled."""

import numpy as np
import pandas as pd
from scipy.special import digamma, polygamma

_PLACE = ["figure", "card"]
# How much of a host-timed figure follows each of the CPU's paces, before the runs are asked.
_USUAL_WEIGHTS, _WEIGHT_SPREAD, _SLOPE_SPREAD = {"of_run": 0.65, "of_case": 0.0, "of_stalls": 0.0}, 0.4, 0.6
# Python's cost for a call that does nothing. It calls no driver, so it measures the host's CPU.
BEST_YARDSTICK, TYPICAL_YARDSTICK = "python_us", "python_median_us"
YARDSTICK_KINDS = {BEST_YARDSTICK: 1, TYPICAL_YARDSTICK: 2}
# A yardstick that moves further than this has changed itself, and no longer measures the CPU.
_MOST_HOST_DRIFT = 0.25
_FEWEST_RUNS_FOR_A_SLOPE = 6
_FEWEST_SIBLINGS = 4
_BORROWED_DF = 2, 24  # less is not worth having, and more is not to be believed
_CARDS_TO_SHARE_NOISE = 8


def unrelated(count: int) -> pd.DataFrame:
    """The layout of figures that have nothing to do with each other. A layout has, by figure number:

    case       a number that the figures of one case share
    family     a number that one metric shares over a probe's cases
    yardstick  its kind if it times the host's CPU alone, beside the case's other figures, and else 0
    follows    1 if it may grow with the yardstick, -1 if it may shrink, and 0 if it has none
    directed   whether it has a better and a worse
    """
    own = np.arange(count)
    return pd.DataFrame({"case": own, "family": own, "yardstick": 0, "follows": 0, "directed": True})


def net_of_host(
    base: pd.DataFrame, new: pd.DataFrame, layout: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Both sides as if the CPU had always run at its mean speed in BASE, and without the yardsticks.

    The CPU's speed differs between processes and drifts between sessions, and all host-timed figures follow it. The
    third frame has, by figure and card, the `allowance` that was taken out of the shift, and the `doubt` in that.
    """
    yardstick, follows = layout["yardstick"].to_numpy() > 0, layout["follows"].to_numpy()
    fit = pd.DataFrame(columns=[*_PLACE, "allowance", "doubt"], dtype=float).astype(dict.fromkeys(_PLACE, int))
    if not yardstick.any():
        return base, new, fit
    both = pd.concat(
        [side[(yardstick | (follows != 0))[side["figure"]]] for side in (base, new)], keys=(0, 1), names=["side", "row"]
    ).reset_index()
    both = both.join(layout, on="figure")
    timed = _with_paces(both[both["yardstick"] == 0], both[both["yardstick"] > 0])
    timed = timed[timed["of_run"].notna().groupby([timed["figure"], timed["card"]]).transform("all")]
    if len(timed):
        timed["slowness"] = pd.concat(_slowness(family) for _, family in timed.groupby("family"))
        fit = _fit_slopes(timed, layout)
        timed = timed.merge(fit)
        timed["value"] -= timed["slope"] * (timed["slowness"] - timed["origin"])
    sides = []
    for number, side in enumerate((base, new)):
        own = side[~yardstick[side["figure"]]].copy()
        own.update(timed[timed["side"] == number].set_index("row")["value"])
        sides.append(own)
    return sides[0], sides[1], fit[[*_PLACE, "allowance", "doubt"]]


def _with_paces(timed: pd.DataFrame, sticks: pd.DataFrame) -> pd.DataFrame:
    """Adds how slow the CPU was over the whole run, how much slower during the case, and how much more it stalled."""
    moment, kinds = ["side", "run", "case"], list(YARDSTICK_KINDS.values())
    paces = sticks.assign(value=_centred(sticks, _PLACE, "value")).pivot_table("value", moment, "yardstick")
    best, typical = (pace for _, pace in paces.reindex(columns=kinds).items())
    of_run = best.groupby(level=["side", "run"]).median().rename("of_run")
    own = pd.DataFrame({"of_case": best - of_run, "of_stalls": typical - best}).reset_index()
    own = own.assign(**{pace: own[pace].mask(_drifts_too_far(own, pace)) for pace in ("of_case", "of_stalls")})
    return timed.join(of_run, on=["side", "run"]).merge(own, how="left").fillna(dict.fromkeys(own.columns, 0))


def _drifts_too_far(own: pd.DataFrame, pace: str) -> "pd.Series[bool]":
    """The cases whose own pace differs so much between the sides that the driver may have set it."""
    base, new = (own[own["side"] == side].groupby("case")[pace].mean() for side in (0, 1))
    return own["case"].map((new - base).abs()) > _MOST_HOST_DRIFT


def _slowness(family: pd.DataFrame) -> "pd.Series[float]":
    """The mix of the paces that a metric follows. One figure's runs are too few to tell, so its cases pool theirs."""
    paces, weights = list(_USUAL_WEIGHTS), np.array(list(_USUAL_WEIGHTS.values()))
    y = _centred(family, [*_PLACE, "side"], "value") * family["follows"]
    variance = (y * y).groupby([family["figure"], family["card"]]).transform("mean")
    if family["figure"].nunique() >= _FEWEST_SIBLINGS and variance.median() > 0:
        x = np.column_stack([_centred(family, [*_PLACE, "side"], pace) for pace in paces])
        weighed = x.T / (variance + variance.median()).to_numpy()  # so that no wild case decides
        ridge = np.eye(len(paces)) / _WEIGHT_SPREAD**2
        weights = np.linalg.solve(weighed @ x + ridge, weighed @ y.to_numpy() + ridge @ weights)
    return pd.Series(family[paces].to_numpy() @ weights, family.index)


def _fit_slopes(timed: pd.DataFrame, layout: pd.DataFrame) -> pd.DataFrame:
    """Ridge regression within each side, so that the change between the sides cannot pose as a slope."""
    x, y = (_centred(timed, [*_PLACE, "side"], column) for column in ("slowness", "value"))
    sums = timed[_PLACE].assign(xx=x * x, xy=x * y, yy=y * y, runs=1).groupby(_PLACE).sum()
    means, of_run = (
        timed.groupby([*_PLACE, "side"])[column].mean().unstack().reindex(columns=[0, 1])
        for column in ("slowness", "of_run")
    )
    drift, is_trusted = means[1] - means[0], (of_run[1] - of_run[0]).abs() <= _MOST_HOST_DRIFT
    scatter = (sums["yy"] - (sums["xy"] ** 2 / sums["xx"]).fillna(0)).clip(lower=0) / (sums["runs"] - 3)
    ridge = scatter / _SLOPE_SPREAD**2
    usual = layout["follows"].to_numpy()[sums.index.get_level_values("figure")]
    slope = (sums["xy"] + ridge * usual) / (sums["xx"] + ridge)
    doubt = drift * np.sqrt(scatter / (sums["xx"] + ridge))
    fit = pd.DataFrame({"slope": slope, "origin": means[0], "allowance": slope * drift, "doubt": doubt})
    return fit[(sums["runs"] >= _FEWEST_RUNS_FOR_A_SLOPE) & is_trusted].dropna().reset_index()


def shared(single: pd.DataFrame, base: pd.DataFrame, new: pd.DataFrame, layout: pd.DataFrame) -> pd.DataFrame:
    """A few runs say little of their own noise. Many cards lend each other theirs, and else a metric's cases do."""
    single = single.assign(noise=single["error"] / np.sqrt(single["weight"]))
    in_fleet = single.groupby("figure")["card"].transform("size") >= _CARDS_TO_SHARE_NOISE
    parts = _shared_by_cards(single[in_fleet]), _shared_by_cases(single[~in_fleet], base, new, layout)
    single = pd.concat(parts).sort_index()
    return single.assign(error=single["noise"] * np.sqrt(single["weight"]))


def _shared_by_cards(single: pd.DataFrame) -> pd.DataFrame:
    """A card is taken to be at least as noisy as nine in ten of its peers, and that counts as twice as well founded."""
    usual = single["figure"].map(single.groupby("figure")["noise"].quantile(0.9))
    return single.assign(noise=np.maximum(single["noise"], usual), df=2 * single["df"])


def _shared_by_cases(single: pd.DataFrame, base: pd.DataFrame, new: pd.DataFrame, layout: pd.DataFrame) -> pd.DataFrame:
    """Smyth's moderated t, except that it never makes a figure quieter than its own runs do."""
    single = single.assign(family=layout["family"].to_numpy()[single["figure"]], df=single["df"].astype(float))
    noisy = single[single["noise"] > 1e-9]
    noisy = noisy[noisy.groupby(["family", "card"])["figure"].transform("size") >= _FEWEST_SIBLINGS]
    if noisy.empty:
        return single
    sides = [side.merge(noisy[[*_PLACE, "family"]]).assign(side=number) for number, side in enumerate((base, new))]
    both = pd.concat(sides, ignore_index=True)
    by_family = both.assign(value=_centred(both, [*_PLACE, "side"], "value")).groupby(["family", "card"])
    for family, own in noisy.groupby(["family", "card"]):
        residuals = by_family.get_group(family).pivot(index="figure", columns=["side", "run"], values="value")
        variance = own["noise"].to_numpy() ** 2
        usual, borrowed = _prior(variance, residuals.fillna(0).to_numpy(), own["df"].median())
        if borrowed >= _BORROWED_DF[0]:
            pooled = (borrowed * usual + own["df"] * variance) / (borrowed + own["df"])
            single.loc[own.index, "noise"] = np.sqrt(np.maximum(variance, pooled))
            single.loc[own.index, "df"] += borrowed
    return single


def _prior(variance: np.ndarray, residuals: np.ndarray, df: float) -> tuple[float, float]:
    """A family's usual variance, and the degrees of freedom that it is worth.

    It is worth little if the cases differ in noise, or if they rise and fall together and so repeat one another.
    """
    count, chance = len(variance), float(polygamma(1, df / 2))
    unit = residuals / np.linalg.norm(residuals, axis=1, keepdims=True)
    mean_square = (np.square(unit.T @ unit).sum() - count) / (count * (count - 1))
    overlap = np.clip((df * mean_square - 1) / (df - 1), 0, 1)
    others = max(count / (1 + (count - 1) * overlap) - 1, 1e-9)
    logs = np.log(variance)
    spread = logs.var(ddof=1) * (1 + np.sqrt(2 / (count - 1)))  # a standard error above its estimate
    unknown = max(spread - chance * (1 - overlap), 0) + chance / others
    borrowed = (1 + np.sqrt(1 + 2 * unknown)) / unknown  # inverts the trigamma function's first two terms
    return float(np.exp(logs.mean() - digamma(df / 2)) * df / 2), float(np.floor(min(borrowed, _BORROWED_DF[1])))


def repeats_another(tests: pd.DataFrame, layout: pd.DataFrame) -> "pd.Series[bool]":
    """A time and the rates derived from it have the same relative shift and noise, and are one test."""
    signature = {"case": layout["case"].to_numpy()[tests["figure"]], "card": tests["card"]}
    sizes = {name: tests[name].abs().round(9) for name in ("shift", "base_spread")}
    return pd.DataFrame(signature | sizes).duplicated()


def _centred(values: pd.DataFrame, by: list[str], column: str) -> "pd.Series[float]":
    return values[column] - values.groupby(by)[column].transform("mean")
