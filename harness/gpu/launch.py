"""Kernel launches through the driver API, with arguments checked against the kernel's parameters."""

import re
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gpuprobe.harness.device.driver import cu, launch_config
from gpuprobe.harness.spec.trial import Dim

_FLOATS = {"float": np.float32, "double": np.float64, "__half": np.float16, "__nv_bfloat16": ml_dtypes.bfloat16}
_INTEGER = re.compile(r"(unsigned |signed )?(char|short|int|long|long long)|bool")
_LEAST_ADDRESS = 1 << 32


class Launch:
    """A step. It keeps its arguments alive, and packs them once, to the `sizes` and `types` of the parameters."""

    def __init__(
        self,
        function: int,
        stream: int,
        grid: Dim,
        block: Dim,
        args: Sequence[object],
        *,
        sizes: Sequence[int],
        types: Sequence[str] | None = None,
        shared: int = 0,
        cluster: int = 0,
        overlap: bool = False,
    ) -> None:
        self._function = cu.CUfunction(function)
        self._args = args
        self._values = pack(args, sizes, types)
        self._pointers = np.array([value.ctypes.data for value in self._values], np.uintp)
        self._config = launch_config(grid, block, stream=stream, shared=shared, cluster=cluster, overlap=overlap)
        self._allow("MAX_DYNAMIC_SHARED_SIZE_BYTES", shared)
        if cluster > 8:
            self._allow("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def __call__(self) -> None:
        cu.cuLaunchKernelEx(self._config, self._function, self._pointers.ctypes.data if self._values else 0, 0)

    def _allow(self, name: str, needed: int) -> None:
        attribute = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        if cu.cuFuncGetAttribute(attribute, self._function) < needed:
            cu.cuFuncSetAttribute(self._function, attribute, needed)


def only_launches(step: object) -> bool:
    """Whether it is known to be kernels on our stream and nothing else: a `Launch`, or a step whose `parts` all are."""
    parts = getattr(step, "parts", None)
    return isinstance(step, Launch) or (isinstance(parts, list) and all(map(only_launches, parts)))


def pack(args: Sequence[Any], sizes: Sequence[int], types: Sequence[str] | None = None) -> list[NDArray[Any]]:
    """Without `types`, as for our own kernels, each number is trusted to be of the right kind."""
    if len(args) != len(sizes):
        raise TypeError(f"the kernel takes {len(sizes)} arguments, not {len(args)}")
    values = []
    for position, (arg, size) in enumerate(zip(args, sizes, strict=True)):
        if types is not None:
            arg = _converted(arg, size, types[position], f"argument {position}")
        if isinstance(arg, np.ndarray | np.generic):
            value = np.array(arg)
        elif isinstance(arg, int):
            value = np.array(arg, f"{'i' if arg < 0 else 'u'}{size}")
        elif isinstance(arg, float):
            value = np.array(arg, f"f{size}")
        else:
            value = np.array(arg.data.ptr, np.uintp)
        if value.nbytes != size:
            raise TypeError(f"argument {position} has {value.nbytes} bytes, but the kernel takes {size}")
        values.append(value)
    return values


def _converted(arg: Any, size: int, type_name: str, name: str) -> Any:
    """The same number in the parameter's type. Its bits alone would mean another: 2 as a float is 3e-45."""
    is_numpy = isinstance(arg, np.ndarray | np.generic) and arg.size == 1 and not arg.dtype.names
    number = arg.item() if is_numpy else arg
    if type_name in _FLOATS:
        # A NumPy integer may be meant as the value or as the bits.
        if isinstance(number, float if is_numpy else int | float):
            return np.array(float(number), _FLOATS[type_name])
        raise TypeError(f"{name} is {getattr(arg, 'dtype', type(arg).__name__)}, but the kernel takes {type_name}")
    if not isinstance(number, int | float):
        return arg
    if _INTEGER.fullmatch(type_name) or type_name.endswith("*"):
        bits = 8 * size
        beyond = 2 if type_name == "bool" else 1 << (bits if type_name.startswith("unsigned") else bits - 1)
        if number % 1 or not -(1 << bits - 1) <= number < beyond:
            raise TypeError(f"{name} is {number}, but the kernel takes {type_name}")
        return int(number)
    if is_numpy or number == 0 or (isinstance(number, int) and size == 8 and number >= _LEAST_ADDRESS):
        return arg
    takes = f"the kernel takes {type_name}" if type_name else "gpuprobe cannot see the parameter's type"
    raise TypeError(f"{name} is {arg!r}, and {takes}: give it a NumPy type, as in np.int32(2) or np.float32(2)")
