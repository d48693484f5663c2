"""What does a GEMM lose when its size is not a whole number of tiles, and to which cause?

One kernel with 128 x 128 tiles multiplies three TF32 problems in turn. The first is the size as given. The
second is the same data padded with zeros to whole tiles: the same tiles and multiplies, but no edges. The
third has the padded depth, and just enough more tiles to fill the last wave. The time of one useful FLOP, over
that of the third problem, is then exactly the product of three factors: boundary handling (the first time over
the second), padded work (the FLOP issued over those asked for), and wave quantisation (the second problem's
time for a tile over the third's). Beside them, on the size as given, run the same kernel with its edge tiles
pulled in to overlap their neighbours, the tuned kernel, and cuBLAS. Rows are padded to 16 bytes, as TMA
requires, which is all that 30 cubed needs.

A wave is one tile for each SM. Below one wave, the third factor is simply that of idle SMs, and nears the number of SMs
when there is one tile. Below one tile, the padded problem moves more bytes, and the first factor can be under 1. Each
factor is good to a few percent, but the first ranged from 1.02 to 1.16 between runs at 1440 cubed.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes.gemm._burst import BURST
from gpuprobe.probes.gemm._cublas import CublasGemm, cublas
from gpuprobe.probes.gemm._matrices import VERIFY_KERNELS, Operands, Problem, normal, normal_operands, round_up
from gpuprobe.probes.gemm.sm90._design import PIECE_BYTES, Design
from gpuprobe.probes.gemm.sm90._launch import OurGemm
from gpuprobe.probes.gemm.sm90._tuning import tuned

TILE = 128
NOISE = 0.03
# The ring is the same for all three problems, so that it is not a fourth cause.
FIXED = Design(TILE, TILE, stages=4, band=8)
CAUSES = {"boundary": "boundary handling", "padded_work": "padded work", "quantisation": "wave quantisation"}


@dataclass(frozen=True)
class Case:
    """size: M, N and K of the TF32 product"""

    size: int = gp.between(1, 8192, default=1440, sweep=(30, 80, 200, 512, 1440, 1536, 2048))

    @property
    def problem(self) -> Problem:
        return Problem("tf32", self.size, self.size, self.size)


PROBE = gp.define(Case)
PROBE.quick()
PROBE.metric("micros", title="as given", least_change=NOISE)
PROBE.metric("padded_micros", least_change=NOISE)
PROBE.metric("pulled_in_micros", least_change=NOISE)
PROBE.metric("tflops", title="128x128", least_change=NOISE)
PROBE.metric("full_tflops", title="in full waves", least_change=NOISE)
PROBE.metric("tuned_tflops", least_change=NOISE)
PROBE.metric("cublas_tflops", title="cuBLAS", least_change=NOISE)
for name, title in zip(CAUSES, ("time over zero-padded", "padded work", "idle SMs in the last wave"), strict=True):
    PROBE.metric(name, unit="x", title=title, decimals=3, least_change=NOISE)
PROBE.table("What slows a useful FLOP", rows="size", show=("waves", *CAUSES))
PROBE.table("Useful work", rows="size", show=("tflops", "full_tflops", "tuned_tflops", "cublas_tflops", "tuned"))
PROBE.table("Three ways to handle the edges", rows="size", show=("micros", "padded_micros", "pulled_in_micros"))
PROBE.plot("128 x 128 tiles: as given, and in full waves", x="size", y="tflops", kind="bar", baseline="full_tflops")
PROBE.plot("The tuned kernel, in TF32", x="size", y="tuned_tflops", kind="bar", log_y=True, baseline="cublas_tflops")


def padded_to_tiles(problem: Problem) -> Problem:
    depth = round_up(problem.k, PIECE_BYTES // problem.element_bytes)
    return Problem(problem.dtype, round_up(problem.m, TILE), round_up(problem.n, TILE), depth)


def grown_to_waves(padded: Problem, sm_count: int) -> Problem:
    """The squarest problem of the same depth and the same number of waves, all of them full."""
    tiles = round_up(FIXED.tiling(padded).patches, sm_count)
    rows = max(rows for rows in range(1, math.isqrt(tiles) + 1) if tiles % rows == 0)
    return Problem(padded.dtype, rows * TILE, tiles // rows * TILE, padded.k)


def zero_padded(gpu: gp.Gpu, padded: Problem, size: int) -> Operands:
    filled = np.where(np.arange(padded.m) < size, size, 0)
    a, b = (normal(gpu, padded.dtype, padded.m, padded.k, seed, filled) for seed in range(2))
    return Operands(gpu, a, b)


@PROBE.kernel
def kernels(case: Case, target: gp.Target) -> list[gp.Kernel]:
    problem = case.problem
    fixed = [*FIXED.kernels(problem), *FIXED.kernels(padded_to_tiles(problem))]
    return [*fixed, *tuned(problem, target).kernels(problem), *VERIFY_KERNELS]


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    problem, padded = case.problem, padded_to_tiles(case.problem)
    full, best = grown_to_waves(padded, gpu.card.sm_count), tuned(problem, gpu.card)
    operands = normal_operands(gpu, problem)
    ours = OurGemm(gpu, FIXED, operands)
    rivals: dict[str, OurGemm | CublasGemm] = {
        "padded": OurGemm(gpu, FIXED, zero_padded(gpu, padded, case.size)),
        "pulled-in": OurGemm(gpu, replace(FIXED, pulled_in=True), operands),
        "full-waves": OurGemm(gpu, FIXED, normal_operands(gpu, full)),
        "tuned": OurGemm(gpu, best, operands),
        "cublas": CublasGemm(gpu, operands),
    }

    def check() -> None:
        for contender in (ours, *rivals.values()):
            contender.check()

    def figures(timed: gp.Timed) -> gp.Figures:
        as_padded, as_full = timed.rivals["padded"], timed.rivals["full-waves"]
        return {
            "full_tflops": as_full.tflops(full.flop, per_sm_clock=gpu.card.rates.tensor.get("tf32")),
            "boundary": timed.seconds / as_padded.seconds,
            "padded_work": padded.flop / problem.flop,
            "quantisation": (as_padded.seconds / padded.flop) / (as_full.seconds / full.flop),
        }

    notes = {"waves": f"{FIXED.tiling(problem).patches / gpu.card.sm_count:.2f}", "tuned": str(best)}
    notes["cublas"] = cublas(gpu).version
    return gp.Trial(
        ours.steps,
        check=check,
        flop=problem.flop,
        peak="tensor.tf32",
        figures=figures,
        timer=BURST,
        rivals={name: rival.steps for name, rival in rivals.items()},
        notes=notes,
    )


def extremes_at_1440(results: gp.Results) -> tuple[float, float]:
    """The least and most that the time at 1440 cubed may be, over its median. Both are 1 if it was steady.

    Bursts of that size can fall on two levels, and the median is then whichever came up more often.
    """
    timing = results.best_case("micros", size=1440).timing
    if not timing or timing.high <= (1 + NOISE) * timing.low:
        return 1, 1
    return timing.low / timing.median, timing.high / timing.median


def span(form: str, values: Iterable[float]) -> str:
    return " to ".join(dict.fromkeys(form.format(value) for value in sorted(values)))


@PROBE.finding
def causes_at_1440(results: gp.Results) -> str:
    factors = {name: [results.value(name, size=1440)] * 2 for name in CAUSES}
    factors["boundary"] = [factors["boundary"][0] * time for time in extremes_at_1440(results)]
    first, *others = order = sorted(factors, key=factors.__getitem__, reverse=True)
    leads = all(factors[first][0] > (1 + NOISE) * factors[other][1] for other in others)
    advice = f"Look at {CAUSES[first]} first." if leads else "No one cause stands out."
    listed = ", ".join(f"{CAUSES[name]} {span('{:.2f}x', factors[name])}" for name in order)
    slowdown = span("{:.2f}x", map(math.prod, zip(*factors.values(), strict=True)))
    return (
        f"{advice} At 1440 cubed in 128 x 128 tiles, a useful FLOP takes {slowdown} as long "
        f"as in whole tiles that keep every SM busy: {listed}. A wave is one tile for each SM, so quantisation is the "
        "cost of a last wave that is part empty. Padded work is the arithmetic on the unused part of edge tiles."
    )


@PROBE.finding
def neighbouring_sizes(results: gp.Results) -> str:
    times = extremes_at_1440(results)
    share = span("{:.0%}", (results.ratio("tflops", size=(1440, 1536)) / time for time in times))
    edges = span("{:+.0%}", (results.value("boundary", size=1440) * time - 1 for time in times))
    pulled_in = results.value("pulled_in_micros", size=1440) / results.value("padded_micros", size=1440)
    return (
        f"1440 cubed runs at {share} of the rate of 1536 cubed. Against the same data in whole tiles, its edges change "
        f"its time by {edges}, or by {pulled_in - 1:+z.0%} with the edge tiles pulled in to overlap their neighbours."
        + " The ranges are of bursts that disagreed."
        * (times != (1, 1))
    )


@PROBE.finding
def below_one_wave(results: gp.Results) -> str:
    small = [case for case in results.cases("quantisation") if float(case.notes["waves"]) < 0.5]
    if not small:
        return ""
    idle = ", ".join(f"{case.figures['quantisation'].value:.0f} at {case.params['size']} cubed" for case in small)
    unpadded = [str(case.params["size"]) for case in small if case.figures["boundary"].value < 1 - NOISE]
    return f"Where the tiles leave most SMs idle, that alone divides the rate by {idle}." + (
        f" Do not pad {' or '.join(unpadded)} cubed to whole tiles, which is slower." if unpadded else ""
    )


@PROBE.finding
def fitting_the_tile(results: gp.Results) -> str:
    case = results.best_case("tuned_tflops", size=1440)
    fixed, fitted, theirs = (case.figures[name].value for name in ("tflops", "tuned_tflops", "cublas_tflops"))
    before = span("{:.0f}", (fixed / time for time in extremes_at_1440(results)))
    return (
        f"At 1440 cubed the tuned kernel ({case.notes['tuned']}, with overlapped launches) reaches {fitted:.0f} "
        f"TFLOP/s, against {before} in 128 x 128 tiles and {theirs:.0f} for cuBLAS."
    )
