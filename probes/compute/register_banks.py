"""Can the register file feed fp32 FMAs at their full rate, and what in a loop decides it?

Each of 1024 threads on every SM runs chains of `x = x * a + b`, and the cases differ in where `a` and `b` come from.
That is enough warps to hide an FMA's latency with one chain. Registers lie in two banks, by whether their number is
even or odd, and the compiler flags an operand `.reuse` to keep it for the next instruction. The reads of an FMA are
counted from the machine code as if every flag held, which is the best case: a change of warp loses what was kept.

The compiler chooses good banks where it can. The last three kinds of operands deny it the choice, by taking them from
128-bit loads and making one step of 24 chains a trip. They need more registers, so they have 512 threads an SM, and the
loop's own instructions cost them about a tenth of the peak.
"""

import re
from dataclasses import dataclass
from typing import Final, Literal, get_args

import numpy as np

import gpuprobe.harness.spec as gp

FMAS, TRIP_FMAS, CONSTANT = 3 << 15, 512, 3.0
Operands = Literal["constant", "shared", "own", "both-banks", "one-bank", "alternating"]
FREE, PINNED = get_args(Operands)[:3], get_args(Operands)[3:]
CHAINS: Final = (1, 2, 4, 8)
PINNED_CHAINS: Final = 24
THREE_REGISTERS, REUSING = "FFMA* R*, R*, R*, R*", "FFMA* *.reuse*"
EVEN_BANK = "FFMA* R*, R*[02468], R*[02468], *"
SAME_BANK = f"{EVEN_BANK}|FFMA* R*, R*[13579], R*[13579], *"


@dataclass(frozen=True)
class Case:
    """
    operands=constant: a is a register that all chains share, and b is a parameter of the kernel
    operands=shared: a and b are registers that all chains share
    operands=own: a and b are registers, and each chain has its own
    operands=both-banks: b is a parameter, and each chain has its own a, in the other bank than x
    operands=one-bank: the same, but every x and a is in one bank
    operands=alternating: a is in the bank of x, and FMAs of the two banks take turns
    chains: independent chains of FMAs in each thread
    """

    operands: Operands = "shared"
    chains: Literal[1, 2, 4, 8, 24] = 1

    def __post_init__(self) -> None:
        if (self.operands in PINNED) != (self.chains == PINNED_CHAINS):
            raise ValueError(f"{', '.join(PINNED)} have {PINNED_CHAINS} chains, and the others at most 8")

    @property
    def trip_fmas(self) -> int:
        return self.chains if self.operands in PINNED else TRIP_FMAS

    @property
    def threads(self) -> int:
        return 512 if self.operands in PINNED else 1024


PROBE = gp.define(Case)
PROBE.cases(operands=gp.EVERY, chains=gp.EVERY)
PROBE.quick(operands=("constant", "shared"))
PROBE.metric("tflops", decimals=1, least_change=0.03)
PROBE.metric("reads", unit="", title="registers read by an FMA", decimals=2)
PROBE.metric("bank_reads", unit="", title="from the loop's busier bank", decimals=2)
PROBE.table("FMA rate", rows="chains", columns="operands", show="tflops", where={"operands": FREE})
PROBE.table("What each loop reads", rows=("operands", "chains"))
PROBE.plot("FMA rate against independent chains", x="chains", series="operands", where={"operands": FREE}, log_x=True)


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    count = case.trip_fmas
    loop: dict[str, int | range] = {"FFMA*": count, "*": range(count, count + 6)}
    if case.operands in ("shared", "own"):
        loop[THREE_REGISTERS] = count
    else:
        loop |= {THREE_REGISTERS: 0, SAME_BANK: count if case.operands in PINNED[1:] else 0}
    if case.chains > 1 and case.operands != "constant":
        loop[REUSING] = range(count // 2, count + 1) if case.operands == "shared" else 0
    if case.operands in PINNED[1:]:
        loop[EVEN_BANK] = count if case.operands == "one-bank" else count // 2
    made = [Case(one, chains) for one in FREE for chains in CHAINS] + [Case(one, PINNED_CHAINS) for one in PINNED]
    kernels = " ".join(f"CHAINS({one.operands.replace('-', '_')}, {one.chains}, {one.threads})" for one in made)
    entry = f"{case.operands.replace('-', '_')}_{case.chains}"
    return gp.Kernel("compute/register_banks.cu", entry, gp.Sass(loop), {"TRIP_FMAS": TRIP_FMAS, "KERNELS": kernels})


def register_reads(loop: list[str]) -> gp.Figures:
    """The mean for an FMA. It need not read a register that the one before flagged in the same position."""
    fmas = [re.findall(r", -?(?:R(\d+)(\.reuse)?)?", line) for line in loop if "FFMA" in line]
    banks = [
        int(now) % 2
        for before, fma in zip([fmas[-1], *fmas], fmas, strict=False)
        for (now, _), earlier in zip(fma, before, strict=True)
        if now and earlier != (now, ".reuse")
    ]
    return {"reads": len(banks) / len(fmas), "bank_reads": max(banks.count(0), banks.count(1)) / len(fmas)}


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    count = case.chains // 2 if case.operands == "alternating" else case.chains
    # Every a is 1 and all else is a small whole number, so that the sums are exact.
    quads = gpu.rng.integers(2, 64, (count, 32, 4)).astype(np.float32)
    quads[..., {"one-bank": [2], "alternating": [2, 3]}.get(case.operands, [1])] = 1
    addend = {"shared": quads[0, :, 2], "own": quads[..., 2].mean(0)}.get(case.operands, CONSTANT)
    totals = gpu.output((gpu.card.sm_count * case.threads // 32, 32), np.float32)
    reads = register_reads(gpu.machine_code(gpu.kernels[0]).instructions())
    return gp.Trial(
        gpu.kernel(gpu.card.sm_count, case.threads, gpu.upload(quads), CONSTANT, FMAS // case.trip_fmas, totals),
        check=gp.equals(totals, quads.sum((0, 2)) + FMAS * addend),
        figures=lambda timed: reads,
        timer=gp.Timer(batch=0.002, deadline=0.05),
        flop=2 * FMAS * totals.size,
        peak="fma.f32",
    )


@PROBE.finding
def third_register(results: gp.Results) -> str:
    two, three = results.each("tflops", operands=("constant", "shared"), chains=1)
    if not results.beats("tflops", operands=("constant", "shared"), chains=1):
        return f"A constant operand gains nothing: one chain of FMAs on three registers runs at {three:.1f} TFLOP/s."
    return (
        f"Leave an operand of an FMA as a constant or a parameter where you can: one chain a thread then runs at "
        f"{two:.1f} TFLOP/s, against {three:.1f} with three registers."
    )


@PROBE.finding
def reuse(results: gp.Results) -> str:
    rates = results.by("tflops", "chains", operands="shared")
    most = max(rates)
    if most == 1:
        return ""
    shared, own = results.each("tflops", operands=("shared", "own"), chains=most)
    if not results.beats("tflops", operands=("shared", "own"), chains=most):
        return f"Sharing operands between {most} chains gains nothing: with their own they run at {own:.1f} TFLOP/s."
    enough = min(one for one in rates if not results.beats("tflops", chains=(most, one), operands="shared"))
    return (
        f"Let neighbouring FMAs share operands, so that these are reused: {most} chains run at {shared:.1f} TFLOP/s "
        f"with the same a and b, and at {own:.1f} with their own."
        + (f" Sharing between {enough} is enough." if 1 < enough < most else "")
    )


@PROBE.finding
def banks(results: gp.Results) -> str:
    apart, together, in_turns = results.each("tflops", operands=PINNED)
    if not results.beats("tflops", operands=PINNED[:2]):
        return "A loop of FMAs loses nothing when all of its registers lie in one bank."
    cost = (
        "In a hot loop's SASS, look for runs of FMAs that read only even registers or only odd ones: they run at "
        f"{together / apart:.0%} of the rate of those that read one of each."
    )
    if results.beats("tflops", operands=("both-banks", "alternating")):
        return f"{cost} Where even and odd FMAs take turns, they run at {in_turns / apart:.0%}."
    return f"{cost} Two from one bank cost nothing if the next FMA reads the other."
