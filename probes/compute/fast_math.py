"""What do fp32's fast intrinsics and --use_fast_math gain in speed, and what do they cost in error?

1024 threads an SM each call one function in independent chains. One logic instruction for each argument keeps the
compiler from hoisting the call, and is included in the rate. Where a function is approximated, the ceiling is the rate
of the special-function unit (MUFU). A rate at that ceiling hides the call's other instructions, which a kernel with
more to do would pay for, so an approximation's instructions are also counted from its machine code.

The errors are those of the timed kernel's own output against float64, in units of the exact result's last place (ulp).
They are taken over 65,536 random arguments, so the largest is not a bound. An ulp shrinks with the result, so a small
absolute error is many ulp where a result is near zero, as those of sin and log can be.

The usual arguments are within 10 of zero for exp, pi for sin and 5 for tanh. For pow the base is 1/16 to 16, and the
exponent within 4 of zero. The others take 1/1024 to 1024. Neither an argument nor a result is subnormal.
"""

import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.wording import listed

THREADS, CHAINS, STEPS, TRIPS, SAMPLES = 1024, 4, 2, 256, 1 << 16
CALLS_PER_TRIP = CHAINS * STEPS
# gpuprobe's own kernels get -ftz=true unless they say otherwise.
OPTIONS = {"plain": ("-ftz=false",), "ftz": (), "fast-math": ("--use_fast_math",)}
SMALL_ULP = 16  # four of fp32's 24 bits
WIDE = {"exp": 80, "sin": 10_000}


class Function(NamedTuple):
    library: str
    intrinsic: str
    mufu: tuple[str, ...]  # what an approximation must hold; on Blackwell, 1 / sqrtf stays two of them
    exact: Callable[..., NDArray[np.float64]]
    reach: float  # how far from zero the arguments lie, or for positive ones their logarithms
    positive: bool = False


FUNCTIONS = {
    "exp": Function("expf", "__expf", ("MUFU.EX2",), lambda x, y: np.exp(x), 10),
    "log": Function("logf", "__logf", ("MUFU.LG2",), lambda x, y: np.log(x), 10, positive=True),
    "sin": Function("sinf", "__sinf", ("MUFU.SIN",), lambda x, y: np.sin(x), np.pi),
    "tanh": Function("tanhf", "__tanhf", ("MUFU.TANH",), lambda x, y: np.tanh(x), 5),
    "pow": Function("powf", "__powf", ("MUFU.LG2", "MUFU.EX2"), np.power, 4, positive=True),
    "divide": Function("x / y", "__fdividef", ("MUFU.RCP",), np.divide, 10, positive=True),
    "rsqrt": Function("1 / sqrtf", "rsqrtf", ("MUFU.RSQ|MUFU.SQRT",), lambda x, y: x**-0.5, 10, positive=True),
}


@dataclass(frozen=True)
class Case:
    """
    call=library: the standard function or operator, such as expf, x / y or 1 / sqrtf(x)
    call=intrinsic: its fast form, such as __expf, __fdividef or rsqrtf
    build=plain: as nvcc builds by default
    build=ftz: with -ftz=true, which flushes subnormals to zero
    build=fast-math: with --use_fast_math
    arguments=wide: within 80 of zero for exp, and 10,000 for sin
    """

    function: Literal["exp", "log", "sin", "tanh", "pow", "divide", "rsqrt"] = "exp"
    call: Literal["library", "intrinsic"] = "library"
    build: Literal["plain", "ftz", "fast-math"] = "plain"
    arguments: Literal["usual", "wide"] = "usual"

    def __post_init__(self) -> None:
        if self.arguments == "wide" and self.function not in WIDE:
            raise ValueError("arguments=wide is for exp and sin")

    @property
    def is_approximate(self) -> bool:
        return self.call == "intrinsic" or self.build == "fast-math"


USUAL: gp.Where = {"arguments": "usual"}
PLAIN: gp.Where = USUAL | {"build": "plain"}
RATE, ERRORS = "tresults_per_s", ("median_ulp", "max_ulp")
PROBE = gp.define(Case)
PROBE.cases(function=gp.EVERY, call=gp.EVERY)
PROBE.cases(function=gp.EVERY, call="intrinsic", build="ftz")
PROBE.cases(function=gp.EVERY, build="fast-math")
PROBE.cases(function=WIDE, call=gp.EVERY, arguments="wide")
PROBE.quick(call=gp.EVERY)
PROBE.metric(RATE, unit="T results/s", better="higher", decimals=2, least_change=0.03)
PROBE.metric("instructions", unit="", better="lower", title="instructions a call", decimals=0)
PROBE.metric("median_ulp", unit="ulp", better="lower", title="median error", decimals=2)
PROBE.metric("max_ulp", unit="ulp", better="lower", title="largest error", decimals=1)
PROBE.table("Speed and error", rows="function", columns="call", show=(RATE, "max_ulp"), where=PLAIN)
PROBE.table("Speed by build", rows="function", columns=("call", "build"), show=RATE, where=USUAL)
PROBE.table("Length by build", rows="function", columns=("call", "build"), show="instructions", where=USUAL)
PROBE.table("Error by build", rows="function", columns=("call", "build"), show="max_ulp", where=USUAL)
PROBE.table(
    "Error by the arguments' size",
    rows=("function", "arguments"),
    columns="call",
    show=ERRORS,
    where={"function": tuple(WIDE), "build": "plain"},
)
PROBE.plot("Speed of each function", x="function", series="call", where=PLAIN)
PROBE.plot("Its largest error", x="function", y="max_ulp", series="call", where=PLAIN, log_y=True)


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    if case.is_approximate:
        loop = dict.fromkeys(FUNCTIONS[case.function].mufu, CALLS_PER_TRIP) | {"FFMA*": 0, "BRA*": 1, "LDG*": 0}
        # A subnormal is either flushed, or found by a comparison and scaled.
        sass = gp.Sass(loop=loop | {"*.FTZ*" if case.build == "plain" else "FSETP*": 0})
    else:  # an accurate function refines each result, and sinf keeps an array for arguments far past ours
        sass = gp.Sass(loop={"FFMA*": range(2 * CALLS_PER_TRIP, gp.SOME.stop)}, allow_local=case.function == "sin")
    defines = {"INTRINSIC": case.call == "intrinsic", "CHAINS": CHAINS, "STEPS": STEPS}
    return gp.Kernel("compute/fast_math.cu", f"repeat_{case.function}", sass, defines, options=OPTIONS[case.build])


@functools.cache
def sample(name: str, arguments: str) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Pairs of arguments, which every way of calling the function shares, and their exact results."""
    function = FUNCTIONS[name]
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, SAMPLES)) * (
        WIDE[name] if arguments == "wide" else function.reach
    )
    pairs = np.column_stack([2**x if function.positive else x, 2**y if name == "divide" else y]).astype(np.float32)
    return pairs, function.exact(*pairs.T.astype(np.float64))


def ulps(found: NDArray[np.float32], exact: NDArray[np.float64]) -> NDArray[np.float64]:
    errors: NDArray[np.float64] = np.ldexp(np.abs(found - exact), 24 - np.frexp(exact)[1])
    return errors


def tolerance(case: Case, x: NDArray[np.float32]) -> tuple[float, NDArray[np.float32] | float]:
    """Relative and absolute. They tell a wrong function from a rough one; how rough is the measurement."""
    if not case.is_approximate:
        return 2.0**-20, 0
    return 2.0**-9, 2.0**-19 * (1 + np.abs(x)) if case.function == "sin" else 2.0**-19 * (case.function == "log")


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    count = gpu.card.sm_count * THREADS * CHAINS
    pairs, exact = sample(case.function, case.arguments)
    out, exact = gpu.output(count, np.float32), exact[:count]

    def check() -> None:
        found, (rtol, atol) = gpu.download(out), tolerance(case, pairs[:count, 0])
        gp.expect_close(found[:SAMPLES], exact, rtol=rtol, atol=atol)
        gp.expect_equal(found, np.resize(found[:SAMPLES], count), "repeated arguments' results")

    def figures(timed: gp.Timed) -> gp.Figures:
        errors, mufu_rate = ulps(gpu.download(out[:SAMPLES]), exact), gpu.card.rates.special_functions
        mufu_a_call = sum(gpu.opcodes("MUFU*").values()) / CALLS_PER_TRIP
        peak = mufu_rate / mufu_a_call if case.is_approximate and mufu_rate else None
        rate = timed.tflops(count * STEPS * TRIPS, per_sm_clock=peak)
        # The library's functions hold branches that these arguments never take.
        length = {"instructions": sum(gpu.opcodes("F*|MUFU*").values()) / CALLS_PER_TRIP} if case.is_approximate else {}
        return {RATE: rate, "median_ulp": float(np.median(errors)), "max_ulp": errors.max(), **length}

    step = gpu.kernel(gpu.card.sm_count, THREADS, gpu.upload(pairs), SAMPLES - 1, 0, TRIPS, out)
    return gp.Trial(step, check=check, figures=figures, timer=gp.Timer(batch=0.001, deadline=0.04))


def gains(results: gp.Results, **pair: object) -> dict[str, float]:
    """By function, how many times as fast the first of the pair is, or 0 unless it wins by more than noise."""
    found = {}
    for name in FUNCTIONS:
        where = {**pair, "function": name, **USUAL}
        with suppress(gp.NotMeasured):
            found[name] = results.ratio(RATE, **where) * results.beats(RATE, **where)
    if not found:
        raise gp.NotMeasured(f"no function was measured for {pair}")
    return found


def error(results: gp.Results, name: str, call: str, build: str = "plain") -> float:
    return results.value("max_ulp", function=name, call=call, build=build, **USUAL)


def in_ulp(value: float) -> str:
    return f"{value:,.{0 if value >= 10 else 1}f} ulp"


def span(values: Iterable[float], text: Callable[[float], str] = "{:.1f}x".format) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(map(text, (ordered[0], ordered[-1]))))


def intrinsics_of(names: Iterable[str]) -> str:
    return listed([FUNCTIONS[name].intrinsic for name in names])


def faster_intrinsics(results: gp.Results, *, are_close: bool) -> tuple[dict[str, float], dict[str, float]]:
    """The gains and the largest errors of those whose error is small, or of the rest."""
    faster = {name: gain for name, gain in gains(results, call=("intrinsic", "library"), build="plain").items() if gain}
    errors = {name: ulp for name in faster if ((ulp := error(results, name, "intrinsic")) <= SMALL_ULP) == are_close}
    return {name: faster[name] for name in errors}, errors


@PROBE.finding
def close_intrinsics(results: gp.Results) -> str:
    faster, errors = faster_intrinsics(results, are_close=True)
    if not faster:
        return f"No intrinsic is both faster than the library's function and within {SMALL_ULP} ulp."
    return (
        f"Use {intrinsics_of(faster)} for speed at a small error: {span(faster.values())} as fast as the library, and "
        f"within {in_ulp(max(errors.values()))} on the usual arguments."
    )


@PROBE.finding
def rough_intrinsics(results: gp.Results) -> str:
    faster, errors = faster_intrinsics(results, are_close=False)
    if not faster:
        return ""
    return (
        f"Check your tolerance before you use {intrinsics_of(faster)}: {span(faster.values())} as fast, but with "
        f"largest errors of {span(errors.values(), in_ulp)}."
    )


@PROBE.finding
def whole_file(results: gp.Results) -> str:
    measured = gains(results, build=("fast-math", "plain"), call="library")
    errors = {name: [error(results, name, "library", build) for build in ("plain", "fast-math")] for name in measured}
    worst, faster = max(errors, key=lambda name: errors[name][1]), list(filter(None, measured.values()))
    before, after = errors[worst]
    speed = f"--use_fast_math speeds up {len(faster)} of {len(measured)} functions"
    speed += f", by {span(faster)}" if faster else ""
    if after <= max(SMALL_ULP, before):
        return f"{speed}, and leaves every error within {in_ulp(after)}."
    return (
        f"Choose intrinsics call by call if any result must stay accurate: {speed}, but takes the largest error of "
        f"{FUNCTIONS[worst].library} from {in_ulp(before)} to {in_ulp(after)}."
    )


@PROBE.finding
def flushing(results: gp.Results) -> str:
    measured, saved = gains(results, build=("ftz", "plain"), call="intrinsic"), dict[str, float]()
    for name in measured:
        before, after = results.each("instructions", build=("plain", "ftz"), function=name, call="intrinsic", **USUAL)
        saved |= {name: before - after} if after < before else {}
    if not saved:
        return "-ftz=true takes no instruction off any intrinsic that was measured."
    best = max(measured.values())
    return (
        f"If you need no subnormals, add -ftz=true: it takes {span(saved.values(), '{:g}'.format)} instructions off "
        f"{intrinsics_of(saved)}. A loop of nothing but calls gains {f'up to {best - 1:.0%}' if best else 'nothing'}."
    )


@PROBE.finding
def large_arguments(results: gp.Results) -> str:
    def sentence(name: str) -> str:
        usual, wide = results.each(
            "median_ulp", arguments=("usual", "wide"), function=name, call="intrinsic", build="plain"
        )
        intrinsic = FUNCTIONS[name].intrinsic
        advice = f"Keep the argument of {intrinsic} small" if wide > 2 * usual else f"{intrinsic} bears large arguments"
        return (
            f"{advice}: its median error is {in_ulp(usual)} within {FUNCTIONS[name].reach:.3g} of zero, and "
            f"{in_ulp(wide)} within {WIDE[name]:,}."
        )

    return " ".join(map(sentence, WIDE))
