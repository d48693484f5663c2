"""Runs the `gemm` probe on drawn shapes, and sums up how it stands against cuBLAS."""

import statistics
import sys
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gpuprobe.harness.device.bundle import framework_versions
from gpuprobe.harness.measuring.case import new_run_info
from gpuprobe.harness.records import Case, Description, Run
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.plan import Request
from gpuprobe.harness.running.worker.job import Setup
from gpuprobe.harness.running.worker.runner import Runner
from gpuprobe.harness.store.database import Store
from tools.gemm.shapes import draw

ROWS = [
    ("autotuned", "vs_cublaslt"),
    ("autotuned", "vs_cublaslt_serial"),
    ("tuned", "vs_cublaslt"),
    ("tuned", "vs_cublas"),
]


def progress(_: object, case: Case) -> None:
    ratios = (f"{name}={one.value:.3f}" for name, one in case.figures.items() if name.startswith("vs_"))
    print(*case.params.values(), case.status, *ratios, case.notes.get("design", case.reason), file=sys.stderr)


def stored(cases: Sequence[Hashable], label: str, db: Path) -> Run:
    [run] = Runner(Store(db, writable=True), Setup(), label).run([Request(load_probe("gemm"), cases)], progress)
    return run


def store_each(
    cases: Iterable[Case], name: str, about: Description, bundle: dict[str, Any], label: str, db: Path
) -> None:
    """For cases that need PyTorch, and so are no probe's. They make one run, without their kernels."""
    store, bundle = Store(db, writable=True), bundle | {"software": bundle["software"] | framework_versions()}
    store.start_run(run := Run(replace(new_run_info(name, bundle), label=label), about, bundle))
    for position, case in enumerate(cases):
        store.add_case(run.info.id, position, replace(case, kernels=()), {})
        progress(name, case)
    store.finish_run(run.info.id, [])


def measured(seed: int, count: int, cache: str, db: Path) -> Run:
    axes, kernels = load_probe("gemm").axes, ("tuned", "autotuned")
    cases = [axes(kernel, "bf16", *shape, cache) for shape in draw(seed, count) for kernel in kernels]
    return stored(cases, f"shapes-of-seed-{seed}", db)


def shape_of(case: Case) -> str:
    return "{m} x {n} x {k}".format(**case.params)


def table(run: Run) -> str:
    lines = [f"{run.info.device}, driver {run.info.driver}", ""]
    lines += ["| kernel | figure | shapes | geometric mean | under 1 | worst | worst shape |", "|---" * 7 + "|"]
    for kernel, metric in ROWS:
        ratios = {
            shape_of(case): case.figures[metric].value
            for case in run.cases
            if case.status == "ok" and case.params["kernel"] == kernel
        }
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        losses = sum(ratio < 1 for ratio in ratios.values())
        lines.append(f"| {kernel} | {metric} | {len(ratios)} | {mean:.3f} | {losses} | {ratios[worst]:.3f} | {worst} |")
    if lacking := sum(case.status != "ok" for case in run.cases):
        lines += ["", f"{lacking} of {len(run.cases)} cases gave no figure."]
    return "\n".join(lines)
