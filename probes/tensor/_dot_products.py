"""The designed dot products that tell an `Adder`'s fields, and the random ones that put it to the test."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprobe.probes._common.number_formats import decode, encode, limits_of
from gpuprobe.probes.tensor._adder import DEPTH, F32_BITS, NO_EXPONENT, ROUNDINGS, TF32_BITS, Adder, Values, mismatches

# Gets a (rows, K), b (columns, K) and c (rows, columns), as `Adder.product` does.
Product = Callable[[Values, Values, Values], NDArray[np.float32]]
Factors = tuple[float, float]
Dot = tuple[float, Sequence[Factors]]  # c, and the products from the first on
TOP = 16  # the normal values of e4m3, the narrowest format, make products from 2**-12 to 2**16
FEWEST_BITS, MOST_BITS = 10, 27
ZERO = (0.0, 0.0)


def storage_of(dtype: str) -> str:
    """tf32 is given all of fp32's bits, to see what becomes of the last 13."""
    return "f32" if dtype == "tf32" else dtype


def infer(dtype: str, product: Product) -> Adder:
    """Settles one field at a time, on the value that fits best. Only other dot products can show that it is right."""
    adder = Adder(dtype)

    def settle(field: str, values: Iterable[Any], dots: Sequence[Dot]) -> None:
        nonlocal adder
        factors = np.array([[*products, *[ZERO] * (DEPTH[dtype] - len(products))] for _, products in dots])
        a, b, c = factors[..., 0], factors[..., 1], np.array([c for c, _ in dots], np.float64)
        found = product(a, b, np.diag(c)).diagonal()
        candidates = (replace(adder, **{field: value}) for value in values)
        adder = min(candidates, key=lambda one: mismatches(found, one.dot(a.T, b.T, c)))

    for experiment in _experiments(dtype, lambda: adder):
        settle(*experiment)
    return adder


def _power(exponent: int, times: float = 1) -> Factors:
    return times * 2.0 ** (exponent // 2), 2.0 ** (exponent - exponent // 2)


def _experiments(dtype: str, so_far: Callable[[], Adder]) -> Iterator[tuple[str, Iterable[Any], Sequence[Dot]]]:
    """A field, its possible values, and dot products whose results depend on no field that is yet to come."""
    depth, both, big = DEPTH[dtype], (False, True), _power(TOP)

    def last(*products: Factors) -> Dot:
        """In the last block, so that no other cuts the sum again."""
        return 0, [*[ZERO] * (depth - len(products)), *products]

    # Two products that cancel still set their block's scale, and leave a small term alone in the result.
    pair = [big, _power(TOP, -1)]
    widths = range(FEWEST_BITS, MOST_BITS + 1)
    yield "alignment_bits", widths, [last(*pair, _power(TOP - bits)) for bits in widths]
    kept = so_far().alignment_bits
    lost = TOP - kept - 1
    yield "term_rounding", ROUNDINGS, [last(*pair, _power(lost, times)) for times in (1.5, -1.5)]
    blocks = [size for size in (4, 8, 16, 32) if size <= depth]
    yield "block", blocks, [(0, [*pair, *[ZERO] * gap, _power(lost)]) for gap in range(depth - 2)]
    yield "adds_c_last", both, [(2.0**lost, pair)]
    x, y = _power(TOP - 1, 1.5)
    yield "normalises_products", both, [last((x, 1.5 * y), (-x, 1.5 * y), _power(lost))]

    # A carry makes the sum one bit longer than its terms. A sum that keeps even that bit is taken to be a whole fp32.
    lengths = sorted({*range(FEWEST_BITS, min(kept, F32_BITS) + 1), F32_BITS})
    # A small term that does not fit is at most a tie beside an even sum, so every rounding drops it.
    yield "sum_bits", lengths, [last(big, big, _power(TOP - bits)) for bits in range(FEWEST_BITS - 1, kept + 1)]
    ulp = TOP + 1 - so_far().sum_bits
    ties = [last(_power(TOP, sign), _power(TOP, sign), _power(ulp, 1.5 * sign)) for sign in (1, -1)]
    yield "sum_rounding", ROUNDINGS, ties

    subnormal = 2.0 ** (limits_of(dtype).minexp - 1)
    yield "keeps_subnormal_inputs", both, [last((subnormal, 256)), last((256, subnormal))]
    yield "keeps_subnormal_sums", both, [(2.0**-127, [])]
    if dtype == "tf32":
        yield "input_rounding", ROUNDINGS, [last((sign * (1 + 0.75 * 2.0**-TF32_BITS), 1)) for sign in (1, -1)]
    if so_far().underflows_gradually:
        least = -126 - so_far().sum_bits
        # Far smaller terms tip the rounding of the least sum, or of half of it, for as long as they are kept.
        tips = [[_power(-n, sign) for sign in signs] for n in range(136, 168) for signs in ([1], [-1], [1, -1])]
        dots = [last(_power(least - half), *tip) for half in (0, 1) for tip in tips]
        yield "lowest_exponent", (NO_EXPONENT, *range(-135, -125)), dots
        yield "has_negative_zero", both, [last(_power(least - 1, -1))]


def random_operands(rng: np.random.Generator, dtype: str, side: int) -> tuple[Values, Values, Values]:
    """Rows differ in size, spread, signs and zeros, and reach the subnormals. No sum overflows."""
    limits, shape = limits_of(dtype), (side, DEPTH[dtype])

    def by_row(*choices: float) -> Values:
        return rng.choice(choices, (side, 1))

    def factors() -> Values:
        top = rng.integers(max(limits.minexp, -80), min(limits.maxexp, 56), (side, 1))
        top[rng.random(side) < 0.1] = limits.minexp + 1
        exponents = top - (rng.random(shape) * by_row(1, 2, 4, 8, 16)).astype(int)
        values = np.ldexp(1 + rng.random(shape), exponents).clip(max=float(limits.max))
        values *= np.where(rng.random(shape) < by_row(0, 0.5, 0.5, 0.5), -1, 1)
        values *= rng.random(shape) >= by_row(0, 0, 0, 0.1, 0.7)
        return decode(encode(values, storage_of(dtype)), storage_of(dtype))

    a, b = factors(), factors()
    # c is zero, or cancels the products, or is anything from far smaller than their sum to far larger.
    times = rng.standard_normal(1 << 12) * 2.0 ** rng.integers(-24, 10, 1 << 12)
    times[:1024], times[1024:1536] = 0, -1
    c = (a @ b.T * rng.choice(times, (side, side))).clip(-(2.0**120), 2.0**120).astype(np.float32)
    return a, b, c.astype(np.float64) + 0.0
