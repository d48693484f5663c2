"""What does `atomicAdd` cost in fp16 and bf16 under contention, beside fp32 and a per-block fan-in?

Threads add random values to `addresses` totals, each in a cache line of its own. `direct` calls `atomicAdd` in the
values' own type, and a packed add counts as one. `fan-in` adds up a block's values in fp32 and makes one fp32
`atomicAdd` for the block. At one address count every variant has the same launch. With one address it is 128
threads an SM and one add each, since the work of a compare-and-swap loop grows with the square of its rivals.
With more addresses it grows to 1024 threads an SM and 64 adds each, so that the launch itself costs little.
The fan-in kernel is so short that its time is mostly the launch, so its rate is a lower bound.

With a few hundred addresses the rate moves by 20% from one place in memory to another, and with a few thousand still by
5%. A sample is therefore the mean over 64 places with 64 or 256 addresses, and over 16 with 1,024 or 4,096 and in the
fan-in. Direct adds of scalar fp16 and bf16 use one place: their compare-and-swap loops are too slow to repeat, so their
rates can be 10% off that of a typical place.

Rounding depends on the order of the additions, so the timed totals are held only to a statistical bound. The same
kernel is also run on sparse ones, whose totals are exact in any order and must match.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.half_types import Variant, lanes_of, number_of, type_defines
from gpuprobe.probes._common.number_formats import PRECISION, decode, encode

THREADS, MOST_BLOCKS_PER_SM, MOST_ROUNDS, SPACING = 128, 8, 64, 128
PLACES = {64: 64, 256: 64, 1024: 16, 4096: 16}  # by addresses
FAN_IN_PLACES = 16
# Not ATOMS: the packed intrinsics carry a path for shared memory, which a global address never takes.
ATOMICS = "ATOM.*|ATOMG*|RED.*|REDG*"
EXACT_COUNT = 2 ** PRECISION["bf16"]  # every format counts this far without rounding


@dataclass(frozen=True)
class Case:
    """
    variant: the number type; f16x2 and bf16x2 are packed, with two values in a register
    addresses: how many totals the threads share; fewer means more contention
    method=direct: one atomicAdd for each value
    method=fan-in: a block adds up its values in fp32, then makes one fp32 atomicAdd
    """

    variant: Variant = "f16"
    addresses: Literal[1, 4, 16, 64, 256, 1024, 4096, 16384, 65536] = 1
    method: Literal["direct", "fan-in"] = "direct"

    def __post_init__(self) -> None:
        if self.method == "fan-in" and (lanes_of(self.variant) > 1 or self.addresses > 1):
            raise ValueError("method=fan-in takes a scalar variant and one address")

    @property
    def rounds(self) -> int:
        return min(max(1, self.addresses // 2), MOST_ROUNDS)

    @property
    def blocks_per_sm(self) -> int:
        return min(max(1, self.addresses // 512), MOST_BLOCKS_PER_SM)

    @property
    def places(self) -> int:
        """How many copies of the totals take turns. At 256 addresses they fill 2 MiB, a whole page."""
        if self.method == "fan-in":
            return FAN_IN_PLACES
        return 1 if self.variant in ("f16", "bf16") else PLACES.get(self.addresses, 1)

    @property
    def shuffles(self) -> int:
        """A sample of many places, or of a contended compare-and-swap loop, is already long."""
        return 1 if self.variant in ("f16", "bf16") or self.places > 1 else 8

    @property
    def total_format(self) -> str:
        return "f32" if self.method == "fan-in" else number_of(self.variant)


DIRECT: gp.Where = {"method": "direct"}
PROBE = gp.define(Case, revision=2)
PROBE.cases(addresses=(1, 16, 256, 4096, 65536), variant=gp.EVERY)
PROBE.cases(variant=("f32", "f16", "bf16"), method="fan-in")
PROBE.quick(variant=("f32", "f16"), addresses=4096)
# How often a compare-and-swap must retry differs from launch to launch.
PROBE.metric("gadds_per_s", unit="G adds/s", better="higher", least_change=0.05)
PROBE.table("One atomicAdd for each value", rows="variant", columns="addresses", where=DIRECT)
PROBE.table("Machine code of atomicAdd", rows="variant", show=("opcode", "cas_loop"), where=DIRECT | {"addresses": 1})
PROBE.table("Per-block fan-in to one address", rows="variant", where={"method": "fan-in"})
PROBE.plot("Add rate against addresses", x="addresses", series="variant", where=DIRECT, log_x=True, log_y=True)


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    sass = (
        gp.Sass(loop={ATOMICS: gp.SOME})
        if case.method == "direct"
        else gp.Sass(anywhere={"RED*.F32*": 1, "BAR*": gp.SOME})
    )
    defines = type_defines(case.variant) | {
        "THREADS": THREADS,
        "SPACING": SPACING,
        "PACKED": lanes_of(case.variant) > 1,
    }
    return gp.Kernel("compute/half_atomics.cu", case.method.replace("-", "_"), sass, defines=defines)


def totals_of(values: NDArray[np.float64], case: Case) -> NDArray[np.float64]:
    """`values` is [thread, lane], and the result is [address, lane]."""
    owners = np.arange(len(values)) % case.addresses
    first_round = np.stack([np.bincount(owners, lane, case.addresses) for lane in values.T], axis=1)
    return sum((np.roll(first_round, shift, axis=0) for shift in range(case.rounds)), np.zeros(first_round.shape))


def sparse_ones(rng: np.random.Generator, threads: int, case: Case) -> NDArray[np.float64]:
    """Zeros and ones, of which no total gets more than EXACT_COUNT."""
    ones = np.zeros((-(-threads // case.addresses), case.addresses, lanes_of(case.variant)))
    chosen = rng.permutation(len(ones))[: EXACT_COUNT // case.rounds]
    ones[chosen] = rng.integers(2, size=ones[chosen].shape)
    return ones.reshape(-1, ones.shape[-1])[:threads]


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    number, lanes = number_of(case.variant), lanes_of(case.variant)
    blocks = gpu.card.sm_count * case.blocks_per_sm
    adds, shape = blocks * THREADS * case.rounds, (case.addresses, case.rounds) if case.method == "direct" else ()
    stored = encode(gpu.rng.uniform(-1, 1, (blocks * THREADS, lanes)), number)
    ones = sparse_ones(gpu.rng, len(stored), case)
    totals = gpu.output((case.places * case.addresses, SPACING), np.uint8)
    places = [totals[first : first + case.addresses] for first in range(0, len(totals), case.addresses)]
    steps, counts = (
        [gpu.kernel(blocks, THREADS, values, place, *shape) for place in places]
        for values in map(gpu.upload, (stored, encode(ones, number)))
    )
    expected, expected_ones = (totals_of(values, case) for values in (decode(stored, number), ones))
    # n roundings of partial sums of about sqrt(n), adding up as a random walk, with a wide margin.
    bound = 8 * -(-adds // case.addresses) * 2.0 ** -PRECISION[case.total_format]

    def clear() -> None:
        gpu.fill(totals, 0)

    def read() -> NDArray[np.float64]:
        found = gpu.download(totals).reshape(case.places, case.addresses, SPACING)
        return decode(found[..., :4].copy(), case.total_format)[..., :lanes]

    def check() -> None:
        gp.expect_close(read()[-1], expected, "totals", atol=bound)  # each launch's setup clears the places before it
        clear()
        for count in counts:
            count()
        gp.expect_equal(read(), expected_ones, "counts")

    def figures(timed: gp.Timed) -> gp.Figures:
        return {"gadds_per_s": adds / timed.seconds / 1e9}

    timer = gp.Timer(deadline=0.05, shuffles=case.shuffles)
    opcodes = gpu.opcodes(ATOMICS)
    notes = {"opcode": ", ".join(sorted(opcodes)), "cas_loop": "yes" if any("CAS" in one for one in opcodes) else "no"}
    return gp.Trial(steps, check=check, figures=figures, timer=timer, setup=clear, notes=notes)


@PROBE.finding
def against_fp32(results: gp.Results) -> str:
    scalar, packed, spread = (
        results.ratio("gadds_per_s", variant=("f32", variant), addresses=addresses, **DIRECT)
        for variant, addresses in (("f16", 1), ("f16x2", 1), ("f16", 65536))
    )
    slower = results.beats("gadds_per_s", variant=("f32", "f16"), addresses=1, **DIRECT)
    advice = (
        "Avoid scalar fp16 atomicAdd under contention" if slower else "Scalar fp16 atomicAdd is no slower than fp32"
    )
    return (
        f"{advice}: on one address it takes {scalar:,.{0 if scalar > 100 else 1}f}x the time of an fp32 one, "
        f"and a __half2 one takes {packed:.1f}x. Spread over 65,536 addresses, the scalar one takes {spread:.1f}x."
    )


@PROBE.finding
def how_it_is_compiled(results: gp.Results) -> str:
    def having(answer: str) -> str:
        cases = results.cases("gadds_per_s", method="direct")
        variants = dict.fromkeys(str(case.params["variant"]) for case in cases if case.notes["cas_loop"] == answer)
        return ", ".join(variants) or "none"

    return f"atomicAdd is a compare-and-swap loop for {having('yes')}, and one instruction for {having('no')}."


@PROBE.finding
def fan_in_gain(results: gp.Results) -> str:
    fan_in = results.value("gadds_per_s", variant="f16", method="fan-in")
    half, single = results.each("gadds_per_s", variant=("f16", "f32"), addresses=1, **DIRECT)
    helps = results.beats("gadds_per_s", method=("fan-in", "direct"), variant="f16", addresses=1)
    return "Add up each block's fp16 values first. " * helps + (
        f"On one address, one fp32 atomicAdd a block gives {fan_in:.2g} G adds/s, launch included. One for each value "
        f"gives {single:.2g} in fp32 and {half:.2g} in fp16."
    )
