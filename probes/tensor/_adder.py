"""A family of models of how a tensor core sums c + a[0] b[0] + a[1] b[1] + ..., for finite values.

Products are exact. A block of them and the running sum are cut to a fixed number of bits below the largest exponent
among them, and then added exactly. The result is rounded, and is the running sum of the next block.

The family holds what is published of Ampere, Ada, Hopper and Blackwell: Xie et al., "MMA-Sim" (arXiv:2511.10909), and
Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores" (arXiv:2512.07004) with its models' lowest exponents.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprobe.probes._common.number_formats import limits_of

Values = NDArray[np.float64]
ROUNDINGS = {"toward zero": np.trunc, "to nearest": np.rint, "down": np.floor}
DEPTH = {"f16": 16, "bf16": 16, "tf32": 8, "e4m3": 32, "e5m2": 32}  # the K of one instruction
F32_BITS, F32_LEAST_EXPONENT, TF32_BITS = 23, -126, 10
NO_EXPONENT = -500  # that of a zero, which never sets a block's scale
_ROWS_IN_CACHE = 16


@dataclass(frozen=True)
class Adder:
    """Bits are counted after the binary point."""

    dtype: str
    block: int = 4  # products that are added at once
    alignment_bits: int = 25  # what each term keeps, below the block's largest exponent
    term_rounding: str = "toward zero"
    sum_bits: int = F32_BITS
    sum_rounding: str = "toward zero"
    normalises_products: bool = False  # if not, a product's exponent is the sum of its factors', even for 1.5 x 1.5
    adds_c_last: bool = False  # by an fp32 addition; if not, c is the first block's running sum
    keeps_subnormal_inputs: bool = True
    keeps_subnormal_sums: bool = True
    lowest_exponent: int = NO_EXPONENT  # a block's scale stops here
    has_negative_zero: bool = False  # for a negative sum that is too small to hold
    input_rounding: str = "toward zero"  # of fp32 values that are given as tf32

    @property
    def underflows_gradually(self) -> bool:
        """Whether products reach fp32's subnormals and are kept. Only then can it have a lowest exponent or -0."""
        return self.dtype in ("bf16", "tf32") and self.keeps_subnormal_sums

    def dot(self, a: Values, b: Values, c: Values) -> NDArray[np.float32]:
        """K is the first axis of `a` and `b`. Their other axes are broadcast to the shape of `c`."""
        return self._sum(*self._read(a), *self._read(b), c)

    def product(self, a: Values, b: Values, c: Values) -> NDArray[np.float32]:
        """Of `a` (rows, K) and `b` (columns, K), added to `c` (rows, columns)."""
        left, right = self._read(a.T[:, :, None].copy()), self._read(b.T[:, None, :].copy())
        bands = (slice(at, at + _ROWS_IN_CACHE) for at in range(0, len(a), _ROWS_IN_CACHE))
        return np.concatenate([self._sum(left[0][:, rows], left[1][:, rows], *right, c[rows]) for rows in bands])

    def _read(self, values: Values) -> tuple[Values, NDArray[np.int16]]:
        least = limits_of(self.dtype).minexp
        if self.dtype == "tf32":
            values = _rounded(values, TF32_BITS, self.input_rounding)
        if not self.keeps_subnormal_inputs:
            values = values * (np.abs(values) >= 2.0**least)
        return values, _exponents(values, least)

    def _sum(
        self, a: Values, of_a: NDArray[np.int16], b: Values, of_b: NDArray[np.int16], c: Values
    ) -> NDArray[np.float32]:
        c, cut = self._flushed(c), ROUNDINGS[self.term_rounding]
        total = np.zeros_like(c) if self.adds_c_last else c
        for start in range(0, len(a), self.block):
            block = range(start, start + self.block)
            largest = np.maximum(_exponents(total, F32_LEAST_EXPONENT), self.lowest_exponent)
            for k in block:
                own = _exponents(a[k] * b[k], NO_EXPONENT) if self.normalises_products else of_a[k] + of_b[k]
                np.maximum(largest, own, out=largest)
            scale = _power_of_two(self.alignment_bits - largest)
            units = cut(total * scale) + 0.0  # an exact sum of zero is +0
            for k in block:
                term = a[k] * b[k]
                term *= scale
                units += cut(term, out=term)
            total = self._flushed(_rounded(units / scale, self.sum_bits, self.sum_rounding))
        if self.adds_c_last:
            total = self._flushed((total.astype(np.float32) + c.astype(np.float32)).astype(np.float64))
        return (total if self.has_negative_zero else total + 0.0).astype(np.float32)

    def _flushed(self, sums: Values) -> Values:
        return sums if self.keeps_subnormal_sums else sums * (np.abs(sums) >= 2.0**F32_LEAST_EXPONENT)


def mismatches(found: NDArray[np.float32], predicted: NDArray[np.float32]) -> int:
    return int(np.count_nonzero(found.view(np.uint32) != predicted.view(np.uint32)))


def _exponents(values: Values, least: int) -> NDArray[np.int16]:
    """A subnormal has the exponent of the least normal."""
    exponents = np.maximum((values.view(np.int64) >> 52).astype(np.int16) % 2048 - 1023, least)
    return np.where(values == 0, np.int16(NO_EXPONENT), exponents)


def _power_of_two(exponents: NDArray[Any]) -> Values:
    """Several times as fast as np.ldexp."""
    powers: Values = ((exponents + 1023).astype(np.int64) << 52).view(np.float64)
    return powers


def _rounded(values: Values, bits: int, rounding: str) -> Values:
    scale = _power_of_two(bits - _exponents(values, F32_LEAST_EXPONENT))
    rounded: Values = ROUNDINGS[rounding](values * scale) / scale
    return rounded
