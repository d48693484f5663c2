"""Times many designs on many shapes, and checks each one's product. The rule is fitted to these timings."""

import csv
import dataclasses
import random
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from gpuprobe.harness.build.audit import AuditedKernel
from gpuprobe.harness.build.builder import Builder
from gpuprobe.harness.measuring.backend import Backend
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.worker.job import Setup, open_backend
from gpuprobe.harness.spec import Target
from gpuprobe.probes.gemm._burst import BURST, LONG_FLOP
from gpuprobe.probes.gemm._cublas_lt import NEAREST_EPILOGUE, CublasLtGemm
from gpuprobe.probes.gemm._matrices import Problem, normal_operands, output, round_up
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._launch import OurGemm
from gpuprobe.probes.gemm.sm90._settings import with_settings
from gpuprobe.probes.gemm.sm90._tuning import ranked, varied
from tools.gemm.shapes import draw

# The rest of a design is as in `BASE`.
FIELDS = [
    *(
        "tile_m",
        "tile_n",
        "swapped",
        "cluster_m",
        "cluster_n",
        "splits",
        "summing",
        "teams",
        "store",
        "depth",
        "stages",
    ),
    *("band", "pulled_in", "turns_back", "streams_weights", "prefetched"),
]
PROBLEM = [field.name for field in dataclasses.fields(Problem)]
COLUMNS = ["card", *PROBLEM, "cold", *FIELDS, "micros", "cublaslt_micros"]
TURNS = 3
_WEIGHTS = {"bf16": 14, "fused": 2, "scaled": 3, "e4m3": 1, "tf32": 2}


def problems(seed: int, count: int) -> Iterator[tuple[Problem, bool]]:
    """Each is a problem, and whether its weights are cold. About a third have another type, an epilogue or scales."""
    rng = random.Random(seed)
    for m, n, k in draw(seed, count):
        [kind] = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        problem = Problem("tf32" if kind == "tf32" else "bf16", m, n, k, "bias-gelu" if kind == "fused" else "none")
        if kind in ("scaled", "e4m3") and n % 16 == k % 16 == 0:  # cuBLASLt refuses the others
            problem = Problem("e4m3", round_up(m, 4), n, k, is_scaled=kind == "scaled")
        yield problem, rng.random() < 0.25 and n * k > 4 << 20


def designs_to_time(problem: Problem, target: Target, is_cold: bool) -> list[Design]:
    """Fewer for a long product. After the model's first few come the best of each family, so that its mistakes show."""
    order, count = [design for design, _ in ranked(problem, target, is_cold)], 14 if problem.flop > LONG_FLOP else 24
    designs = dict.fromkeys([*varied(order, count * 2 // 3, 4), *varied(order, count, 1)])
    return [with_settings(problem, target, design, is_cold) for design in designs]


def built(builder: Builder, problem: Problem, designs: Sequence[Design]) -> list[AuditedKernel]:
    probe = load_probe("gemm")
    kernels = lambda design, _: [*design.kernels(problem), *problem.verify_kernels]  # noqa: E731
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
    rival = CublasLtGemm(gpu, operands.with_epilogue(NEAREST_EPILOGUE.get(problem.epilogue, problem.epilogue)))
    rival.choose_fastest()
    burst = BURST.batch if problem.flop > 2e10 else BURST.batch / 2  # the clock falls only under a heavy load
    *ours, cublaslt = gpu.race([*(one.steps for one in contenders), rival.steps], TURNS, burst)
    card = gpu.card.name.removeprefix("NVIDIA ").split()[0]
    for design, seconds in zip(designs, ours, strict=True):
        micros = (f"{1e6 * one:.4g}" for one in (seconds, cublaslt))
        yield [card, *astuple(problem), is_cold, *(getattr(design, name) for name in FIELDS), *micros]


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
