"""What must hold on Hopper of whole runs: saturation, known errors, and the chip's map."""

import csv

import msgspec
import pytest

from gpuprobe.harness.records import Run
from gpuprobe.harness.records.results import Results
from gpuprobe.harness.running.catalog import load_probe

pytestmark = pytest.mark.gpu


@pytest.fixture
def whole(cli, gpu):
    if gpu.card.arch != "sm_90a":
        pytest.skip("needs sm_90a")

    def results(name):
        code, out, err = cli("run", name, "--format", "json")
        assert code == 0, err
        (done,) = msgspec.json.decode(out, type=list[Run])
        assert [(case.params, case.reason) for case in done.cases if case.status != "ok" or not case.verified] == []
        assert len(done.findings) == len(load_probe(name).spec.findings), done.findings
        assert not [sentence for sentence in done.findings if "is broken" in sentence]
        return Results(done.cases, done.description.metrics)

    return results


@pytest.mark.parametrize(
    ("name", "where", "least_shares"),
    [
        ("register-banks", {"chains": 1}, {"tflops": 0.94}),
        ("divergence", {"paths": 1}, {"flop_per_clock": 0.8}),
        ("latency-hiding", {}, {"gb_per_s": 0.85, "adds_per_clock": 0.9}),
        ("warp-reduction", {"way": "shuffle"}, {"values_per_clock": 0.9}),
        ("instruction-cache", {"size": 4096}, {"adds_per_clock": 0.9}),
        ("async-copy", {}, {"gb_per_s": 0.85, "tmultiplies_per_s": 0.85}),
    ],
)
def test_the_best_case_saturates(whole, name, where, least_shares):
    results = whole(name)
    for metric, least in least_shares.items():
        assert results.share(metric, **where) >= least, metric


def test_errors_are_as_documented_and_an_intrinsic_fills_its_unit(whole):
    results = whole("fast-math")
    library, intrinsic = results.each("max_ulp", call=("library", "intrinsic"), function="divide", build="plain")
    assert library <= 0.5 < intrinsic <= 2.5
    assert results.share("tresults_per_s", function="exp", call="intrinsic", build="ftz") > 0.9


def test_no_model_of_the_tensor_cores_has_a_mismatch(whole):
    assert set(whole("tensor-numerics").values("mismatches")) == {0}


def test_the_chip_is_mapped_and_its_sides_are_predicted(whole, gpu):
    results = whole("chip-map")
    sms = list(csv.DictReader(results.best_case("sides").notes["map"].splitlines()))
    assert results.value("predicted") >= 99
    assert 7 <= results.value("gpcs") <= 8
    assert 2 * results.value("tpcs") == len(sms) == gpu.card.sm_count
    near, mixed, far = results.each("cycles", reads=("near", "mixed", "far"))
    assert near < mixed < far
    # Clusters and latencies are independent witnesses: no GPC spans both sides.
    sides = {(sm["gpc"], sm["side"]) for sm in sms if sm["gpc"] != "0"}
    assert len(sides) == results.value("gpcs")
