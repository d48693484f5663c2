"""The probe's check, its errors and its findings."""

import numpy as np
import pytest

from gpuprobe.harness.build.builder import Builder
from gpuprobe.harness.errors import WrongOutput
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec import Timed
from tests.probes.made_up import checked_trial, findings_of
from tools.lock.stand_in import CARDS

NAME = "fast-math"


def kernel_of(function):
    def model(kernel, grid, block, pairs, last, zero, trips, out):
        out[:] = function(*pairs[np.arange(out.size) & last].T.astype(np.float64))

    return model


@pytest.mark.parametrize("off_by", [0, 3])
def test_errors_are_counted_in_last_places(gpu, off_by):
    def quotient(x, y):
        return ((x / y).astype(np.float32).view(np.int32) + off_by).view(np.float32)

    trial = checked_trial(NAME, gpu, kernel_of(quotient), function="divide")
    figures = trial.figures(Timed(1e-3, 1e9, gpu.card, None))
    assert figures["max_ulp"] == pytest.approx(off_by + 0.5, abs=0.01)
    assert figures["median_ulp"] == pytest.approx(off_by or 0.25, abs=0.02)


def test_only_an_approximation_may_be_rough_and_none_may_be_another_function(gpu):
    rough = kernel_of(lambda x, y: np.tanh(x) * (1 + 2**-11))
    checked_trial(NAME, gpu, rough, function="tanh", call="intrinsic")
    with pytest.raises(WrongOutput):
        checked_trial(NAME, gpu, rough, function="tanh")
    with pytest.raises(WrongOutput):
        checked_trial(NAME, gpu, kernel_of(lambda x, y: np.cos(x)), function="sin", call="intrinsic", arguments="wide")


def findings(rate, ulp, instructions=lambda case: 2):
    def figures(case):
        errors = {"max_ulp": ulp(case), "median_ulp": ulp(case) / 4}
        return {"tresults_per_s": rate(case), "instructions": instructions(case), **errors}

    return findings_of(NAME, figures)


def test_findings_when_approximations_pay_and_cost():
    def rate(case):
        if not case.is_approximate or case.function == "divide":
            return 1
        return 3 if case.function == "log" and case.build == "plain" else 4

    def ulp(case):
        return 2 if not case.is_approximate else 4000 if case.function == "tanh" or case.arguments == "wide" else 8

    found = findings(rate, ulp, lambda case: 4 if (case.function, case.build) == ("log", "plain") else 2)
    assert found["close_intrinsics"] == (
        "Use __expf, __logf, __sinf, __powf and rsqrtf for speed at a small error: 3.0x to 4.0x as fast as the "
        "library, and within 8.0 ulp on the usual arguments."
    )
    assert found["rough_intrinsics"].endswith("you use __tanhf: 4.0x as fast, but with largest errors of 4,000 ulp.")
    assert found["whole_file"].startswith("Choose intrinsics call by call")
    assert "6 of 7 functions" in found["whole_file"]
    assert "tanhf from 2.0 ulp to 4,000 ulp" in found["whole_file"]
    assert found["flushing"].endswith("takes 2 instructions off __logf. A loop of nothing but calls gains up to 33%.")
    assert found["large_arguments"].count("Keep the argument") == 2


def test_findings_when_the_differences_are_noise():
    found = findings(lambda case: 1 + 0.01 * case.is_approximate + 0.01 * (case.build == "ftz"), lambda case: 2)
    assert found["close_intrinsics"].startswith("No intrinsic is both faster")
    assert "rough_intrinsics" not in found
    assert found["whole_file"] == "--use_fast_math speeds up 0 of 7 functions, and leaves every error within 2.0 ulp."
    assert "takes no instruction off" in found["flushing"]
    assert found["large_arguments"].count("bears large arguments") == 2


def test_flushing_is_advised_for_its_instructions_where_mufu_hides_them():
    advice = findings(lambda case: 4, lambda case: 2, lambda case: 5 if case.build == "plain" else 2)["flushing"]
    assert advice.startswith("If you need no subnormals, add -ftz=true: it takes 3 instructions off __expf")
    assert advice.endswith("gains nothing.")


@pytest.mark.exhaustive
@pytest.mark.parametrize(("build", "count"), [("plain", 5), ("ftz", 2)])
def test_a_calls_instructions_are_counted_without_the_loops_own(gpu, build, count):
    probe, axes = load_probe(NAME), {"function": "exp", "call": "intrinsic", "build": build}
    with Builder(CARDS[0]) as builder:
        (built,) = builder.build(probe, [probe.axes(**axes)])
    gpu.machine_code = lambda kernel: built.kernels[0]
    trial = checked_trial(NAME, gpu, kernel_of(lambda x, y: np.exp(x)), **axes)
    assert trial.figures(Timed(1e-3, 1e9, gpu.card, None))["instructions"] == count
