"""Times many designs on many shapes, and checks each one's product. The rule is fitted to these timings."""

import csv
import dataclasses
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuprobe.harness.build.audit import AuditedKernel
from gpuprobe.harness.build.builder import Builder
from gpuprobe.harness.measuring.backend import Backend
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.worker.job import Setup, open_backend
from gpuprobe.harness.spec import Target
from gpuprobe.probes.gemm._burst import BURST
from gpuprobe.probes.gemm._cublas_lt import CublasLtGemm, default_rival
from gpuprobe.probes.gemm._matrices import VERIFY_KERNELS, Dtype, Problem, normal_operands, output
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._launch import OurGemm
from gpuprobe.probes.gemm.sm90._settings import with_settings
from gpuprobe.probes.gemm.sm90._tuning import ranked, varied
from tools.gemm.shapes import draw

FIELDS = [field.name for field in dataclasses.fields(Design) if field.name not in ("math", "table")]
COLUMNS = ["card", "dtype", "m", "n", "k", "cold", *FIELDS, "micros", "cublas_micros", "cublaslt_micros"]
TURNS = 3
DTYPE_WEIGHTS: dict[Dtype, int] = {"bf16": 16, "e4m3": 3, "tf32": 1}


def problems(seed: int, count: int) -> Iterator[tuple[Problem, bool]]:
    """Each is a problem, and whether its weights are cold. One in five is FP8 or TF32."""
    rng = random.Random(seed)
    for m, n, k in draw(seed, count):
        dtype = rng.choices(list(DTYPE_WEIGHTS), list(DTYPE_WEIGHTS.values()))[0]
        dtype = "bf16" if dtype == "e4m3" and (n % 16 or k % 16) else dtype
        yield Problem(dtype, m, n, k), rng.random() < 0.25 and n * k > 4 << 20


def designs_to_time(problem: Problem, target: Target, is_cold: bool) -> list[Design]:
    """Fewer for a long product. After the model's first few come the best of each family, so that its mistakes show."""
    order, count = [design for design, _ in ranked(problem, target, is_cold)], 20 if problem.flop > 2e11 else 36
    designs = list(dict.fromkeys([*varied(order, 12, 2), *varied(order, count, 1)]))
    designs += [replace(design, early=not design.early) for design in designs[::3]]
    return [with_settings(problem, target, design, is_cold) for design in designs]


def built(builder: Builder, problem: Problem, designs: Sequence[Design]) -> list[AuditedKernel]:
    probe = load_probe("gemm")
    kernels = lambda design, _: [*design.kernels(problem), *VERIFY_KERNELS]  # noqa: E731
    cases = builder.build(replace(probe, spec=replace(probe.spec, kernels=kernels)), designs)
    for case in cases:
        if case.obstacle:
            raise case.obstacle
    return [kernel for case in cases for kernel in case.kernels]


def timings(gpu: Backend, problem: Problem, is_cold: bool, designs: Sequence[Design]) -> Iterator[list[object]]:
    operands = normal_operands(gpu, problem)
    operands = operands.with_cold_weights() if is_cold else operands
    c = output(gpu, problem)
    contenders = [OurGemm(gpu, design, operands, c) for design in designs]
    for one in contenders:
        gpu.poison_outputs()
        one.steps[-1]()
        one.check()
    default, searched = default_rival(gpu, operands), CublasLtGemm(gpu, operands)
    searched.choose_fastest()
    burst = BURST.batch if problem.flop > 2e10 else BURST.batch / 3  # the clock falls only under a heavy load
    *ours, cublas, cublaslt = gpu.race(
        [*(one.steps for one in contenders), default.steps, searched.steps], TURNS, burst
    )
    card = gpu.card.name.removeprefix("NVIDIA ").split()[0]
    shape = problem.dtype, problem.m, problem.n, problem.k
    for design, seconds in zip(designs, ours, strict=True):
        micros = (f"{1e6 * one:.4g}" for one in (seconds, cublas, cublaslt))
        yield [card, *shape, is_cold, *(getattr(design, name) for name in FIELDS), *micros]


def sweep(seed: int, count: int, path: Path) -> None:
    """Adds to the file."""
    gpu, is_new = open_backend(Setup()), not path.exists()
    with Builder(gpu.card, gpu.compile) as builder, path.open("a", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerows([COLUMNS] * is_new)
        for problem, is_cold in problems(seed, count):
            designs = designs_to_time(problem, gpu.card, is_cold)
            with gpu.case(str(problem), built(builder, problem, designs)):
                rows.writerows(timings(gpu, problem, is_cold, designs))
