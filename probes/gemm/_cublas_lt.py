"""cuBLASLt as a rival: it has the types below 16 bits, and offers several algorithms for each product."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from gpuprobe.harness.spec import CudaError, Gpu, Step, Unsupported
from gpuprobe.probes.gemm._burst import fastest
from gpuprobe.probes.gemm._cublas import DATA_TYPES, WORKSPACE_BYTES, Constant, CublasGemm, CublasRival, compute_type
from gpuprobe.probes.gemm._matrices import Epilogue, Matrix, Operands

HEURISTICS = 16
# The nearest that cuBLASLt fuses. Its GELU is the tanh form, and it has no SiLU.
NEAREST_EPILOGUE: dict[Epilogue, Epilogue] = {"bias-gelu": "bias-gelu-tanh", "bias-silu": "bias"}
_ACTIVATIONS = {"bias": 0, "bias-gelu-tanh": Constant.CUBLASLT_EPILOGUE_GELU}


class Heuristic(ctypes.Structure):
    """`cublasLtMatmulHeuristicResult_t`. It starts with the algorithm, so it serves as one."""

    _fields_ = (("algorithm", c_uint64 * 8), ("workspace", c_size_t), ("state", c_int), ("unused", c_int * 5))


class Input(NamedTuple):
    dtype: str
    address: int
    pitch: int  # elements
    scales: int = 0  # the address of NVFP4's block scales

    @classmethod
    def of(cls, matrix: Matrix) -> "Input":
        return cls(matrix.dtype, matrix.address, matrix.pitch)


class CublasLtGemm(CublasRival):
    """Raises CudaError if it has no kernel for the product. FP8 is summed exactly, as by default.

    `inputs` is A and B, where the operands are only twins of them.
    """

    def __init__(self, gpu: Gpu, operands: Operands, inputs: tuple[Input, Input] | None = None) -> None:
        super().__init__(gpu, operands)
        problem, self._matmul = operands.problem, c_void_p()
        self._a, *self._weights = inputs or [Input.of(one) for one in (operands.a, *operands.weights)]
        _call("MatmulDescCreate", byref(self._matmul), compute_type(problem.dtype), Constant.CUDA_R_32F)
        self._set("TRANSA", c_int(Constant.CUBLAS_OP_T))
        if operands.bias:
            self._set("EPILOGUE", c_int(Constant.CUBLASLT_EPILOGUE_BIAS | _ACTIVATIONS[problem.epilogue]))
            self._set("BIAS_POINTER", c_void_p(operands.bias.address))
        # cuBLAS is column-major, so B is its first operand.
        first, second = self._weights[0], self._a
        for place, operand in {"A": first, "B": second}.items():
            if operand.scales:
                self._set_scales(place, "VEC16_UE4M3", operand.scales)
        if operands.scales:
            if problem.m % 4:  # it takes no pitch for the tokens' scales
                raise Unsupported("cuBLASLt's block scales need an M that is a multiple of 4")
            self._set_scales("A", "BLK128x128_32F", operands.scales.stored_weights.address)
            self._set_scales("B", "VEC128_32F", operands.scales.tokens.address)
        self._layouts = (
            _layout(first.dtype, problem.k, problem.n, first.pitch),
            _layout(second.dtype, problem.k, problem.m, second.pitch),
            _layout(self.c.dtype, problem.n, problem.m, self.c.pitch),
        )
        self.steps = self.steps_of(None)
        self.steps[0]()

    def steps_of(self, heuristic: Heuristic | None) -> Sequence[Step]:
        """With no heuristic, cuBLASLt picks its own algorithm."""
        first, second, result = self._layouts
        alpha, beta, c = byref(c_float(1)), byref(c_float(0)), (c_void_p(self.c.address), result)
        method = (heuristic and byref(heuristic), c_void_p(self._cublas.workspace.data.ptr), c_size_t(WORKSPACE_BYTES))
        rest = (first, c_void_p(self._a.address), second, beta, *c, *c, *method, c_void_p(self._gpu.stream))
        # A cuBLAS handle serves as a cuBLASLt one.
        multiply = functools.partial(_call, "Matmul", self._cublas.handle, self._matmul, alpha)
        return [functools.partial(multiply, c_void_p(weights.address), *rest) for weights in self._weights]

    def heuristics(self) -> list[Heuristic]:
        """The first that it offers, which may be fewer than were asked for."""
        preference, found, count = c_void_p(), (Heuristic * HEURISTICS)(), c_int()
        _call("MatmulPreferenceCreate", byref(preference))
        limit = (Constant.CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, byref(c_uint64(WORKSPACE_BYTES)), c_size_t(8))
        _call("MatmulPreferenceSetAttribute", preference, *limit)
        product = (self._matmul, *self._layouts, self._layouts[-1])
        _call("MatmulAlgoGetHeuristic", self._cublas.handle, *product, preference, HEURISTICS, found, byref(count))
        _call("MatmulPreferenceDestroy", preference)
        return [one for one in found[: count.value] if not one.state]

    def choose_fastest(self) -> str:
        """Races the heuristics and keeps the winner. Says which it was."""
        contenders = [self.steps_of(one) for one in self.heuristics()]
        if not contenders:
            return "its own choice"
        winner = fastest(self._gpu, contenders, self._operands.problem.flop)
        self.steps = contenders[winner]
        return f"{winner + 1} of {len(contenders)}"

    def _set_scales(self, place: str, mode: str, address: int) -> None:
        self._set(f"{place}_SCALE_MODE", c_int(Constant[f"CUBLASLT_MATMUL_MATRIX_SCALE_{mode}"]))
        self._set(f"{place}_SCALE_POINTER", c_void_p(address))

    def _set(self, name: str, value: c_int | c_void_p) -> None:
        attribute = Constant[f"CUBLASLT_MATMUL_DESC_{name}"]
        _call("MatmulDescSetAttribute", self._matmul, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


@functools.cache
def _library() -> ctypes.CDLL:
    from cuda import pathfinder

    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublasLt").abs_path)


def _call(name: str, *args: object) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*args):
        raise CudaError(f"cublasLt{name}: cuBLAS status {status}")


def _layout(dtype: str, rows: int, columns: int, pitch: int) -> c_void_p:
    layout = c_void_p()
    _call("MatrixLayoutCreate", byref(layout), DATA_TYPES[dtype], c_uint64(rows), c_uint64(columns), c_int64(pitch))
    return layout


def default_rival(gpu: Gpu, operands: Operands, narrow: tuple[Input, Input] | None = None) -> CublasRival:
    """What a program gets that chooses no algorithm. Raises Unsupported where cuBLAS lacks the type or the shape."""
    if not narrow and not operands.bias and operands.problem.dtype != "e4m3":
        return CublasGemm(gpu, operands)
    try:
        return CublasLtGemm(gpu, operands, narrow)
    except CudaError as error:
        raise Unsupported(f"cuBLAS has no kernel for this type and shape ({error})") from None
