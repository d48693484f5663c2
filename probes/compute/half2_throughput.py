"""How fast is half-precision arithmetic, scalar and packed, beside fp32 and fp64?

Each thread runs independent chains of one instruction, and the host repeats them with the same
rounding. `saturating` puts 1024 threads on every SM. `wiki` is a short launch of 528 x 256 threads with
chains of 2048. `latency` is one warp, counted in cycles. A packed instruction counts as two operations
and a fused multiply-add as two.

Every operand is a register, and an FMA reads three (two in fp64), but for `fma-constant`. So what more chains gain
holds for this loop alone: `register-banks` shows how it depends on the operands.
"""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.half_types import lanes_of, number_of
from gpuprobe.probes._common.number_formats import PRECISION, decode, encode, rounded

MOST_CHAINS = 16
OPCODES = {"f32": "FFMA*|FADD*|FMUL*", "f64": "DFMA*|DADD*|DMUL*"}
HALF_OPCODES = "HFMA2*|HADD2*|HMUL2*"
ADDEND, LITERALS = 0.75, {"f32": "0.75f", "f16x2": "0x3A003A00"}


@dataclass(frozen=True)
class Case:
    """
    variant: the number type; f16x2 and bf16x2 are packed, with two values in a register (__half2, __nv_bfloat162)
    op: the instruction; fma is a fused multiply-add, and counts as two operations
    op=fma-constant: an FMA whose addend is a literal, and not a register
    chains: independent chains of the instruction in each thread
    launch=saturating: 1024 threads on every SM
    launch=wiki: a short launch of 528 x 256 threads
    launch=latency: one warp
    """

    variant: Literal["f32", "f64", "f16", "f16x2", "bf16", "bf16x2"] = "f16x2"
    op: Literal["fma", "add", "mul", "fma-constant"] = "fma"
    chains: int = gp.between(1, MOST_CHAINS, default=8)
    launch: Literal["saturating", "wiki", "latency"] = "saturating"

    def __post_init__(self) -> None:
        if self.op == "fma-constant" and self.variant not in LITERALS:
            raise ValueError("op=fma-constant is for f32 and f16x2")

    @property
    def steps_per_trip(self) -> int:
        """Long enough to hide the loop's own instructions, short enough for the instruction cache."""
        return 512 >> (self.chains - 1).bit_length()


FMA: gp.Where = {"op": "fma", "launch": "saturating"}
PROBE = gp.define(Case)
PROBE.cases(variant=gp.EVERY, op=("fma", "add", "mul"))
PROBE.cases(variant=gp.EVERY, chains=(1, 2, 4, 16))
PROBE.cases(op="fma-constant", variant=tuple(LITERALS), chains=1)
PROBE.cases(variant=gp.EVERY, chains=4, launch="wiki")
PROBE.cases(variant=gp.EVERY, chains=1, launch="latency")
PROBE.quick(variant=("f32", "f16x2"))
PROBE.metric("tflops", decimals=1)
PROBE.metric("cycles")
PROBE.table(
    "Saturated, 8 chains", rows="variant", columns="op", show="tflops", where={"launch": "saturating", "chains": 8}
)
PROBE.table("FMA by independent chains", rows="chains", columns="variant", show="tflops", where=FMA)
PROBE.table("Short launch", rows="variant", show="tflops", where={"launch": "wiki"}, lead=("opcode", "compiler_packed"))
PROBE.table("Dependent latency", rows="variant", show="cycles", where={"launch": "latency"})
PROBE.plot("FMA rate by number type", x="variant", where=FMA | {"chains": 8})
PROBE.plot("FMA rate against independent chains", x="chains", series="variant", where=FMA, log_x=True)
for variant in ("f64", "f32", "f16x2"):
    PROBE.headline(f"{variant} FMA", "tflops", where={"variant": variant, "op": "fma"})


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    count = case.steps_per_trip * case.chains
    allowed = range(count // 2, count + 1) if case.variant in ("f16", "bf16") else count  # the compiler may pair them
    defines: dict[str, int | str] = {
        "CHAINS": case.chains,
        "STEPS": case.steps_per_trip,
        "FORMAT": case.variant.upper(),
        "OP": case.op.removesuffix("-constant"),
    }
    entry, pattern = "chains", OPCODES.get(case.variant, HALF_OPCODES)
    if case.op == "fma-constant":
        entry, pattern = "constant_chains", f"?FMA* *{ADDEND}*"
        defines["ADDEND"] = LITERALS[case.variant]
    return gp.Kernel("compute/half2_throughput.cu", entry, gp.Sass(loop={pattern: allowed}), defines=defines)


@functools.cache
def reference(number: str, op: str, steps: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The inputs and the chains' ends, as [row, lane, half]."""
    rng = np.random.default_rng(steps)
    # Just under 1 in size, so that each step changes a product, yet none leaves the normal range.
    a = rng.choice([-1, 1], (1, 32, 2)) * (1 - 2.0 ** -min(PRECISION[number], 20))
    b = a if number == "f64" else rounded(rng.uniform(0.25, 1, (1, 32, 2)), number)
    if op == "fma-constant":
        b = np.full_like(b, ADDEND)
    x = start = rounded(rng.uniform(64, 128, (MOST_CHAINS, 32, 2)), number)
    factor, addend = (1 if op == "add" else a), (0 if op == "mul" else b)
    splitter = 2.0 ** (PRECISION["f64"] - PRECISION[number]) + 1
    for _ in range(steps):
        x = x * factor + addend
        x = (scaled := x * splitter) - (scaled - x)  # Veltkamp's split: `rounded` in a fifth of the time
    return np.concatenate([a, b, start]), x


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    number, halves = number_of(case.variant), lanes_of(case.variant)
    launches = {"saturating": (gpu.card.sm_count, 1024, 8192), "wiki": (528, 256, 2048), "latency": (1, 32, 8192)}
    blocks, threads, steps = launches[case.launch]
    inputs, ends = (values[..., :halves] for values in reference(number, case.op, steps))
    stored, watch = encode(inputs, number), gp.Stopwatch(gpu, blocks)
    out = gpu.output((blocks * threads // 32, case.chains, 32, halves), stored.dtype)
    opcodes = gpu.opcodes(OPCODES.get(case.variant, HALF_OPCODES))
    packed = sum(opcodes.values()) < case.steps_per_trip * case.chains

    def check() -> None:
        warps = gpu.download(out)
        # The host has no fused multiply-add, which shows only in the last bits of fp32 and fp64.
        gp.expect_close(decode(warps[0], number), ends[: case.chains], rtol={"f32": 1e-6, "f64": 1e-10}.get(number, 0))
        gp.expect_equal(warps, warps[0])

    step = gpu.kernel(blocks, threads, gpu.upload(stored), steps // case.steps_per_trip, out, watch.laps)
    notes = {"opcode": ", ".join(sorted(opcodes)), "compiler_packed": "yes" if packed else "no"}
    if case.launch == "latency":
        return gp.Trial(step, check=check, figures=watch.per(steps), notes=notes)
    each = 2 if case.op.startswith("fma") else 1
    peak = gpu.card.rates.fma.get(number if number in OPCODES else f"{number}x2")
    filled = 1 if number in OPCODES or halves == 2 or packed else 0.5  # of an instruction's lanes
    flop = blocks * threads * case.chains * steps * halves * each
    return gp.Trial(step, check=check, flop=flop, peak=peak and peak * filled * each / 2, notes=notes)


@PROBE.finding
def packing_gain(results: gp.Results) -> str:
    rate = results.by("tflops", "variant", **FMA)
    gain = results.ratio("tflops", variant=("f16x2", "f16"), **FMA)
    helps = results.beats("tflops", variant=("f16x2", "f16"), **FMA)
    return (
        f"{'Pack half-precision values in pairs' if helps else 'Packing gains nothing here'}: packed fp16 FMA "
        f"(__hfma2) runs at {gain:.2f}x the scalar rate, {rate['f16x2']:.1f} against {rate['f16']:.1f} TFLOP/s. "
        f"Packed bf16 is {results.speed('tflops', variant=('bf16x2', 'f16x2'), **FMA)} as packed fp16."
    )


@PROBE.finding
def against_fp32(results: gp.Results) -> str:
    packed, scalar = (results.ratio("tflops", variant=(one, "f32"), **FMA) for one in ("f16x2", "f16"))
    return f"Against fp32 FMA, packed fp16 runs at {packed:.2f}x and scalar fp16 at {scalar:.2f}x."


@PROBE.finding
def chains_needed(results: gp.Results) -> str:
    packed = FMA | {"variant": "f16x2"}
    rates, one = results.by("tflops", "chains", **packed), results.value("tflops", chains=1, **packed)
    best, second_helps = max(rates.values()), results.beats("tflops", chains=(2, 1), **packed)
    if (enough := min(chains for chains, rate in rates.items() if rate > 0.98 * best)) == 1:
        return "With 32 warps an SM, one chain of packed fp16 FMAs a thread is as fast as more."
    second = "" if second_helps else " Two are no faster than one, so latency is not the limit."
    return (
        f"With 32 warps an SM and three register operands, packed fp16 FMA runs at {one / best:.0%} of its best rate "
        f"with one chain a thread, and within 2% of it with {enough}.{second}"
    )


@PROBE.finding
def constant_operand(results: gp.Results) -> str:
    pair, one = ("fma-constant", "fma"), {"launch": "saturating", "chains": 1}
    helps = any(results.beats("tflops", op=pair, variant=variant, **one) for variant in LITERALS)
    single, packed = (results.speed("tflops", op=pair, variant=variant, **one) for variant in LITERALS)
    advice = "Before you add chains, try a constant" if helps else "Nothing is gained by a constant"
    return f"{advice} for one of an FMA's operands: one chain is then {single} in fp32, and {packed} in packed fp16."


@PROBE.finding
def short_launch(results: gp.Results) -> str:
    short, long = results.each("tflops", launch=("wiki", "saturating"), variant="f16x2", op="fma", chains=4)
    return (
        f"With 4 chains of packed fp16 FMAs in both, a short launch of 528 x 256 threads runs at {short / long:.0%} of "
        f"the rate of a long one, {short:.1f} against {long:.1f} TFLOP/s."
    )


@PROBE.finding
def compiler_packing(results: gp.Results) -> str:
    share = results.ratio("tflops", variant=("f16", "f16x2"), **FMA)
    is_paired = results.best_case("tflops", variant="f16", **FMA).notes.get("compiler_packed") == "yes"
    if not is_paired or share > 0.9:
        return ""
    return (
        f"Do not leave packing to the compiler: scalar fp16 FMAs that it paired reach {share:.0%} of the packed rate."
    )
