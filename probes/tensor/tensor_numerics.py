"""How do the tensor cores sum: how many products at once, to how many bits, and with what rounding?

One instruction adds K products to an fp32 value, c. Designed dot products, such as a small term beside two large ones
that cancel, settle a model of that sum one property at a time. The model then runs on the CPU, and predicts 1,048,576
random dot products that played no part in it: 1024 rows by 1024 columns, each pair with a c of its own. They hold
zeros, subnormals and cancellations, but no infinity, NaN or overflow. `mismatches` counts the results that differ from
the card's in any bit. Unless it is 0 the model is wrong, and no finding rests on it.

Bits are counted after the binary point, so fp32 has 23. Alignment bits are those that each term keeps below the largest
exponent in its block, and sum bits those that the block's sum keeps.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.number_formats import encode, limits_of
from gpuprobe.probes._common.wgmma import Wgmma
from gpuprobe.probes._common.wording import listed
from gpuprobe.probes.tensor._adder import F32_BITS, NO_EXPONENT, Adder, Values, mismatches
from gpuprobe.probes.tensor._dot_products import infer, random_operands, storage_of

SIDE, ROWS, COLUMNS, THREADS = 1024, 64, 8, 128
COUNTS = ("block", "alignment_bits", "sum_bits")


@dataclass(frozen=True)
class Case:
    """
    dtype: the inputs' number type; e4m3 and e5m2 are fp8
    instruction=native: wgmma on Hopper, and mma.sync elsewhere
    """

    dtype: Literal["f16", "bf16", "tf32", "e4m3", "e5m2"] = "bf16"
    instruction: Literal["native", "mma.sync"] = "native"


NATIVE: gp.Where = {"instruction": "native"}
PROBE = gp.define(Case)
PROBE.cases(dtype=gp.EVERY)
PROBE.cases(instruction="mma.sync")
PROBE.quick()
PROBE.metric("alignment_bits", unit="", better="", title="alignment bits", decimals=0)
PROBE.metric("sum_bits", unit="", better="", title="sum bits", decimals=0)
PROBE.metric("block", unit="", better="", title="products a block", decimals=0)
PROBE.metric("mismatches", unit="", better="lower", title="mismatches", decimals=0)
PROBE.table("The inferred sums", rows="dtype", show=("mismatches", *COUNTS, "sum_rounding"), where=NATIVE)
PROBE.table(
    "Their terms",
    rows=("instruction", "dtype"),
    show=("mismatches", "opcode", "term_rounding", "normalises_products", "adds_c_last", "input_rounding"),
)
PROBE.table(
    "Their smallest values",
    rows=("instruction", "dtype"),
    show=("mismatches", "keeps_subnormal_inputs", "keeps_subnormal_sums", "lowest_exponent", "has_negative_zero"),
)
PROBE.plot("Bits that each term keeps, as inferred", x="dtype", y="alignment_bits", where=NATIVE)


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    fp8, defines = case.dtype in ("e4m3", "e5m2"), dict[str, bool | str]()
    if case.instruction == "native" and target.arch == "sm_90a":
        wgmma = Wgmma(case.dtype, COLUMNS, a_in_registers=True)
        opcode, header, defines["WGMMA"] = wgmma.opcode, wgmma.source(), True
    elif fp8 and 90 <= target.capability < 120:
        raise gp.Unsupported(f"on {target.arch} the compiler emulates fp8 mma.sync with fp16")
    else:
        opcode, header, defines["MMA"] = "QMMA*" if fp8 else "HMMA*", "", "Dense" + case.dtype.upper()
    # Nothing but that one instruction may touch a value.
    sass = gp.Sass(anywhere={opcode: 1, "*MMA.[0-9]*": 1, "STG*": 4}, forbid=("FADD*", "FMUL*", "FFMA*", "F2F*"))
    needs, headers = ("mma-fp8",) if fp8 else (), {"generated/wgmma.cuh": header}
    return gp.Kernel("tensor/tensor_numerics.cu", "dot_products", sass, defines=defines, needs=needs, headers=headers)


def launch(gpu: gp.CaseGpu, dtype: str, a: Values, b: Values, c: Values) -> tuple[gp.Step, gp.Array]:
    """The step, and its output, which is padded to whole blocks."""
    below, beside = (0, -len(a) % ROWS), (0, -len(b) % COLUMNS)
    a, b, c = np.pad(a, (below, (0, 0))), np.pad(b, (beside, (0, 0))), np.pad(c, (below, beside))
    factors = (gpu.upload(encode(one, storage_of(dtype)).view(np.uint32)) for one in (a, b))
    out = gpu.output(c.shape, np.float32)
    return gpu.kernel((len(b) // COLUMNS, len(a) // ROWS), THREADS, *factors, gpu.upload(encode(c, "f32")), out), out


def tolerance(dtype: str, a: Values, b: Values, c: Values) -> Values:
    """It tells a wrong product from a rough one, even one that flushes subnormals; how rough is the measurement."""
    left, right = (np.maximum(np.abs(one), 32 * float(limits_of(dtype).smallest_normal)) for one in (a, b))
    allowed: Values = (left @ right.T + np.abs(c)) / 16 + 2.0**-122
    return allowed


def notes_on(adder: Adder) -> dict[str, str]:
    """Without what the format gives no way to tell."""
    fields = {name: value for name, value in asdict(adder).items() if name not in ("dtype", *COUNTS)}
    if adder.dtype != "tf32":
        del fields["input_rounding"]
    if not adder.underflows_gradually:
        del fields["lowest_exponent"], fields["has_negative_zero"]
    words = {True: "yes", False: "no", NO_EXPONENT: "none found"}
    return {name: words.get(value, str(value)) for name, value in fields.items()}


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    def on_card(a: Values, b: Values, c: Values) -> NDArray[np.float32]:
        step, out = launch(gpu, case.dtype, a, b, c)
        step()
        gpu.synchronize()
        return gpu.download(out)[: len(a), : len(b)]

    adder = infer(case.dtype, on_card)
    a, b, c = random_operands(gpu.rng, case.dtype, SIDE)
    step, out = launch(gpu, case.dtype, a, b, c)
    predicted = adder.product(a, b, c)

    def figures(timed: gp.Timed) -> gp.Figures:
        return {name: getattr(adder, name) for name in COUNTS} | {
            "mismatches": mismatches(gpu.download(out), predicted)
        }

    return gp.Trial(
        step,
        check=gp.close(out, a @ b.T + c, "product", atol=tolerance(case.dtype, a, b, c)),
        figures=figures,
        timer=gp.Timer(batch=0.0002, deadline=0.01),
        notes={"opcode": ", ".join(gpu.opcodes("*MMA.[0-9]*")), **notes_on(adder)},
    )


def proven(results: gp.Results, instruction: str = "native") -> dict[str, dict[str, Any]]:
    """By format, the figures and notes of each model that has no mismatch."""
    return {
        str(case.params["dtype"]): {name: round(case.figures[name].value) for name in COUNTS} | dict(case.notes)
        for case in results.cases("mismatches", instruction=instruction)
        if not case.figures["mismatches"].value
    }


def for_each_kind(results: gp.Results, sentence: Callable[[dict[str, Any]], str]) -> str:
    """Formats of which the same is true share a sentence, in which {} stands for their names."""
    formats: dict[str, list[str]] = {}
    for dtype, model in proven(results).items():
        formats.setdefault(sentence(model), []).append(dtype)
    return " ".join(text.format(listed(names)) for text, names in formats.items() if text)


@PROBE.finding
def models_hold(results: gp.Results) -> str:
    def name(params: Any) -> str:
        return str(params["dtype"]) + ("" if params["instruction"] == "native" else " by mma.sync")

    counts = {name(case.params): case.figures["mismatches"].value for case in results.cases("mismatches")}
    if wrong := [f"{count:,.0f} for {one}" for one, count in counts.items() if count]:
        return (
            f"Do not rely on every model here. Of {SIDE**2:,} random dot products, the number that the inferred model "
            f"gets wrong is {listed(wrong)}, so no finding describes those sums."
        )
    return (
        f"A CPU can reproduce these tensor cores bit for bit: for {listed(list(counts))}, the inferred model gives the "
        f"card's result on every one of {SIDE**2:,} random dot products."
    )


@PROBE.finding
def bits_kept(results: gp.Results) -> str:
    def sentence(model: dict[str, Any]) -> str:
        how = (
            f"With {{}}, {model['block']} products are added at once: each keeps {model['alignment_bits']} bits below "
            f"the largest exponent, and their sum keeps {model['sum_bits']}"
        )
        if min(model["alignment_bits"], model["sum_bits"]) >= F32_BITS:
            return f"{how}, as fp32 does."
        advice = (
            "" if model["adds_c_last"] == "yes" else " Over a long K, move partial sums to fp32 registers as you go."
        )
        return f"{how}, against fp32's {F32_BITS}.{advice}"

    return for_each_kind(results, sentence)


@PROBE.finding
def rounding(results: gp.Results) -> str:
    def sentence(model: dict[str, Any]) -> str:
        ways = model["term_rounding"], model["sum_rounding"]
        drift = "" if set(ways) == {"to nearest"} else ", so expect a long sum of positive terms to come out low"
        return f"With {{}}, terms are rounded {ways[0]} and sums {ways[1]}{drift}."

    return for_each_kind(results, sentence)


@PROBE.finding
def subnormals(results: gp.Results) -> str:
    def sentence(model: dict[str, Any]) -> str:
        flushed = [what for what in ("inputs", "sums") if model[f"keeps_subnormal_{what}"] == "no"]
        if flushed:
            return f"With {{}}, subnormal {listed(flushed)} become zero, so scale small values up first."
        return "With {}, subnormal inputs and sums are kept."

    return for_each_kind(results, sentence)


@PROBE.finding
def tf32_inputs(results: gp.Results) -> str:
    way = proven(results).get("tf32", {}).get("input_rounding")
    if way == "to nearest":
        return "An fp32 value that is given as tf32 is rounded to nearest, so it needs no conversion."
    return f"Convert fp32 to tf32 with cvt.rna first: a value that is given as it is gets rounded {way}." if way else ""


@PROBE.finding
def both_instructions(results: gp.Results) -> str:
    native, older = (proven(results, instruction).get("bf16") for instruction in ("native", "mma.sync"))
    if not native or not older or native["opcode"] == older["opcode"]:
        return ""
    if differing := [name.replace("_", " ") for name in native if name != "opcode" and native[name] != older[name]]:
        return f"In bf16, expect other bits from wgmma than from mma.sync: they differ in {listed(differing)}."
    return "In bf16, wgmma and mma.sync sum alike, so changing one for the other changes no bit if K keeps its order."
