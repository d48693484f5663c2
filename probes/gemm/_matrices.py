"""A GEMM's matrices on the device: seeded inputs, an FP64 reference, and the elementwise check."""

import copy
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuprobe.harness.spec import SOME, Array, Gpu, Kernel, Sass, Unsupported, expect
from gpuprobe.probes._common.number_formats import PRECISION, encode
from gpuprobe.probes._common.tensor_map import ROW_ALIGNMENT

Dtype = Literal["bf16", "f16", "tf32", "e4m3"]
# What is done to the FP32 sums before they are stored.
Epilogue = Literal["none", "bias", "bias-gelu", "bias-gelu-tanh", "bias-silu"]
ELEMENT_BYTES = {"bf16": 2, "f16": 2, "tf32": 4, "e4m3": 1}
# The types of kernels/gemm/elements.cuh, in the order of verify.cu's formats.
ELEMENTS = {"bf16": "Bf16Element", "f16": "F16Element", "tf32": "F32Element", "e4m3": "E4m3Element"}
GUARD_ROWS, SCALE_BLOCK = 8, 128
_STEEPEST_ACTIVATION, _ACTIVATION_ERROR = 1.13, 4e-6
_COLD_OVER_L2, _MOST_COPIES = 4, 512  # replacement is not strictly least-recently-used, so once over is not enough

_FILL = Kernel("gemm/verify.cu", "fill_normal", Sass())
_REFERENCE = Kernel("gemm/verify.cu", "reference", Sass(loop={"DFMA*": SOME}))
_SCALES = Kernel("gemm/verify.cu", "apply_scales", Sass())
_EPILOGUE = Kernel("gemm/verify.cu", "apply_epilogue", Sass())
_COMPARE = Kernel("gemm/verify.cu", "compare", Sass())
_TRAMPLED = Kernel("gemm/verify.cu", "count_trampled", Sass())
# A probe that uses this module returns these among its kernels.
VERIFY_KERNELS = (_FILL, _REFERENCE, _COMPARE, _TRAMPLED)

_MATRIX = np.dtype([("data", "u8"), ("pitch", "i8"), ("rows", "i4"), ("columns", "i4"), ("format", "i8")])
_COUNTS = [(name, "u8") for name in ("wrong", "last_wrong", "seen", "trampled")]
_DIFFERENCE = np.dtype([*_COUNTS, ("max_abs", "f4"), ("max_rel", "f4")])


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


def round_up(amount: int, unit: int) -> int:
    return ceil_div(amount, unit) * unit


def output_type(dtype: str) -> Dtype:
    """C has the inputs' type, or BF16 if they are narrower than that."""
    return dtype if dtype in ("f16", "tf32") else "bf16"  # type: ignore[return-value]


@dataclass(frozen=True)
class Problem:
    """C (m x n) = A (m x k) x B (n x k) transposed. All three are row-major. B is a layer's weights."""

    dtype: Dtype
    m: int
    n: int
    k: int
    epilogue: Epilogue = "none"
    is_scaled: bool = False  # A has a scale for each 1 x 128, and B for each 128 x 128

    def __post_init__(self) -> None:
        if self.is_fused and self.element_bytes != 2:
            raise ValueError("an epilogue needs bf16 or f16")
        if self.is_scaled and self.dtype != "e4m3":
            raise ValueError("block scales need e4m3")

    @property
    def is_fused(self) -> bool:
        return self.epilogue != "none"

    @property
    def verify_kernels(self) -> tuple[Kernel, ...]:
        return VERIFY_KERNELS + (_EPILOGUE,) * self.is_fused + (_SCALES,) * self.is_scaled

    @property
    def flop(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]

    @property
    def k_bytes(self) -> int:
        """Of a row of A or B, without its padding."""
        return self.k * self.element_bytes

    @property
    def output(self) -> Dtype:
        return output_type(self.dtype)

    @property
    def output_bytes(self) -> int:
        return ELEMENT_BYTES[self.output]

    @property
    def is_ragged(self) -> bool:
        """A row of C does not end on a multiple of 16 bytes."""
        return self.n * self.output_bytes % ROW_ALIGNMENT > 0

    @property
    def rounding(self) -> float:
        """The relative error of storing a sum in C."""
        return 2.0 ** -PRECISION["f32" if self.dtype == "tf32" else self.output]

    @property
    def summing_error(self) -> float:
        """Tensor cores truncate an FP32 sum, whose size is a few sqrt(k), at most once in 8 products.

        Hopper's also cut each FP8 product to 14 bits of a stage's sum. Those errors add up as a random walk.
        An activation can steepen the error, and adds its own.
        """
        cut = math.sqrt(self.k) * 2.0**-8 if self.dtype == "e4m3" else 0
        error = cut + 4 * math.sqrt(self.k) * (self.k / 8 + 8) * 2.0**-23
        return _STEEPEST_ACTIVATION * error + _ACTIVATION_ERROR if self.is_fused else error


@dataclass(frozen=True, eq=False)
class Matrix:
    """The corner of `storage`, whose rows are padded as TMA and cuBLAS's fast kernels require."""

    storage: Array
    dtype: Dtype
    rows: int
    columns: int

    @property
    def view(self) -> Array:
        return self.storage[: self.rows, : self.columns]

    def part(self, first_row: int, rows: int) -> "Matrix":
        return Matrix(self.storage[first_row : first_row + rows], self.dtype, rows, self.columns)

    def copy(self) -> "Matrix":
        return replace(self, storage=self.storage.copy())

    @property
    def pitch(self) -> int:
        return int(self.storage.shape[1])

    @property
    def address(self) -> int:
        return int(self.storage.data.ptr)

    @property
    def argument(self) -> NDArray[Any]:
        return np.array((self.address, self.pitch, self.rows, self.columns, list(ELEMENTS).index(self.dtype)), _MATRIX)


def _layout(dtype: Dtype, rows: int, columns: int) -> tuple[tuple[int, int], str]:
    size = ELEMENT_BYTES[dtype]
    return (rows, round_up(columns, ROW_ALIGNMENT // size)), f"u{size}"


def blank(gpu: Gpu, dtype: Dtype, rows: int, columns: int) -> Matrix:
    """All NaN, so that a kernel which reads the padding spoils its result."""
    storage = gpu.zeros(*_layout(dtype, rows, columns))
    gpu.fill(storage, 0xFF)
    return Matrix(storage, dtype, rows, columns)


def output(gpu: Gpu, problem: Problem) -> Matrix:
    """A matrix for C that the harness poisons, with guard rows below it."""
    storage = gpu.output(*_layout(problem.output, problem.m + GUARD_ROWS, problem.n))
    return Matrix(storage, problem.output, problem.m, problem.n)


def normal(gpu: Gpu, dtype: Dtype, rows: int, columns: int, seed: int, filled: ArrayLike | None = None) -> Matrix:
    """N(0,1) values that depend on the seed and the place alone. Row r is zero after `filled[r]` columns."""
    matrix = blank(gpu, dtype, rows, columns)
    counts = gpu.upload(np.full(rows, columns if filled is None else filled, np.int32))
    _over_elements(gpu, _FILL, matrix.argument, counts, seed)
    return matrix


def _over_elements(gpu: Gpu, kernel: Kernel, *args: object) -> None:
    gpu.launch(kernel, 4 * gpu.card.sm_count, 256, *args)()


def difference(gpu: Gpu, found: Matrix, expected: Matrix, rtol: float = 0, atol: float = math.inf) -> np.void:
    """Has `wrong`, `max_abs`, and `max_rel`, which is relative to the larger of |expected| and 1."""
    totals = gpu.zeros(_DIFFERENCE.itemsize, np.uint8)
    _over_elements(gpu, _COMPARE, found.argument, expected.argument, float(rtol), float(atol), totals)
    result: np.void = gpu.download(totals).view(_DIFFERENCE)[0]
    expect(result["seen"] == expected.rows * expected.columns, "the comparison did not visit every element")
    return result


class Scales(NamedTuple):
    """FP32. The first two have a row for each 128 of K, and the third is the second's transpose, as models store it."""

    tokens: Matrix
    weights: Matrix
    stored_weights: Matrix


def uploaded(gpu: Gpu, dtype: Dtype, values: NDArray[np.float64]) -> Matrix:
    """With NaN in its padding, as a `blank` has. TF32's storage takes all the bits of FP32."""
    (rows, columns), (shape, bits) = values.shape, _layout(dtype, *values.shape)
    padded = np.full(shape, math.nan)
    padded[:, :columns] = values
    return Matrix(gpu.upload(encode(padded, "f32" if dtype == "tf32" else dtype).view(bits)), dtype, rows, columns)


class Operands:
    """A, B and their product, which is summed in FP64 and kept in FP32.

    With `sizes`, the rows of A and of C are groups of those sizes, and B has each group's weights in turn.
    """

    def __init__(self, gpu: Gpu, a: Matrix, b: Matrix, sizes: Sequence[int] = ()) -> None:
        self._gpu, self.a, self.b, self.sizes = gpu, a, b, sizes or [a.rows]
        self.problem = Problem(a.dtype, a.rows, b.rows // len(self.sizes), a.columns)
        self.reference = self._product = blank(gpu, "tf32", a.rows, self.problem.n)
        self.weights = [b]  # copies of B, which launches take in turn
        self._apart: list[Matrix] = []
        self.bias: Matrix | None = None
        self.scales: Scales | None = None
        for group in self.groups(self.reference):
            blocks = ceil_div(group[0].rows, 64) * ceil_div(self.problem.n, 64)
            gpu.launch(_REFERENCE, blocks, (16, 16), *(matrix.argument for matrix in group))()

    def groups(self, c: Matrix) -> Iterator[tuple[Matrix, Matrix, Matrix]]:
        """The A, B and C of each group that has any rows."""
        first, n = 0, self.problem.n
        for index, size in enumerate(self.sizes):
            if size:
                yield self.a.part(first, size), self.b.part(index * n, n), c.part(first, size)
            first += size

    def with_epilogue(self, epilogue: Epilogue) -> "Operands":
        """The bias is as large as the sums, so that no tolerance hides a wrong one."""
        gpu, problem, fused = self._gpu, self.problem, copy.copy(self)
        if epilogue == problem.epilogue:
            return self
        fused.problem, fused.reference = replace(problem, epilogue=epilogue), self._product.copy()
        values = np.random.default_rng(2).normal(0, math.sqrt(problem.k), (1, problem.n))
        fused.bias = self.bias or uploaded(gpu, problem.output, values)
        matrices = fused.reference.argument, fused.bias.argument
        _over_elements(gpu, _EPILOGUE, *matrices, get_args(Epilogue).index(epilogue))
        return fused

    def with_cold_weights(self) -> "Operands":
        """With so many copies of B that L2 has lost each one before its turn comes again."""
        b, cold = self.b, copy.copy(self)
        copies = max(2, ceil_div(_COLD_OVER_L2 * self._gpu.card.l2_bytes, b.storage.nbytes))
        if copies > _MOST_COPIES:
            least = _COLD_OVER_L2 * self._gpu.card.l2_bytes // _MOST_COPIES >> 10
            raise Unsupported(f"cold weights need a B of {least} KiB or more on this card")
        cold.weights, cold._apart = [b, *(b.copy() for _ in range(copies - 1))], []
        return cold

    def weights_apart(self) -> list[Matrix]:
        """Other copies, for loads that L2 evicts first. They would spare the lines that a rival left, and hit them."""
        self._apart = self._apart or [one.copy() for one in self.weights]
        return self._apart

    def check(self, c: Matrix, what: str = "C", *, slack: float = 0) -> None:
        """Every element is the rounded product, give or take the error of summing in FP32 and `slack`."""
        problem = self.problem
        found = difference(self._gpu, c, self.reference, problem.rounding, problem.summing_error + slack)
        expect(
            not found["wrong"],
            f"{what}: {found['wrong']} of {found['seen']} values are wrong, by up to {found['max_abs']:.3g} "
            f"where they are numbers; the last is {list(divmod(int(found['last_wrong']), problem.n))}",
        )

    def check_with_guards(self, c: Matrix, what: str = "C") -> None:
        """As `check`, and the padding and the guard rows of an `output` are still poisoned."""
        self.check(c, what)
        words = c.storage.view(np.uint16)
        totals = self._gpu.zeros(_DIFFERENCE.itemsize, np.uint8)
        whole = Matrix(words, "f16", *words.shape)
        _over_elements(self._gpu, _TRAMPLED, whole.argument, c.rows, c.columns * c.storage.itemsize // 2, totals)
        expect(not self._gpu.download(totals).view(_DIFFERENCE)[0]["trampled"], f"{what}: written past its edge")


def require_memory(gpu: Gpu, problem: Problem, groups: int = 1) -> None:
    """Counts the inputs, our C, cuBLAS's C and the reference. The other half holds copies of B and more rivals' Cs."""
    m, n, k = problem.m, problem.n, problem.k
    needed = (m + groups * n) * (problem.k_bytes + 4 * k * problem.is_scaled) + m * n * (
        2 * problem.output_bytes + 4 + 8 * problem.is_fused
    )
    if needed > gpu.card.memory_bytes // 2:
        raise Unsupported(f"{m} x {n} x {k} needs {needed / 2**30:.0f} GiB, over half of this card's memory")


@functools.lru_cache(maxsize=1)
def normal_operands(gpu: Gpu, problem: Problem) -> Operands:
    """Made once for neighbouring cases of one shape."""
    require_memory(gpu, problem)
    a, b = (normal(gpu, problem.dtype, rows, problem.k, seed) for seed, rows in enumerate((problem.m, problem.n)))
    return _with_scales(gpu, a, b) if problem.is_scaled else Operands(gpu, a, b).with_epilogue(problem.epilogue)


def _with_scales(gpu: Gpu, a: Matrix, b: Matrix) -> Operands:
    """The reference is the product of scaled twins. No scale is over 1, so the plain product's tolerance holds."""
    rng, steps = np.random.default_rng(3), ceil_div(a.columns, SCALE_BLOCK)
    tokens, weights = (rng.uniform(0.25, 1, (steps, count)) for count in (a.rows, ceil_div(b.rows, SCALE_BLOCK)))
    scales = Scales(*(uploaded(gpu, "tf32", one) for one in (tokens, weights, weights.T)))

    def twin(matrix: Matrix, own: Matrix, block_rows: int) -> Matrix:
        scaled = blank(gpu, "tf32", matrix.rows, matrix.columns)
        _over_elements(gpu, _SCALES, matrix.argument, own.argument, block_rows, scaled.argument)
        return scaled

    operands = Operands(gpu, twin(a, scales.tokens, 1), twin(b, scales.weights, SCALE_BLOCK))
    operands.a, operands.b, operands.weights, operands.scales = a, b, [b], scales
    operands.problem = replace(operands.problem, dtype=a.dtype, is_scaled=True)
    return operands
