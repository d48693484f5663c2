"""What do a FLOP and a byte cost in energy, and how much of that depends on the data?

Each load runs on every SM, and is measured over the first 0.2 s in which the card's power holds within 3%, usually
within half a second of its start. So these are the figures of a burst. A load can then still be over the card's power
limit, and one that is near it will run at another clock and cost once the limit and the heat have settled.

Power comes from NVML's energy counter, and is the whole card's, memory included. The cost of a FLOP or a byte is the
energy over that of an idle card with a context open, so it includes all that the kernel does to feed the work, and
depends on the clock and voltage that the card chose. Arithmetic has its operands on the SM: random ones are normally
distributed. A copy counts the bytes read and those written. A kernel that runs on zeros is checked on random data too.

Cards of one model differ beyond L2. Some H200s spend 61 to 63 pJ on a byte of zeros copied in DRAM and others 79 to 80,
though a byte from L2 costs them the same. Compare loads on one card, and take another's figures as good to a quarter.
"""

from dataclasses import dataclass
from typing import Literal

import gpuprobe.harness.spec as gp
from gpuprobe.probes.compute._energy_loads import LOADS


@dataclass(frozen=True)
class Case:
    """
    load=ffma: fp32 fused multiply-adds, as in the inner loop of a GEMM
    load=mma-sync: bf16 tensor work with mma.sync, from registers
    load=wgmma: bf16 tensor work with wgmma, from shared memory
    load=l2-read: 16-byte loads that skip L1, over a quarter of L2
    load=dram-copy: a copy between arrays that are far larger than L2
    load=dram-read: the launch of l2-read, over 16 times the size of L2
    data: what the operands or the arrays hold
    """

    load: Literal["ffma", "mma-sync", "wgmma", "l2-read", "dram-copy", "dram-read"] = "ffma"
    data: Literal["zeros", "random"] = "random"


PROBE = gp.define(Case, times_host=True)  # compiling in the background would leave the card idle between samples
PROBE.cases(data=gp.EVERY, load=("ffma", "mma-sync", "wgmma", "l2-read", "dram-copy"))
PROBE.cases(load="dram-read")
PROBE.quick(Case())
PROBE.metric("watts", least_change=0.05)
PROBE.metric("idle_watts", least_change=0.1)
PROBE.metric("pj_per_flop", decimals=3, least_change=0.05)
PROBE.metric("pj_per_byte", least_change=0.05)
PROBE.metric("tflops", decimals=1, least_change=0.05)
PROBE.metric("gb_per_s", least_change=0.05)
PROBE.metric("clock_mhz", unit="MHz", decimals=0, least_change=0.1)
PROBE.table("Energy over idle, in a burst", rows="load", columns="data", show=("pj_per_flop", "pj_per_byte", "watts"))
PROBE.table("Rates meanwhile", rows=("load", "data"), show=("tflops", "gb_per_s", "clock_mhz", "idle_watts"))
PROBE.plot("The card's power in a burst of each load", x="load", y="watts", series="data")


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    return LOADS[case.load].kernel


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    work = random = LOADS[case.load].work(gpu, False)
    if case.data == "zeros":  # which prove little by themselves
        work = LOADS[case.load].work(gpu, True)
        work = work._replace(check=work.check & gp.Check(lambda _: random.step()) & random.check)
    return gp.Trial(
        **work._asdict(),
        figures=lambda timed: {"clock_mhz": timed.clock_hz / 1e6} if timed.clock_hz else {},
        timer=gp.Timer(batch=0.01, energy=True),
    )


@PROBE.finding
def data_cost(results: gp.Results) -> str:
    measured = {metric: results.by(metric, "load", data="zeros") for metric in ("pj_per_flop", "pj_per_byte")}
    dearer = [
        f"{results.ratio(metric, data=('random', 'zeros'), load=load):.1f}x for {load}"
        for metric, loads in measured.items()
        for load in loads
        if results.beats(metric, data=("zeros", "random"), load=load)
    ]
    if not dearer:
        return "Random data costs no more energy than zeros."
    return (
        f"Benchmark on realistic data. On this one card, random data takes more energy than zeros: {', '.join(dearer)}."
    )


@PROBE.finding
def arithmetic(results: gp.Results) -> str:
    costs = results.by("pj_per_flop", "load", data="random")
    return f"On random data, a FLOP costs {', '.join(f'{cost:.2f} pJ with {load}' for load, cost in costs.items())}."


@PROBE.finding
def movement(results: gp.Results) -> str:
    dram = results.value("pj_per_byte", load="dram-copy", data="random")
    flop = results.value("pj_per_flop", load="ffma", data="random")
    return (
        f"On random data, each byte that a copy in DRAM reads or writes costs {dram:.0f} pJ, as much as "
        f"{dram / flop:.0f} fp32 FLOP. Another card of this model can differ."
    )


@PROBE.finding
def reuse(results: gp.Results) -> str:
    pair = ("l2-read", "dram-read")
    l2, dram = results.each("pj_per_byte", load=pair, data="random")
    if not results.beats("pj_per_byte", load=pair, data="random"):
        return f"A random byte costs no less to read from L2 than from DRAM: {l2:.0f} pJ against {dram:.0f}."
    return f"Reuse data in L2: the same kernel spends {l2:.0f} pJ on a random byte from L2, and {dram:.0f} from DRAM."
