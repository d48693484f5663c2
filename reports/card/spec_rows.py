"""The rows of the spec card, and where each one's measured figure comes from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuprobe.harness.records import Run
from gpuprobe.harness.records.readings import Found, Reading, find


class Row(NamedTuple):
    key: str  # of the vendor figure and of the queried one
    title: str
    readings: Sequence[Reading] = ()
    decimals: int | None = 0

    def measured(self, runs: Sequence[Run]) -> Found | None:
        """The highest of its readings."""
        found = [one for reading in self.readings if (one := find(reading, runs))]
        return max(found, key=lambda one: one.value, default=None)


def _of(probe: str, metric: str, **where: Any) -> Reading:
    return Reading(probe, metric, where)


def _fma(key: str, title: str, variant: str) -> Row:
    return Row(key, title, [_of("half2-throughput", "tflops", variant=variant, op="fma")], 1)


def _tensor(dtype: str, title: str, *, sparse: bool = False) -> Row:
    readings = [] if dtype == "e2m1" else [_of("mma-sync", "tflops", dtype=dtype, sparse=sparse)]
    if dtype in _TENSOR_TYPES:
        # Zeros draw less power, and so run at a clock that real data never sees.
        readings.append(_of("wgmma-ptx", "tflops", dtype=dtype, sparse=sparse, data="random"))
    if dtype != "f64" and not sparse:
        readings.append(_of("tcgen05-mma", "tflops", dtype=dtype.replace("e2m1", "nvfp4")))
    return Row(f"{'sparse' if sparse else 'tensor'}_{dtype}", title + ", 2:4 sparse" * sparse, readings, 1)


_TENSOR_TYPES = {"tf32": "TF32", "f16": "FP16", "bf16": "BF16", "e4m3": "FP8", "s8": "INT8"}

SECTIONS: Mapping[str, Sequence[Row]] = {
    "Architecture": [
        Row("sm_count", "SMs"),
        Row("f32_lanes_per_sm", "FP32 lanes per SM"),
        Row("tensor_cores_per_sm", "Tensor cores per SM"),
        Row(
            "boost_mhz",
            "Boost clock (MHz)",
            [Reading("half2-throughput", "tflops", {"variant": "f32", "op": "fma"}, part="sm_clock_mhz")],
        ),
        Row(
            "tensor_mhz",
            "Clock under sustained tensor load (MHz)",
            [_of("wgmma-ptx", "clock_mhz", mode="sustained", data="random")],
        ),
        Row("warps_per_sm", "Warps per SM"),
        Row("blocks_per_sm", "Blocks per SM"),
        Row("warp_size", "Threads per warp"),
        Row("registers_per_sm", "Registers per SM"),
        Row("registers_per_thread", "Registers per thread"),
        Row("power_w", "Power limit (W)"),
    ],
    "Memory and links": [
        Row("memory_gb", "Memory (GiB)", decimals=1),
        Row(
            "dram_gb_per_s",
            "Memory bandwidth (GB/s)",
            [
                _of("cache-hint", "gb_per_s", regime="dram"),
                _of("tma-ptx", "gb_per_s", direction="load", source="dram"),
                _of("memory-bandwidth", "gb_per_s", op="read", level="dram"),
            ],
        ),
        Row("l2_mib", "L2 (MiB)"),
        Row(
            "l2_gb_per_s",
            "L2 bandwidth (GB/s)",
            [_of("cache-hint", "gb_per_s", regime="l2"), _of("memory-bandwidth", "gb_per_s", op="read", level="sweep")],
        ),
        Row("l1_and_shared_kib", "L1 and shared memory per SM (KiB)"),
        Row("l1_kib", "L1 per SM with no carveout, at least (KiB)", [_of("smem-carveout", "l1_kib")]),
        Row("l1_gb_per_s", "L1 bandwidth (GB/s)", [_of("cache-hint", "gb_per_s", regime="l1")]),
        Row("shared_per_sm_kib", "Shared memory per SM (KiB)"),
        Row("shared_per_block_kib", "Shared memory per block (KiB)"),
        Row("default_shared_per_block_kib", "The same, without opting in (KiB)"),
        Row(
            "pcie_gb_per_s",
            "PCIe, both ways (GB/s)",
            [_of("host-transfer", "gb_per_s", memory="pinned", direction="both")],
        ),
        Row("pcie_generation", "PCIe generation"),
        Row("nvlink_gb_per_s", "NVLink, both ways (GB/s)"),
    ],
    "CUDA cores (TFLOP/s)": [
        _fma("f64", "FP64", "f64"),
        _fma("f32", "FP32", "f32"),
        _fma("f16", "FP16", "f16x2"),
        _fma("bf16", "BF16", "bf16x2"),
    ],
    "Tensor cores (TFLOP/s; TOP/s for INT8)": [
        _tensor("f64", "FP64"),
        *(_tensor(dtype, title) for dtype, title in _TENSOR_TYPES.items()),
        _tensor("e2m1", "FP4"),
        *(_tensor(dtype, title, sparse=True) for dtype, title in _TENSOR_TYPES.items()),
    ],
}
ROWS = {row.key: row for rows in SECTIONS.values() for row in rows}
