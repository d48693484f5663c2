"""Writing, copying and checking buffers of words that are too large to bring to the host."""

from collections.abc import Sequence

import numpy as np

from gpuprobe.harness.spec import Array, Gpu, Step, cu, expect, expect_equal


def random_key(gpu: Gpu) -> int:
    return int(gpu.rng.integers(1 << 32)) | 1


def pattern(gpu: Gpu, words: int, key: int) -> Array:
    """What `pattern_at` in kernels/memory/checksums.cuh writes."""
    return gpu.xp.arange(words, dtype=np.uint32) * np.uint32(key)


def expect_same_words(gpu: Gpu, actual: Array, expected: Array) -> None:
    """Compares on the device. The size must be a multiple of 512."""
    differs = (actual.reshape(-1, 512) != expected.reshape(-1, 512)).ravel()
    # Adding the flags four to a word reuses the reduction of `random_rows`: CuPy takes seconds to compile another.
    counts = differs.view(np.uint32).reshape(-1, 128).sum(axis=1, dtype=np.uint32)
    wrong = gpu.download(counts).view(np.uint8).sum()
    expect(wrong == 0, f"output: {wrong} of {actual.size} words are wrong")


def expect_total(gpu: Gpu, sums: Array, total: int) -> None:
    """The partial sums add up to `total`, modulo 2**32."""
    expect_equal(gpu.download(sums).sum(dtype=np.uint32), total % (1 << 32), "the sum of all that was read")


def driver_copy(gpu: Gpu, source: Array) -> Step:
    """The driver's own device-to-device copy, into a buffer of its own."""
    target = gpu.output(source.shape, source.dtype)
    return lambda: cu.cuMemcpyDtoDAsync(target.data.ptr, source.data.ptr, source.nbytes, gpu.stream)


def in_order(steps: Sequence[Step]) -> Step:
    """One step made of several."""

    def whole() -> None:
        for step in steps:
            step()

    vars(whole)["parts"] = list(steps)  # if all are launches, the harness need not trace it to learn what it runs
    return whole
