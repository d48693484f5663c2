"""Infers a chip's GPCs and sides of L2 from readings."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
PAGE_BYTES, SECTOR_BYTES = 2 << 20, 32
# Between the means of two groups, in standard deviations within them. Halving one even spread gives 3.5.
LEAST_SEPARATION = 5
LEAST_FAR_OVER_NEAR = 1.15


def gpcs_of(clusters: Iterable[Ints], sm_count: int) -> Ints:
    """Each SM's GPC, given arrays with a row of SMs for each cluster.

    GPCs count from 1 in the order of their first SMs. Groups of two SMs or fewer get 0.
    """
    rows = list(clusters)
    first, before = np.arange(sm_count), np.zeros(0, np.int64)
    while not np.array_equal(first, before):
        before = first.copy()
        for sms in rows:
            np.minimum.at(first, sms, first[sms].min(axis=1, keepdims=True))
    _, group, sizes = np.unique(first, return_inverse=True, return_counts=True)
    return np.where(sizes > 2, np.cumsum(sizes > 2), 0)[group]


@dataclass(frozen=True)
class Sides:
    """The best split of the SMs in two. SM 0 is on side 0."""

    of_sms: Ints
    are_real: bool  # whether SMs and addresses both fall into two distinct groups, and far is clearly slower than near

    def of_addresses(self, cycles: Floats) -> Ints:
        """The side whose SMs reach each address sooner. `cycles` has a row for each SM."""
        return (_lead(cycles, self.of_sms) > 0).astype(np.int64)


def _lead(cycles: Floats, sides: Ints) -> Floats:
    """For each column, how much sooner the rows of side 1 are than those of side 0."""
    return np.asarray(cycles[sides == 0].mean(axis=0) - cycles[sides == 1].mean(axis=0))


def _is_split(leads: Floats) -> bool:
    low, high = leads[leads <= 0], leads[leads > 0]
    return bool(len(low) and len(high) and high.mean() - low.mean() > LEAST_SEPARATION * max(low.std(), high.std()))


def sides_of(cycles: Floats) -> Sides:
    """From the latency of each SM, in rows, to each address."""
    # What is left once each SM and each address has had its own delay taken off: who is close to what.
    closeness = cycles - cycles.mean(axis=0) - cycles.mean(axis=1, keepdims=True) + cycles.mean()
    of_sms = ((closeness * closeness[0]).sum(axis=1) < 0).astype(np.int64)
    if not of_sms.any():  # no SM differs from another, so any split is as good
        return Sides(np.arange(len(cycles)) % 2, False)
    leads = _lead(cycles, of_sms)
    if not _is_split(leads):
        return Sides(of_sms, False)
    of_addresses = (leads > 0).astype(np.int64)
    is_far = of_sms[:, None] != of_addresses
    is_slower = cycles[is_far].mean() > LEAST_FAR_OVER_NEAR * cycles[~is_far].mean()
    return Sides(of_sms, bool(is_slower) and _is_split(_lead(cycles.T, of_addresses)))


def parity(numbers: Ints) -> Ints:
    for shift in (16, 8, 4, 2, 1):
        numbers = numbers ^ numbers >> shift
    return numbers & 1


def fitted_mask(offsets: Ints, sides: Ints) -> int:
    """The bits whose parity best follows the sides of these sectors of one page.

    A Walsh-Hadamard transform scores every mask at once, so a few wrong sides do no harm, as they would in elimination.
    """
    scores = np.bincount(offsets // SECTOR_BYTES, 1 - 2 * sides, PAGE_BYTES // SECTOR_BYTES)
    for _ in range(len(scores).bit_length() - 1):
        scores = np.concatenate([scores[::2] + scores[1::2], scores[::2] - scores[1::2]])
    return int(abs(scores).argmax()) * SECTOR_BYTES


def run_bytes(mask: int) -> int:
    """The size of the aligned runs of addresses that share a side."""
    return mask & -mask or PAGE_BYTES


@dataclass(frozen=True)
class Rule:
    """An address's side is the parity of its bits under `mask`, plus a bit for where its page lies physically."""

    mask: int
    page_bits: Ints

    def side(self, offsets: Ints) -> Ints:
        return parity(offsets & self.mask) ^ self.page_bits[offsets // PAGE_BYTES]


def fitted_rule(mask: int, offsets: Ints, sides: Ints) -> Rule:
    """Each row holds addresses of the next page, which vote on its bit."""
    return Rule(mask, ((sides ^ parity(offsets & mask)).mean(axis=1) > 0.5).astype(np.int64))
