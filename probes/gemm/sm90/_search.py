"""Finds the fastest of a few designs by timing them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuprobe.harness.spec import Gpu
from gpuprobe.probes.gemm._burst import finalists, heat, winner
from gpuprobe.probes.gemm._matrices import Matrix, Operands, output
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._launch import OurGemm
from gpuprobe.probes.gemm.sm90._settings import other_settings

_LONG_FLOP = 1e11  # from here on, an early and a late launch differ too little for a heat to tell
_VARIED_FINALISTS = 2


def searched(gpu: Gpu, designs: Sequence[Design], operands: Operands) -> tuple[OurGemm, OurGemm]:
    """The fastest with overlapped launches, and the fastest without."""
    problem, c = operands.problem, output(gpu, operands.problem)
    is_long = problem.flop >= _LONG_FLOP

    def best_of(close: Iterable[Design], c: Matrix) -> OurGemm:
        contenders = [OurGemm(gpu, design, operands, c) for design in close]
        return contenders[winner(gpu, [one.steps for one in contenders])]

    def other_launch(design: Design) -> Design:
        return replace(design, early=not design.early)

    entrants = [*designs, *(() if is_long else map(other_launch, designs))]
    built = [OurGemm(gpu, design, operands, c) for design in entrants]
    times = heat(gpu, [one.steps for one in built])
    close = [entrants[index] for index in finalists(times)]
    for design in close[:_VARIED_FINALISTS]:
        close += [*other_settings(problem, gpu.card, design), *[other_launch(design)] * is_long]
    # A late launch places its blocks as a plain one does.
    plain = finalists({index: own for index, own in times.items() if is_long or not entrants[index].early})
    serial = (replace(entrants[index], overlap=False) for index in plain)
    return best_of(close, c), best_of(serial, output(gpu, problem))
