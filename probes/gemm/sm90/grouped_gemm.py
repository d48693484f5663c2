"""What does a mixture-of-experts layer gain from one launch that reads its group sizes on the device?

The rows of A are sorted into uneven groups, one for each expert, and each group is multiplied by that expert's BF16
weights. A router leaves the sizes in device memory. Our kernel reads them there. cuBLAS needs them on the host, both
for a loop of `cublasGemmEx` calls and for `cublasGemmGroupedBatchedEx`. With `clock=wall` the host times a layer from
its first call until the GPU is idle, and cuBLAS's two ways start by copying the sizes and waiting for them. With
`clock=gpu` cuBLAS is given the sizes for free, and only the GPU's work is timed. What the ratios lose from the first
clock to the second is the host's part: the round trip and the calls, which no case tells apart. The calls are made
through ctypes with their arguments prepared. Every element of all three results is checked against FP64.
"""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes.gemm._burst import BURST
from gpuprobe.probes.gemm._cublas import cublas
from gpuprobe.probes.gemm._cublas_grouped import CublasGrouped, CublasLoop
from gpuprobe.probes.gemm._matrices import VERIFY_KERNELS, Operands, Problem, normal, require_memory
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._launch import OurGemm

LAYER = ("experts", "rows", "n", "k")
WALL = replace(BURST, host=True, rest=0.001, deadline=0.1)


@dataclass(frozen=True)
class Case:
    """
    experts: the groups, each with n x k weights of its own
    rows: of all groups together, which is tokens times the experts that each token visits
    clock=wall: the host's time for a layer, with cuBLAS reading the sizes back first
    clock=gpu: the GPU's time alone, with cuBLAS knowing the sizes
    """

    experts: int = gp.between(1, 1024, default=16)
    rows: int = gp.between(1, 1 << 20, default=256)
    n: int = gp.between(8, 1 << 16, default=1536)
    k: int = gp.between(8, 1 << 16, default=2048)
    clock: Literal["wall", "gpu"] = "wall"

    @property
    def problem(self) -> Problem:
        return Problem("bf16", self.rows, self.n, self.k)

    @property
    def design(self) -> Design:
        """Small groups only stream their weights. Large ones want the widest tile."""
        mean = self.rows / self.experts
        return Design(*((64, 128) if mean <= 32 else (128, 128) if mean <= 128 else (128, 256)), table="groups")


PROBE = gp.define(Case, times_host=True)
# The first projection of Qwen3-30B-A3B, on one card of eight and on one alone, and of Mixtral 8x7B on one card of four.
PROBE.cases(experts=16, rows=(256, 8192), clock=gp.EVERY)
PROBE.cases(experts=128, rows=2048, clock=gp.EVERY)
PROBE.cases(experts=8, rows=4096, n=7168, k=4096, clock=gp.EVERY)
PROBE.quick()
PROBE.metric("micros", title="ours", least_change=0.05)
PROBE.metric("loop_micros", least_change=0.05)
PROBE.metric("grouped_micros", least_change=0.05)
PROBE.metric("vs_loop", least_change=0.05)
PROBE.metric("vs_grouped", least_change=0.05)
PROBE.table("One launch beside cuBLAS's two ways", rows=(*LAYER, "clock"), lead="sizes")
PROBE.plot("Speed over a loop of cuBLAS calls", x="rows", y="vs_loop", series="clock", kind="bar")


def group_sizes(experts: int, rows: int) -> list[int]:
    """Each row picks an expert. The experts' popularity is log-normal, so some get several times the mean."""
    rng = np.random.default_rng(0)
    popularity = rng.lognormal(sigma=0.7, size=experts)
    return [int(size) for size in rng.multinomial(rows, popularity / popularity.sum())]


@functools.lru_cache(maxsize=1)
def operands_of(gpu: gp.Gpu, problem: Problem, experts: int) -> Operands:
    require_memory(gpu, problem, experts)
    a, b = (normal(gpu, "bf16", rows, problem.k, seed) for seed, rows in enumerate((problem.m, experts * problem.n)))
    return Operands(gpu, a, b, group_sizes(experts, problem.m))


@PROBE.kernel
def kernels(case: Case, target: gp.Target) -> list[gp.Kernel]:
    return [*case.design.kernels(case.problem), *VERIFY_KERNELS]


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    operands = operands_of(gpu, case.problem, case.experts)
    sizes = gpu.upload(np.array(operands.sizes, np.int32))
    ours = OurGemm(gpu, case.design, operands, sizes=sizes)
    rivals: dict[str, CublasLoop | CublasGrouped] = {
        "loop": CublasLoop(gpu, operands),
        "grouped": CublasGrouped(gpu, operands),
    }

    def layer(*steps: gp.Step) -> gp.Step:
        if case.clock == "gpu":
            return steps[-1]
        return lambda: [step() for step in (*steps, gpu.synchronize)]

    def check() -> None:
        for contender in (ours, *rivals.values()):
            contender.check()

    return gp.Trial(
        layer(*ours.steps),
        check=check,
        timer=WALL if case.clock == "wall" else BURST,
        rivals={name: layer(lambda: gpu.download(sizes), rival.multiply) for name, rival in rivals.items()},
        notes={"sizes": f"{min(operands.sizes)} to {max(operands.sizes)}", "cublas": cublas(gpu).version},
    )


@PROBE.finding
def against_the_loop(results: gp.Results) -> str:
    wall, alone = (results.values("vs_loop", clock=clock) for clock in ("wall", "gpu"))
    advice = "Multiply all experts in one launch" if max(wall) > 1.05 else "One launch for all experts gains nothing"
    return (
        f"{advice}: by the layer, it runs at {min(wall):.1f}x to {max(wall):.1f}x the speed of reading the sizes back "
        f"and looping over cuBLAS, and at {min(alone):.1f}x to {max(alone):.1f}x on the GPU alone."
    )


@PROBE.finding
def against_the_grouped_call(results: gp.Results) -> str:
    wall, alone = (results.values("vs_grouped", clock=clock) for clock in ("wall", "gpu"))
    return (
        f"Beside cuBLAS's grouped call, one launch runs at {min(wall):.2f}x to {max(wall):.2f}x with the round trip, "
        f"and at {min(alone):.2f}x to {max(alone):.2f}x on the GPU alone."
    )
