"""Finds the fastest of a few designs by timing them."""

from collections.abc import Iterable, Sequence

from gpuprobe.harness.spec import Gpu
from gpuprobe.probes.gemm._burst import LONG_FLOP, finalists, heat, winner
from gpuprobe.probes.gemm._matrices import Matrix, Operands, output
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._launch import OurGemm
from gpuprobe.probes.gemm.sm90._settings import other_settings, without_overlap

_VARIED_FINALISTS = 2
_LATE_FLOP = 5e9  # in a shorter product, a late launch loses more than it can gain


def searched(gpu: Gpu, designs: Sequence[Design], operands: Operands) -> tuple[OurGemm, OurGemm]:
    """The fastest with overlapped launches, and the fastest without."""
    problem, c = operands.problem, output(gpu, operands.problem)
    is_long = problem.flop >= LONG_FLOP

    def built(entrants: Iterable[Design], c: Matrix) -> list[OurGemm]:
        return [OurGemm(gpu, design, operands, c) for design in entrants]

    # Blocks that are in no cluster share rows with their neighbours, whom only a late launch keeps in place.
    late = [design.but(early=False) for design in designs if design.cluster == 1 and problem.flop >= _LATE_FLOP]
    entrants = [*designs, *late]
    times = heat(gpu, [one.steps for one in built(entrants, c)], problem.flop)
    close = [entrants[index] for index in finalists(times)]
    others = [
        other for design in close[: 1 if is_long else _VARIED_FINALISTS] for other in other_settings(problem, design)
    ]
    final = built([*close, *others], c)
    best = final[winner(gpu, [one.steps for one in final], problem.flop)]
    serial = built(dict.fromkeys(map(without_overlap, [best.design, *close * (not is_long)])), output(gpu, problem))
    times = heat(gpu, [one.steps for one in serial], problem.flop)
    return best, serial[min(times, key=times.__getitem__)]
