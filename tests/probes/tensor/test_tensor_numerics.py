"""The probe's inference against an exact simulator, its check and its findings."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from gpuprobe.harness.errors import WrongOutput
from gpuprobe.harness.measuring.case import verify
from gpuprobe.harness.records import Case, Figure
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.probes._common.number_formats import decode, encode
from gpuprobe.probes.tensor._adder import DEPTH, NO_EXPONENT, ROUNDINGS, Adder, mismatches
from gpuprobe.probes.tensor._dot_products import infer, random_operands, storage_of
from tests.probes.tensor.exact_adder import exact_diagonal, exact_product

NAME = "tensor-numerics"
HOPPER_BF16 = Adder("bf16", 16, 25, lowest_exponent=-133)
HOPPER_FP8 = Adder("e4m3", 32, 13, sum_bits=13)
# From the sources that probes/tensor/_adder.py names.
PUBLISHED = {
    "ampere f16": Adder("f16", 8, 24),
    "ampere bf16": Adder("bf16", 8, 24, lowest_exponent=-132),
    "ampere tf32": Adder("tf32", 4, 24, lowest_exponent=-132),
    "ada e4m3": Adder("e4m3", 16, 13, sum_bits=13),
    "ada e5m2": Adder("e5m2", 16, 13, sum_bits=13),
    "hopper f16": Adder("f16", 16, 25),
    "hopper bf16": HOPPER_BF16,
    "hopper bf16, if underflow keeps its sign": replace(HOPPER_BF16, has_negative_zero=True),
    "hopper tf32": Adder("tf32", 8, 25, lowest_exponent=-133),
    "hopper e4m3": HOPPER_FP8,
    "hopper e5m2": Adder("e5m2", 32, 13, sum_bits=13),
    "blackwell e4m3": Adder("e4m3", 32, 25),
}


def any_member(rng):
    def pick(*values):
        return values[rng.integers(len(values))]

    dtype, bits = pick(*DEPTH), pick(*range(10, 28))
    adder = Adder(
        dtype,
        pick(*(size for size in (4, 8, 16, 32) if size <= DEPTH[dtype])),
        bits,
        pick(*ROUNDINGS),
        pick(*range(10, min(bits, 23) + 1)),
        pick(*ROUNDINGS),
        *(pick(False, True) for _ in range(4)),
        input_rounding=pick(*ROUNDINGS) if dtype == "tf32" else "toward zero",
    )
    if not adder.underflows_gradually:
        return adder
    return replace(adder, lowest_exponent=pick(NO_EXPONENT, *range(-135, -125)), has_negative_zero=pick(False, True))


def inferred_and_missed(dtype, designed, product, side):
    adder, operands = infer(dtype, designed), random_operands(np.random.default_rng(0), dtype, side)
    return adder, mismatches(product(*operands), adder.product(*operands))


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_published_adder_is_recovered_and_predicted(name):
    unit = PUBLISHED[name]
    assert inferred_and_missed(unit.dtype, partial(exact_diagonal, unit), partial(exact_product, unit), 16) == (unit, 0)


@pytest.mark.exhaustive
def test_members_from_all_over_the_family_are_recovered_and_predicted():
    rng = np.random.default_rng(0)
    for unit in (any_member(rng) for _ in range(40)):
        adder, missed = inferred_and_missed(unit.dtype, partial(exact_diagonal, unit), partial(exact_product, unit), 16)
        # Under some roundings, these two change no result.
        assert replace(adder, lowest_exponent=unit.lowest_exponent, has_negative_zero=unit.has_negative_zero) == unit
        operands = random_operands(rng, unit.dtype, 128)
        assert (missed, mismatches(adder.product(*operands), unit.product(*operands))) == (0, 0), unit


def interleaved(dot, unit, a, b, c):
    """Each block takes every other pair of products."""
    order = np.argsort(np.arange(a.shape[1]) // 2 % 2, kind="stable")
    return dot(unit, a[:, order], b[:, order], c)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("unit", "wiring"),
    [
        (replace(HOPPER_BF16, sum_rounding="ties away"), None),
        (replace(HOPPER_FP8, term_rounding="ties away"), None),
        (replace(HOPPER_FP8, sum_bits=14), None),
        (replace(HOPPER_BF16, block=1), None),
        (replace(HOPPER_FP8, block=16), interleaved),
    ],
)
def test_an_adder_outside_the_family_has_mismatches(unit, wiring):
    cards = (partial(wiring, dot, unit) if wiring else partial(dot, unit) for dot in (exact_diagonal, exact_product))
    assert inferred_and_missed(unit.dtype, *cards, 48)[1] > 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("unit", [PUBLISHED["hopper tf32"], HOPPER_FP8], ids=["tf32", "e4m3"])
def test_the_random_dot_products_expose_a_mistake_in_any_one_field(unit):
    mistakes = {"block": unit.block // 2, "alignment_bits": unit.alignment_bits + 1, "sum_bits": unit.sum_bits - 1}
    mistakes |= {"term_rounding": "down", "sum_rounding": "to nearest", "keeps_subnormal_inputs": False}
    mistakes |= {"normalises_products": True, "adds_c_last": True}
    if unit.dtype == "tf32":
        mistakes |= {"keeps_subnormal_sums": False, "lowest_exponent": -132, "has_negative_zero": True}
        mistakes |= {"input_rounding": "to nearest"}
    operands = random_operands(np.random.default_rng(0), unit.dtype, 1024)
    right = unit.product(*operands)
    for field, value in mistakes.items():
        assert mismatches(replace(unit, **{field: value}).product(*operands), right), field


@pytest.fixture(autouse=True)
def few_dot_products(monkeypatch):
    monkeypatch.setattr(load_probe(NAME).module, "SIDE", 128)


def trial_on(gpu, unit, spoil=lambda sums: sums):
    """The large launch goes through `spoil`."""
    probe, storage = load_probe(NAME), storage_of(unit.dtype)

    def model(kernel, grid, block, a, b, c, out):
        assert out.shape == c.shape == (64 * grid[1], 8 * grid[0]) == (len(a), len(b))
        a, b = (decode(one.view(encode(0, storage).dtype), storage) for one in (a, b))
        sums = unit.product(a, b, c.astype(np.float64))
        out[:] = spoil(sums) if out.shape == (128, 128) else sums

    gpu.launch = lambda *args, **attributes: lambda: model(*args)
    trial = probe.trial(probe.axes(unit.dtype), gpu)
    verify(trial, gpu)
    return trial


@pytest.mark.parametrize("dtype", DEPTH)
def test_the_trial_reports_even_the_roughest_adder(gpu, dtype):
    unit = Adder(dtype, 4, 10, "down", 10, "down", keeps_subnormal_inputs=False, keeps_subnormal_sums=False)
    trial = trial_on(gpu, unit)
    assert trial.figures(None) == {"block": 4, "alignment_bits": 10, "sum_bits": 10, "mismatches": 0}
    assert (trial.notes["sum_rounding"], trial.notes["keeps_subnormal_inputs"]) == ("down", "no")


def test_one_wrong_bit_is_a_mismatch_and_a_wrong_layout_fails_the_check(gpu):
    def one_bit(sums):
        sums.view(np.uint32)[77, 5] ^= 1
        return sums

    assert trial_on(gpu, HOPPER_FP8, one_bit).figures(None)["mismatches"] == 1
    with pytest.raises(WrongOutput):
        trial_on(gpu, HOPPER_FP8, lambda sums: np.roll(sums, 1, axis=1))


def findings(*native, older=HOPPER_BF16, missed=()):
    probe = load_probe(NAME)

    def stored(adder, instruction, opcode):
        counts = {name: getattr(adder, name) for name in probe.module.COUNTS}
        figures = {name: Figure(value) for name, value in (counts | {"mismatches": int(adder in missed)}).items()}
        notes = probe.module.notes_on(adder) | {"opcode": opcode}
        return Case({"dtype": adder.dtype, "instruction": instruction}, figures=figures, notes=notes)

    cases = [*(stored(one, "native", "HGMMA") for one in native), stored(older, "mma.sync", "HMMA")]
    return probe.findings_by_id(cases)


def test_findings_on_the_published_hopper():
    found = findings(*(PUBLISHED[f"hopper {dtype}"] for dtype in DEPTH))
    assert found["models_hold"].startswith("A CPU can reproduce these tensor cores bit for bit")
    assert found["bits_kept"].startswith("With f16 and bf16, 16 products are added at once: each keeps 25 bits")
    assert "their sum keeps 13, against fp32's 23" in found["bits_kept"]
    assert found["bits_kept"].endswith("move partial sums to fp32 registers as you go.")
    assert "come out low" in found["rounding"]
    assert found["subnormals"] == "With f16, bf16, tf32, e4m3 and e5m2, subnormal inputs and sums are kept."
    assert found["tf32_inputs"].startswith("Convert fp32 to tf32")
    assert "sum alike" in found["both_instructions"]


def test_findings_on_the_opposite_card():
    nearest = dict.fromkeys(("term_rounding", "sum_rounding", "input_rounding"), "to nearest")
    found = findings(*(Adder(dtype, 8, **nearest, keeps_subnormal_inputs=False) for dtype in DEPTH))
    assert "shorter" not in found["bits_kept"]
    assert "come out low" not in found["rounding"]
    assert "subnormal inputs become zero" in found["subnormals"]
    assert "needs no conversion" in found["tf32_inputs"]
    assert "they differ in block, term rounding" in found["both_instructions"]


def test_no_finding_describes_a_model_with_a_single_mismatch():
    wrong = (HOPPER_BF16, HOPPER_FP8, PUBLISHED["hopper tf32"])
    found = findings(PUBLISHED["hopper f16"], *wrong, missed=wrong)
    verdict = found.pop("models_hold")
    assert verdict.startswith("Do not rely")
    assert "1 for bf16, 1 for e4m3, 1 for tf32 and 1 for bf16 by mma.sync" in verdict
    assert set(found) == {"bits_kept", "rounding", "subnormals"}
    assert all(sentence.count("With") == 1 and sentence.startswith("With f16, ") for sentence in found.values())
