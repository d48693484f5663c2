"""Tensor maps, which tell the TMA unit how a matrix lies in memory and what box to copy."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprobe.harness.spec import Array, cu

MAP_BYTES = 128
ROW_ALIGNMENT = 16  # bytes; the matrix's start and its row pitch are multiples of this
_ELEMENTS = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


def tensor_map(
    matrix: Array, box: tuple[int, ...], *, swizzle: int = 0, l2_promotion: int = 128, element: str = ""
) -> NDArray[Any]:
    """A kernel argument for `TensorMap` in kernels/ptx/tma.cuh. The caller keeps `matrix` alive.

    `matrix` is a 2D device array; a view such as `padded[:, :columns]` gives padded rows. `box` is
    (rows, columns). With three sizes, it sees the matrix as a stack of strips as wide as the box, and is (strips, rows,
    columns). `swizzle` (32, 64, 128) and `l2_promotion` (64, 128, 256) are bytes, or 0 for none.
    Elements are copied as raw bits, unless `element` names one of the driver's types, such as TFLOAT32.
    """
    extents, strides = matrix.shape[::-1], [matrix.strides[0]]
    if len(box) == 3:
        extents, strides = (box[2], extents[1], extents[0] // box[2]), [*strides, box[2] * matrix.itemsize]
    encoded = cu.cuTensorMapEncodeTiled(
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element or _ELEMENTS[matrix.itemsize]}"),
        len(box),
        matrix.data.ptr,
        [cu.cuuint64_t(extent) for extent in extents],
        [cu.cuuint64_t(stride) for stride in strides],
        [cu.cuuint32_t(extent) for extent in reversed(box)],
        [cu.cuuint32_t(1)] * len(box),
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, "CU_TENSOR_MAP_SWIZZLE_" + (f"{swizzle}B" if swizzle else "NONE")),
        getattr(
            cu.CUtensorMapL2promotion,
            "CU_TENSOR_MAP_L2_PROMOTION_" + (f"L2_{l2_promotion}B" if l2_promotion else "NONE"),
        ),
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return np.frombuffer(ctypes.string_at(encoded.getPtr(), MAP_BYTES), np.uint8)
