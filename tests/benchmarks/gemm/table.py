"""Runs the `gemm` probe on drawn shapes, and sums up how it stands against cuBLAS."""

import statistics
import sys

from gpuprobe.harness.catalog import load_probe
from gpuprobe.harness.plan import Request
from gpuprobe.harness.store.database import Store
from gpuprobe.harness.worker.job import Setup
from gpuprobe.harness.worker.runner import Runner
from tests.benchmarks.gemm.shapes import draw

ROWS = [
    ("autotuned", "vs_cublaslt"),
    ("autotuned", "vs_cublaslt_serial"),
    ("tuned", "vs_cublaslt"),
    ("tuned", "vs_cublas"),
]


def measured(seed, count, cache, db):
    probe = load_probe("gemm")
    shapes = draw(seed, count)
    cases = [probe.axes(kernel, "bf16", *shape, cache) for shape in shapes for kernel in ("tuned", "autotuned")]

    def progress(_, case):
        ratios = (f"{name}={one.value:.3f}" for name, one in case.figures.items() if name.startswith("vs_"))
        print(*case.params.values(), case.status, *ratios, case.notes.get("design", case.reason), file=sys.stderr)

    [run] = Runner(Store(db, writable=True), Setup(), f"shapes-of-seed-{seed}").run([Request(probe, cases)], progress)
    return run


def table(run):
    lines = [f"{run.info.device}, driver {run.info.driver}", ""]
    lines += ["| kernel | figure | shapes | geometric mean | under 1 | worst | worst shape |", "|---" * 7 + "|"]
    for kernel, metric in ROWS:
        ratios = {
            "{m} x {n} x {k}".format(**case.params): case.figures[metric].value
            for case in run.cases
            if case.status == "ok" and case.params["kernel"] == kernel
        }
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        losses = sum(ratio < 1 for ratio in ratios.values())
        lines.append(f"| {kernel} | {metric} | {len(ratios)} | {mean:.3f} | {losses} | {ratios[worst]:.3f} | {worst} |")
    if lacking := sum(case.status != "ok" for case in run.cases):
        lines += ["", f"{lacking} of {len(run.cases)} cases gave no figure."]
    return "\n".join(lines)
