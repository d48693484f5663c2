"""The rule of docs/verdicts.md, for one card. It knows numbers only, as `matrices` has them.

Every level and every bar comes from BASE, so no harm to NEW can raise one. Infinity in NEW is a run that was spoiled.
"""

from typing import NamedTuple

import numpy as np

from gpuprobe.reports.compare import chance, matrices
from gpuprobe.reports.compare.matrices import Flags, Floats, count, highest, lowest, mean, median, share, spread

FEWEST_RUNS = 3
GROSS = 0.15
QUIET = 0.01  # the most noise that a quiet figure has
INSENSITIVE_ABOVE = 0.05
TOO_GOOD = 1.5  # the factor from which a gain of the same code is more likely a fault
_CLEAR = 3.5  # in noises: clear of BASE's runs
_WILD = 3  # one BASE run can multiply the noise by about this at most
_SMALLEST_MOVE = 0.005
# A pair's noise over a run's. It has two runs' noise, but in the kept runs of `try-driver` the host's mostly cancels.
_OF_PAIRS, _OF_HOST_PAIRS = 2**0.5, 0.7
_ROUNDING = 1e-9


class Judged(NamedTuple):
    """By figure. Changes are fractions of BASE's level."""

    base: Floats
    new: Floats
    change: Floats  # of the median
    host_change: Floats
    worst_run: Floats
    low: Floats
    high: Floats
    detectable: Floats
    moved: Flags  # beyond the noise, whatever the size
    matters: Flags  # and by the least change
    undecided: Flags
    insensitive: Flags


class Net(NamedTuple):
    """Both sides net of the host's speed."""

    base: Floats
    new: Floats
    on_host: Flags | bool = False


def judge(
    base: Floats,
    new: Floats,
    least: Floats,
    worse: Floats,
    *,
    jumps: Floats | float = 0.0,
    paired: Flags | bool = False,
    foreign: Flags | bool = False,
    net: Net | None = None,
) -> Judged:
    """`worse` is 1 where a rise is a loss, -1 where a fall is, and 0 where neither is.

    `jumps` is how much sound cards' runs are known to lose. Where `paired`, the two runs in a column took turns.
    Where `foreign`, BASE is from other cards.
    """
    net, gross = net or Net(base, new), gross_loss(least)
    new = _spoiled_as_worst(new, worse)
    tamed, net_tamed = _tamed(base), _tamed(net.base)
    measured, changes = _changes(tamed, new), _changes(net_tamed, _spoiled_as_worst(net.new, worse))
    host_change, tamed_noise = median(measured) - median(changes), spread(net_tamed)
    noises = tamed_noise * np.where(count(base) > FEWEST_RUNS, 1, 2)  # three runs often show half of it
    noises = noises[(noises > least / 4) & (worse != 0)]  # the others cannot fake their least change

    # Step 2, which goes by BASE's level even in pairs. No slower host excuses a gross loss of a quiet figure.
    too_large = _is_too_large(changes * worse[:, None], worse, least, tamed_noise, noises, jumps)
    too_large |= net.on_host & (spread(tamed) <= QUIET) & (median(measured) * worse >= gross - QUIET)

    # Step 1. A BASE run that differs a little may be a second level of the figure, so here it counts in full.
    is_wild = share(highest(base) - lowest(base), mean(np.abs(tamed))) > np.maximum(gross, jumps)
    noise = scatter = np.where(is_wild & (tamed_noise <= QUIET), tamed_noise, spread(net.base))
    over_level = changes * worse[:, None]
    if np.any(paired):
        ratios = share(new - base, np.where(lowest(base)[:, None] > 0, base, mean(np.abs(base))[:, None]))
        paired = np.asarray(paired & (count(ratios) >= FEWEST_RUNS))
        changes, host_change = np.where(paired[:, None], ratios, changes), host_change * ~paired
        noise = noise * np.where(paired, np.where(net.on_host, _OF_HOST_PAIRS, _OF_PAIRS), 1)
        scatter = np.where(paired, np.minimum(noise, matrices.deviation(ratios)), noise)
    design = np.column_stack(np.broadcast_arrays(count(base), count(changes), paired))
    bar, slack = chance.bars(noise, noises, design)
    bar = np.maximum(bar, _CLEAR * noise * foreign)
    change, spared = median(changes), chance.spared(count(changes))
    low, high = lowest(changes, spared), highest(changes, spared)
    nearest, needed = np.maximum(low, -high) - _ROUNDING, np.maximum(bar, least / 3)
    leeway = np.minimum(1.6 * noise, least / 4)  # so that a change of just the least size is found
    matters = (nearest > needed) & (np.abs(change) + leeway + _ROUNDING >= least)

    # The rest only informs the reader.
    moved = matters | ((nearest > needed.clip(_SMALLEST_MOVE) + np.abs(host_change)) & (count(base) > 1))
    detectable = np.maximum(least, needed + slack * scatter)
    worst_loss = highest(np.minimum(changes * worse[:, None], over_level))  # a twin's lucky run is no loss
    looks_moved = np.abs(change) >= np.where(moved, least, least.clip(max=GROSS / 2))
    has_slow_run = worst_loss >= np.maximum(gross / 2, detectable)
    return Judged(
        *(mean(tamed), median(new), change, host_change, worst_loss * worse, low - bar, high + bar, detectable),
        moved=moved,
        matters=matters,
        undecided=too_large & ~(matters & (change * worse > 0)),
        insensitive=(detectable > np.maximum(least, INSENSITIVE_ABOVE)) | looks_moved | has_slow_run,
    )


def gross_loss(least: Floats) -> Floats:
    return np.maximum(GROSS, 2 * least)


def is_too_good(change: float) -> bool:
    """For a change that is a gain."""
    return not 1 / TOO_GOOD < 1 + change < TOO_GOOD


def _is_too_large(
    losses: Floats, worse: Floats, least: Floats, noise: Floats, noises: Floats, jumps: Floats | float
) -> Flags:
    """NEW's worst run counts as its second worst, unless it halves the speed of a quiet figure."""
    gross, second_worst = gross_loss(least), highest(losses, np.minimum(1, count(losses) - 1))
    average, middle = mean(np.minimum(losses, second_worst[:, None]).clip(0)), median(losses)
    loss, best = np.maximum(average, middle), lowest(losses, chance.spared(count(losses)))
    rivals = len(noises) - np.searchsorted(np.sort(noises), loss / chance.REACH)
    if_quiet = (average + _ROUNDING >= gross / 2) & (noise <= QUIET)
    if_noisy = (loss >= gross) & (loss > _CLEAR * noise * np.sqrt(rivals.clip(1)))
    halved = np.where(worse < 0, (middle >= 1 / 2) & (best >= 1 / 3), best >= 1)
    stalled = (highest(losses) >= np.maximum(gross, np.where(worse < 0, 1 / 2, 1))) & (noise <= QUIET) & (jumps == 0)
    return np.asarray(stalled | ((if_quiet | if_noisy | halved) & (loss >= least) & (second_worst > jumps)))


def _tamed(base: Floats) -> Floats:
    """With the farthest run drawn in, if it is wild."""
    farthest = np.nan_to_num(np.abs(base - median(base)[:, None]), nan=-1).argmax(axis=1)
    others = np.where(np.arange(base.shape[1]) == farthest[:, None], np.nan, base)
    # Two runs often agree by chance, and one always does.
    most = np.select([count(base) > FEWEST_RUNS, count(base) == FEWEST_RUNS], [_WILD, _WILD**2], 0)
    room = np.where(most, most * np.sqrt(count(base)) * matrices.deviation(others), np.inf)
    return np.asarray(base.clip((mean(others) - room)[:, None], (mean(others) + room)[:, None]))


def _changes(base: Floats, new: Floats) -> Floats:
    return share(new - mean(base)[:, None], mean(np.abs(base))[:, None])


def _spoiled_as_worst(new: Floats, worse: Floats) -> Floats:
    """So that spoiling a slow run cannot help it pass."""
    sign = np.where(worse, worse, np.nan)[:, None]
    worst = highest(np.where(np.isinf(new), np.nan, new) * sign)[:, None] * sign
    return np.where(np.isinf(new), worst, new)
