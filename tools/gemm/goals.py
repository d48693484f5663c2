"""The GEMM's goals, and the measuring of their cases."""

import subprocess
import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from gpuprobe.harness.records import Params
from gpuprobe.probes.gemm._matrices import SCALE_BLOCK, ceil_div, round_up
from gpuprobe.probes.gemm.sm90 import gemm
from tools.gemm import decoders, deepgemm
from tools.gemm.shapes import draw
from tools.gemm.table import stored

LONG_FLOP = 1e10
_SUSTAINED_FLOP = 1e11  # a graph of shorter products ends so soon that the host leaves the card idle
Ratio = Callable[[dict[str, float]], float]  # of a case's figures; KeyError if it lacks one


class Draw(NamedTuple):
    """What decides a table's cases. The label of its runs holds it."""

    seed: int
    shapes: int
    cache: Literal["warm", "cold"]

    def new_label(self) -> str:
        return f"goals {self.seed} {self.shapes} {self.cache} {uuid.uuid4().hex[:8]}"

    @classmethod
    def of(cls, label: str) -> "Draw | None":
        match label.split():
            case ["goals", seed, shapes, cache, _]:
                return cls(int(seed), int(shapes), "cold" if cache == "cold" else "warm")
        return None


class Goal(NamedTuple):
    title: str
    cases: Sequence[Params]
    ratio: Ratio
    mean: float = 0  # with neither of these, a row only informs
    worst: float = 0


def gemm_cases(drawn: Draw) -> tuple[list[gemm.Case], ...]:
    """Plain, fused, scaled and sustained. The slower take fewer shapes, and DeepGEMM's have whole blocks in N and K."""

    def cases(count: int) -> list[gemm.Case]:
        return [gemm.Case("autotuned", "bf16", *shape, drawn.cache) for shape in draw(drawn.seed, count)]

    plain = cases(drawn.shapes)
    layers = [one for one in cases(10 * drawn.shapes) if one.n % SCALE_BLOCK == one.k % SCALE_BLOCK == 0]
    fused = [replace(one, epilogue="bias-gelu") for one in plain]
    scaled = list(dict.fromkeys(replace(one, dtype="e4m3", scales="block", m=round_up(one.m, 4)) for one in layers))
    sustained = [replace(one, mode="sustained") for one in layers if one.problem.flop >= _SUSTAINED_FLOP]
    return plain, *(own[: ceil_div(drawn.shapes, part)] for own, part in ((fused, 3), (scaled, 5), (sustained, 10)))


def goals(drawn: Draw) -> list[Goal]:
    def over(*rivals: str) -> Ratio:
        return lambda found: min(found[f"vs_{rival}"] for rival in rivals)

    def by_joules(found: dict[str, float]) -> float:
        return min(value for name, value in found.items() if name.endswith("_card_joules")) / found["card_joules"]

    cases = gemm_cases(drawn)
    plain, fused, scaled, sustained = ([vars(one) for one in own] for own in cases)
    long = [vars(one) for one in cases[0] if one.problem.flop >= LONG_FLOP]
    steps, bare_steps = (decoders.cases(drawn.seed, timed) for timed in (decoders.STEP, decoders.BARE_STEP))
    calls = decoders.cases(drawn.seed, *decoders.CALLS)
    return [
        Goal("A decode step under a CUDA graph, over PyTorch's own", steps, over("pytorch"), 1.10, 1.0),
        Goal("The same, without attention", bare_steps, over("pytorch")),
        Goal("The host's time for an eager call, F.linear's over ours", calls, over("pytorch"), worst=1 / 1.5),
        Goal("BF16 products, over the best of cuBLASLt", plain, over("cublaslt"), 1.16, 0.99),
        Goal("The same, from 10 GFLOP", long, over("cublaslt"), 1.06),
        Goal("All the BF16 products, with our launches not overlapped", plain, over("cublaslt_serial")),
        Goal("Sustained, over the better of cuBLASLt and DeepGEMM", sustained, over("cublaslt", "deepgemm"), 1.05),
        Goal("Sustained, over cuBLASLt alone", sustained, over("cublaslt")),
        Goal("Sustained, the thriftiest rival's joules over ours", sustained, by_joules),
        Goal("With bias and GELU, over cuBLASLt's fused epilogue", fused, over("cublaslt"), 1.10),
        Goal("Block-scaled FP8, over DeepGEMM", scaled, over("deepgemm"), 1.05),
        Goal("Block-scaled FP8, over cuBLASLt", scaled, over("cublaslt")),
    ]


def measure(drawn: Draw, db: Path) -> None:
    """Each case is stored as it ends, and the slowest come last."""
    label, (plain, fused, scaled, sustained) = drawn.new_label(), gemm_cases(drawn)
    beside_deepgemm = [*scaled, *sustained] if deepgemm.is_installed() else []
    if find_spec("torch"):  # in a process of its own, whose fault would cost only its rows
        subprocess.run([sys.executable, "-m", "tools.gemm.decode", str(drawn.seed), label, db], check=False)
    if alone := [one for one in (*plain, *fused, *scaled, *sustained) if one not in beside_deepgemm]:
        stored(alone, label, db)
    if beside_deepgemm:
        deepgemm.measure(beside_deepgemm, label, db)
