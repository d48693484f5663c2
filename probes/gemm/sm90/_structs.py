"""The kernel's struct arguments, as NumPy lays them out. Each build asserts that its own sizes are these."""

import functools
from typing import Any

import numpy as np

from gpuprobe.probes._common.tensor_map import MAP_BYTES

# In work.cuh. The last field takes in the padding, which NumPy would leave unset.
PLAN = np.dtype([("tables", "u8", 3), ("words", "u4", 30), ("is_independent", "u8")])
SCALE_MAPS = np.dtype([("tokens", "u1", MAP_BYTES), ("weights", "u1", MAP_BYTES)])  # in block_scales.cuh


@functools.cache
def output_struct(maps: int) -> np.dtype[Any]:
    """`Output` in epilogue.cuh. Its tail is the bias, and padding up to the maps' alignment."""
    fields = [("data", "u8"), ("pitch", "i8"), ("rows", "i4"), ("columns", "i4"), ("tail", "u8", 5)]
    return np.dtype([*((f"map{index}", "u1", MAP_BYTES) for index in range(maps)), *fields])
