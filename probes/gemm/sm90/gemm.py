"""How fast is a GEMM of our own beside the best that cuBLAS can do, and what is each of its mechanisms worth?

C = A x B^T on N(0,1) data, with both inputs K-contiguous, FP32 sums, and C in the inputs' type (BF16 for FP8). Each
step of the ladder adds one mechanism to the step before. `tuned` takes the design that a cost model ranks first, and
`autotuned` races the model's best few. cuBLAS takes turns with our kernel on the same inputs, in bursts of back-to-back
launches with a rest before each. `vs_cublas` is the time of its default algorithm over ours. `vs_cublaslt` takes the
faster of that and the winner of a race among cuBLASLt's first 16 heuristics. Every winner is timed afresh. From
`overlap` on, a launch may set itself up while the one before it ends (programmatic dependent launch): `cublas_overlaps`
says whether cuBLAS does so too, and the `_serial` ratios have ours turned off. Every element of every result is checked
against an FP64 reference.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import gpuprobe.harness.spec as gp
from gpuprobe.probes.gemm._burst import BURST, LIGHT_BURST, LIGHT_FLOP, SUSTAINED
from gpuprobe.probes.gemm._cublas import CublasRival
from gpuprobe.probes.gemm._cublas_lt import NEAREST_EPILOGUE, CublasLtGemm, default_rival
from gpuprobe.probes.gemm._ladder import CUBE, LARGEST_SIDE, Ladder, changes_up_to, largest_gains
from gpuprobe.probes.gemm._matrices import Dtype, Epilogue, Operands, Problem, difference, normal_operands
from gpuprobe.probes.gemm.sm90._design import MOST_STAGES, Design
from gpuprobe.probes.gemm.sm90._launch import OurGemm
from gpuprobe.probes.gemm.sm90._search import searched
from gpuprobe.probes.gemm.sm90._settings import without_overlap
from gpuprobe.probes.gemm.sm90._tuning import shortlist

LADDER: Ladder = {
    "tma-wgmma": {"stages": 1, "specialised": False, "scheduler": "single", "store": "direct"},
    "pipelined": {"stages": MOST_STAGES},
    "specialised": {"specialised": True},
    "large-tile": {"tile_n": 256},
    "persistent": {"scheduler": "static"},
    "multicast": {"cluster_m": 2},
    "tma-store": {"store": "staged"},
    "tile-order": {"band": 16},
    "deferred-store": {"store": "deferred"},
    "overlap": {"overlap": True},
}
BF16_CUBE: gp.Where = {"dtype": "bf16", **CUBE}
TUNED: gp.Where = {"kernel": "tuned"}
AUTOTUNED: gp.Where = {"kernel": "autotuned"}
SHAPE = ("dtype", "m", "n", "k", "cache")
OF_CUBLAS = ("cublas_overlaps", "cublas_epilogue")


@dataclass(frozen=True)
class Case:
    """
    kernel=tma-wgmma: TMA loads and wgmma on 128 x 128 tiles, with one stage
    kernel=pipelined: adds a ring of stages, so that loads overlap the math
    kernel=specialised: adds a warp that only issues the loads
    kernel=large-tile: widens the tile to 128 x 256
    kernel=persistent: keeps blocks resident, striding through the tiles
    kernel=multicast: two blocks share each load of B
    kernel=tma-store: stores C through shared memory with TMA
    kernel=tile-order: walks the tiles in bands, for reuse in L2
    kernel=deferred-store: stores a tile while the next is summed
    kernel=overlap: adds programmatic dependent launch
    kernel=tuned: a cost model picks the tile, the cluster and the mechanisms for the shape
    kernel=autotuned: the fastest of the model's best few designs, by timing
    cache=warm: every launch reads the same B, which L2 keeps if it can
    cache=cold: launches take turns among copies of B that exceed L2, as a model's weights do
    epilogue=bias: a bias is added to the FP32 sums, for bf16 and f16
    epilogue=bias-gelu: a bias and the exact GELU, against cuBLASLt's tanh form
    epilogue=bias-gelu-tanh: a bias and GELU's tanh form
    epilogue=bias-silu: a bias and SiLU, against cuBLASLt's bias alone
    scales=block: for e4m3, a scale for each 1 x 128 of A and each 128 x 128 of B
    mode=sustained: each contender runs alone for 1.5 s first, and its energy is measured
    """

    kernel: Literal[
        "tma-wgmma",
        "pipelined",
        "specialised",
        "large-tile",
        "persistent",
        "multicast",
        "tma-store",
        "tile-order",
        "deferred-store",
        "overlap",
        "tuned",
        "autotuned",
    ] = "tuned"
    dtype: Dtype = "bf16"
    m: int = gp.between(1, LARGEST_SIDE, default=4096)
    n: int = gp.between(1, LARGEST_SIDE, default=4096)
    k: int = gp.between(1, LARGEST_SIDE, default=4096)
    cache: Literal["warm", "cold"] = "warm"
    epilogue: Epilogue = "none"
    scales: Literal["none", "block"] = "none"
    mode: Literal["burst", "sustained"] = "burst"

    def __post_init__(self) -> None:
        if self.problem.is_scaled and self.kernel in LADDER:  # the problem refuses what else cannot be combined
            raise ValueError("block scales need the tuned or the autotuned kernel")

    @property
    def problem(self) -> Problem:
        return Problem(self.dtype, self.m, self.n, self.k, self.epilogue, self.scales == "block")


PROBE = gp.define(Case)
PROBE.cases(kernel=gp.EVERY)
PROBE.pinned_cases(Case("autotuned", m=8192, n=8192, k=8192))
PROBE.cases(*(Case(m=side, n=side, k=side) for side in (8192, 2048)))
PROBE.cases(*(Case(dtype="tf32", m=side, n=side, k=side) for side in (80, 200, 512, 1440, 1536, 2048, 4096)))
PROBE.cases(Case(m=32, n=8192, k=8192), Case(m=128, n=128, k=32768))
PROBE.pinned_cases(
    *(Case("autotuned", "bf16", *shape) for shape in ((6000,) * 3, (200, 1280, 8192), (4608, 256, 4480)))
)
PROBE.pinned_cases(Case("autotuned", m=32, n=8192, k=8192, cache="cold"))
PROBE.pinned_cases(*(Case("autotuned", "e4m3", *shape) for shape in ((4096,) * 3, (8192,) * 3, (64, 7168, 16384))))
PROBE.pinned_cases(Case(m=4, cache="cold"), Case(m=2048, epilogue="bias-gelu"), Case(dtype="e4m3", scales="block"))
PROBE.quick()
PROBE.metric("tflops", least_change=0.03)
PROBE.metric("cublas_tflops", title="cuBLAS", least_change=0.03)
PROBE.metric("vs_cublas", title="vs cuBLAS", decimals=3, least_change=0.03)
PROBE.metric("vs_cublas_serial", title="without overlap", decimals=3, least_change=0.03)
PROBE.metric("vs_cublaslt", title="vs cuBLASLt", decimals=3, least_change=0.03)
PROBE.metric("vs_cublaslt_serial", title="vs cuBLASLt without overlap", decimals=3, least_change=0.03)
PROBE.metric("micros", least_change=0.03)
PROBE.metric("max_abs", unit="", title="max_abs")
PROBE.metric("max_rel", unit="", title="max_rel")
ENERGY = ("watts", "card_joules", "cublas_card_joules", "heuristic_card_joules")
for name, title in zip(ENERGY, ("power", "a launch", "cuBLAS's", "cuBLASLt's fastest"), strict=True):
    PROBE.metric(name, title=title, least_change=0.03)
PROBE.table(
    "The ladder",
    rows="kernel",
    show=("design", "tflops", "vs_cublas", "cublas_epilogue", *ENERGY),
    where={"kernel": tuple(LADDER)},
)
PROBE.table(
    "The autotuned kernel against the best of cuBLAS and cuBLASLt",
    rows=SHAPE,
    show=("design", "tflops", "vs_cublaslt", "vs_cublaslt_serial", "heuristic", "cublas_epilogue", *ENERGY),
    where=AUTOTUNED,
)
PROBE.table(
    "The tuned kernel against cuBLAS",
    rows=SHAPE,
    show=("micros", "tflops", "cublas_tflops", "vs_cublas", "vs_cublas_serial", "vs_cublaslt", *OF_CUBLAS, *ENERGY),
    where=TUNED,
)
PROBE.table(
    "Tuned designs, and how far C is from cuBLAS's", rows=SHAPE, show=("design", "max_abs", "max_rel"), where=TUNED
)
PROBE.plot("The ladder at 4096 cubed in BF16", x="kernel", where=BF16_CUBE, baseline="cublas_tflops")
PROBE.headline("BF16 GEMM", "tflops", where=TUNED | {"dtype": "bf16"})
PROBE.headline("TF32 GEMM", "tflops", where=TUNED | {"dtype": "tf32"})


def designs_of(case: Case, target: gp.Target) -> Sequence[Design]:
    if case.kernel not in LADDER:
        best = shortlist(case.problem, target, case.cache == "cold", case.mode == "sustained")
        return best if case.kernel == "autotuned" else best[:1]
    design = Design(**changes_up_to(LADDER, case.kernel))
    if design.store == "deferred" and case.dtype in ("tf32", "e4m3"):
        return [replace(design, store="staged")]  # their registers have no room for a second tile
    return [design]


@PROBE.kernel
def kernels(case: Case, target: gp.Target) -> list[gp.Kernel]:
    ours = [kernel for design in designs_of(case, target) for kernel in design.kernels(case.problem)]
    return [*ours, *case.problem.verify_kernels]


def operands_of(case: Case, gpu: gp.Gpu) -> Operands:
    operands = normal_operands(gpu, case.problem)
    return operands.with_cold_weights() if case.cache == "cold" else operands


def contenders_of(case: Case, gpu: gp.Gpu, operands: Operands) -> Sequence[OurGemm]:
    """Our kernel, and then the same without overlap if it has any."""
    designs = designs_of(case, gpu.card)
    if case.kernel == "autotuned":
        return searched(gpu, designs, operands)
    return [OurGemm(gpu, one, operands) for one in (designs[0], *[without_overlap(designs[0])] * designs[0].overlap)]


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    operands = operands_of(case, gpu)
    theirs = operands.with_epilogue(NEAREST_EPILOGUE.get(case.epilogue, case.epilogue))
    cublas, (ours, *serial) = default_rival(gpu, theirs), contenders_of(case, gpu, operands)
    rivals: dict[str, CublasRival | OurGemm] = {"cublas": cublas}
    notes = {"design": f"{ours.design}, {ours.stages}-stage", **cublas.notes()}
    if theirs is not operands:
        notes["cublas_epilogue"] = theirs.problem.epilogue
    if serial and case.mode == "burst":  # a sustained product is too long for overlap to matter
        rivals["serial"] = serial[0]
    if case.kernel not in LADDER:
        rivals["heuristic"] = heuristic = CublasLtGemm(gpu, theirs)
        notes["heuristic"] = heuristic.choose_fastest()

    def check() -> None:
        for contender in (ours, *rivals.values()):
            contender.check()

    def figures(timed: gp.Timed) -> gp.Figures:
        default, own = timed.rivals["cublas"].seconds, dict[str, float]()
        best = min(default, timed.rivals["heuristic"].seconds) if "heuristic" in rivals else None
        if theirs is operands:
            apart = difference(gpu, ours.c, cublas.c)
            own |= {"max_abs": apart["max_abs"], "max_rel": apart["max_rel"]}
        if case.mode == "burst":
            alone = timed.rivals.get("serial", timed).seconds
            own |= {"vs_cublas_serial": default / alone} | ({"vs_cublaslt_serial": best / alone} if best else {})
        return own | ({"vs_cublaslt": best / timed.seconds} if best else {})

    return gp.Trial(
        ours.steps,
        check=check,
        flop=case.problem.flop,
        peak=f"tensor.{case.dtype}",
        figures=figures,
        timer=SUSTAINED if case.mode == "sustained" else LIGHT_BURST if case.problem.flop < LIGHT_FLOP else BURST,
        rivals={name: rival.steps for name, rival in rivals.items()},
        notes=notes,
    )


@PROBE.finding
def largest_steps(results: gp.Results) -> str:
    return largest_gains(results, LADDER, BF16_CUBE)


@PROBE.finding
def against_cublaslt(results: gp.Results) -> str:
    return standing(results, "autotuned", "vs_cublaslt", "the best of cuBLAS and cuBLASLt")


@PROBE.finding
def against_cublas(results: gp.Results) -> str:
    return standing(results, "tuned", "vs_cublas", "cuBLAS")


def shape_text(params: Mapping[str, object]) -> str:
    usual = {"cache": "warm", "epilogue": "none", "scales": "none", "mode": "burst"}
    unusual = [str(params[axis]) for axis, value in usual.items() if params.get(axis, value) != value]
    unusual = [{"block": "block-scaled"}.get(word, word) for word in unusual]
    return " ".join(["{dtype} {m} x {n} x {k}".format(**params), *unusual])


def standing(results: gp.Results, kernel: str, metric: str, rival: str) -> str:
    cases = sorted(results.cases(metric, kernel=kernel), key=lambda case: case.figures[metric].value)
    ratios = [case.figures[metric].value for case in cases]
    worst, best = (f"{ratios[end]:.2f}x ({shape_text(cases[end].params)})" for end in (0, -1))
    if len(cases) == 1:
        return f"The {kernel} kernel runs at {best} the speed of {rival}."
    return (
        f"Over {len(cases)} shapes, the {kernel} kernel runs at {statistics.geometric_mean(ratios):.2f}x the speed of "
        f"{rival}, as a geometric mean. It ranges from {worst} to {best}."
    )


@PROBE.finding
def worth_of_overlap(results: gp.Results) -> str:
    cases, serial = results.cases("vs_cublas_serial", **TUNED), results.values("vs_cublas_serial", **TUNED)
    gain = max(case.figures["vs_cublas"].value / alone for case, alone in zip(cases, serial, strict=True))
    theirs = [case.notes["cublas_overlaps"] for case in cases]
    ours = (
        f"Overlapped launches make the tuned kernel up to {gain:.2f}x as fast. Without them it runs at "
        f"{min(serial):.2f}x to {max(serial):.2f}x cuBLAS."
    )
    return ours if "unknown" in theirs else f"{ours} cuBLAS overlaps on {theirs.count('yes')} of {len(theirs)} shapes."
