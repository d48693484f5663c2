"""Measures the GEMM against each of its goals, on drawn shapes. Never run on a card."""

import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from gpuprobe.harness.records import Case
from gpuprobe.probes.gemm._matrices import SCALE_BLOCK, round_up
from gpuprobe.probes.gemm.sm90 import gemm
from tools.gemm import deepgemm
from tools.gemm.shapes import draw
from tools.gemm.table import progress, shape_of, stored

LONG_FLOP = 1e10
_SUSTAINED_FLOP = 1e11  # a graph of shorter products ends so soon that the host leaves the card idle
_RIVAL_JOULES = ("cublas_card_joules", "heuristic_card_joules", "deepgemm_card_joules")


class Goal(NamedTuple):
    title: str
    cases: Sequence[gemm.Case]
    ratio: Callable[[dict[str, float]], float]  # of a case's figures; KeyError if it lacks one
    mean: float = 0  # 0 for a row that only informs
    worst: float = 0


def goals(seed: int, count: int, cache: Literal["warm", "cold"], has_deepgemm: bool) -> list[Goal]:
    """The slower rows take fewer shapes. DeepGEMM's have whole blocks in N and K, as models' layers do."""

    def cases(count: int) -> list[gemm.Case]:
        return [gemm.Case("autotuned", "bf16", *shape, cache) for shape in draw(seed, count)]

    def is_long(case: gemm.Case) -> bool:
        return case.problem.flop >= LONG_FLOP

    def over_cublaslt(found: dict[str, float]) -> float:
        return found["vs_cublaslt"]

    def over_both(found: dict[str, float]) -> float:
        return min(found["vs_cublaslt"], found["vs_deepgemm"])

    def by_joules(found: dict[str, float]) -> float:
        return min(found[name] for name in _RIVAL_JOULES[: 2 + has_deepgemm]) / found["card_joules"]

    plain, layers = cases(count), [one for one in cases(10 * count) if one.n % SCALE_BLOCK == one.k % SCALE_BLOCK == 0]
    fused = [replace(one, epilogue="bias-gelu") for one in plain[: max(1, count // 3)]]
    sustained = [replace(one, mode="sustained") for one in layers if one.problem.flop >= _SUSTAINED_FLOP]
    sustained = sustained[: max(1, count // 10)]
    scaled = [replace(one, dtype="e4m3", scales="block", m=round_up(one.m, 4)) for one in layers]
    scaled = list(dict.fromkeys(scaled))[: max(1, count // 5)]
    return [
        Goal("Over the best of cuBLASLt", plain, over_cublaslt, 1.16, 0.99),
        Goal("The same, from 10 GFLOP", list(filter(is_long, plain)), over_cublaslt, 1.06),
        Goal("Sustained, over the better of cuBLASLt and DeepGEMM", sustained, over_both, 1.05),
        Goal("Sustained, over cuBLASLt alone", sustained, over_cublaslt),
        Goal("Sustained, the thriftiest rival's joules over ours", sustained, by_joules),
        Goal("With bias and GELU, over cuBLASLt's fused epilogue", fused, over_cublaslt, 1.10),
        Goal("Block-scaled FP8, over DeepGEMM", scaled, lambda found: found["vs_deepgemm"], 1.05),
        Goal("Block-scaled FP8, over cuBLASLt", scaled, over_cublaslt),
    ]


def row(goal: Goal, measured: Sequence[Case]) -> str:
    """A goal is met only if every one of its shapes gave a figure."""
    ratios = {}
    for case in measured:
        if case.status == "ok" and any(vars(one) == case.params for one in goal.cases):
            with suppress(KeyError):
                ratios[shape_of(case)] = goal.ratio({name: one.value for name, one in case.figures.items()})
    wanted = f"{goal.mean:.2f}" * bool(goal.mean) + f"; worst {goal.worst:.2f}" * bool(goal.worst)
    cells = ["", "", "", wanted, "not measured"]
    if ratios:
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        verdict = "met" if mean >= goal.mean and ratios[worst] >= goal.worst else "missed"
        verdict = "incomplete" if len(ratios) < len(goal.cases) else verdict * bool(goal.mean)
        cells = [f"{mean:.3f}", f"{ratios[worst]:.3f}", worst, wanted, verdict]
    return f"| {' | '.join([goal.title, f'{len(ratios)} of {len(goal.cases)}', *cells])} |"


def table(seed: int, count: int, cache: Literal["warm", "cold"], db: Path) -> str:
    has_deepgemm = deepgemm.is_installed()
    wanted = goals(seed, count, cache, has_deepgemm)
    cases = list(dict.fromkeys(case for goal in wanted for case in goal.cases))
    beside = [one for one in cases if has_deepgemm and (one.mode == "sustained" or one.problem.is_scaled)]
    run = stored([one for one in cases if one not in beside], f"goals-of-seed-{seed}", db)
    measured = list(run.cases)
    for case in deepgemm.measured(beside) if beside else ():
        progress(None, case)
        measured.append(case)
    lines = [f"{run.info.device}, driver {run.info.driver}" + ", without DeepGEMM" * (not has_deepgemm), ""]
    lines += ["| figure | shapes | geometric mean | worst | worst shape | goal | verdict |", "|---" * 7 + "|"]
    return "\n".join([*lines, *(row(goal, measured) for goal in wanted)])


def rows_of_pytorch(seed: int) -> list[str]:
    """From a process of their own, since PyTorch may be absent or may fault."""
    command = [sys.executable, "-m", "tools.gemm.decode", str(seed)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True) if find_spec("torch") else None
    lines = done.stdout.splitlines() if done else []
    if not done or done.returncode:
        lines.append(f"| The goals of gpuprobe.torch |  |  |  |  |  | {'incomplete' if lines else 'not measured'} |")
    return lines
