"""Finds the fastest of a few designs by timing them."""

from collections.abc import Iterable, Sequence

from gpuprobe.harness.spec import Gpu
from gpuprobe.probes.gemm._burst import finalists, heat, winner
from gpuprobe.probes.gemm._matrices import Matrix, Operands, output
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._launch import OurGemm
from gpuprobe.probes.gemm.sm90._settings import other_settings, without_overlap
from gpuprobe.probes.gemm.sm90._tuning import LONG_FLOP

_VARIED_FINALISTS = 2


def searched(gpu: Gpu, designs: Sequence[Design], operands: Operands) -> tuple[OurGemm, OurGemm]:
    """The fastest with overlapped launches, and the fastest without."""
    problem, c = operands.problem, output(gpu, operands.problem)
    is_long = problem.flop >= LONG_FLOP

    def built(entrants: Iterable[Design], c: Matrix) -> list[OurGemm]:
        return [OurGemm(gpu, design, operands, c) for design in entrants]

    close = [designs[index] for index in finalists(heat(gpu, [one.steps for one in built(designs, c)]))]
    others = [
        other for design in close[: 1 if is_long else _VARIED_FINALISTS] for other in other_settings(problem, design)
    ]
    final = built([*close, *others], c)
    best = final[winner(gpu, [one.steps for one in final])]
    serial = built(dict.fromkeys(map(without_overlap, [best.design, *close * (not is_long)])), output(gpu, problem))
    times = heat(gpu, [one.steps for one in serial])
    return best, serial[min(times, key=times.__getitem__)]
