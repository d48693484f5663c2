"""A finding names a cause only where two cases differ in it alone, and concludes nothing from noise."""

import csv
import gzip
import json
import re
from collections import defaultdict
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuprobe.harness.records import Case, Figure, Metric, params_text
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec import Results
from gpuprobe.harness.store.database import Store
from gpuprobe.harness.store.locate import RECORDED
from tests.probes.made_up import findings_of


@pytest.mark.parametrize(
    ("better", "first", "words"),
    [("higher", 200, "2.00x as fast"), ("lower", 200, "0.50x as fast"), ("higher", 101, "as fast")],
)
def test_a_speed_is_a_ratio_only_past_the_noise(better, first, words):
    cases = [Case({"way": way}, figures={"t": Figure(value)}) for way, value in (("new", first), ("old", 100))]
    assert Results(cases, [Metric("t", "", better, least_change=0.02)]).speed("t", way=("new", "old")) == words


def half2(by_chains, short_launch=1.0):
    def figures(case):
        return {"tflops": by_chains.get(case.chains, 130) * (short_launch if case.launch == "wiki" else 1)}

    return findings_of("half2-throughput", figures)


@pytest.mark.parametrize(("two", "rules_out_latency"), [(65, True), (120, False)])
def test_chains_are_not_said_to_hide_latency(two, rules_out_latency):
    sentence = half2({1: 65, 2: two, 4: 125})["chains_needed"]
    assert "50% of its best rate with one chain a thread, and within 2% of it with 8" in sentence
    assert ("latency is not the limit" in sentence) == rules_out_latency
    assert "as fast as more" in half2({})["chains_needed"]


@pytest.mark.parametrize(("four_chains", "short_launch", "share"), [(90, 1, "100%"), (130, 0.7, "70%")])
def test_a_short_launch_is_not_blamed_for_its_chains(four_chains, short_launch, share):
    assert f"runs at {share} of" in half2({4: four_chains}, short_launch)["short_launch"]


@pytest.mark.parametrize("falls", [True, False])
def test_sectors_are_not_said_to_explain_strides_that_touch_as_many(falls):
    found = findings_of("coalescing", lambda case: {"gb_per_s": 4000 / min(case.stride, 64 if falls else 8)})
    assert ("understates" in found.get("beyond_sectors", "")) == falls
    assert "gain little" in found["width_gain"]


@pytest.mark.parametrize(("words", "advice"), [(32, "multiple of 128 bytes"), (8, "multiple of 32 bytes"), (1, "From")])
def test_the_alignment_advised_is_the_least_that_costs_nothing(words, advice):
    found = findings_of("coalescing", lambda case: {"gb_per_s": 2800 if case.offset % words else 4000})
    assert advice in found["misalignment_cost"].split(". ")[0]


def hot_set(rate):
    def figures(case):
        return {"hot_gb_per_s": rate(case), "round_us": 30}

    return findings_of("cache-hint-contended", figures)


def test_a_hint_never_wins_back_more_than_was_lost():
    found = hot_set(lambda case: {"none": 6400, "stream": 3500}.get(case.neighbour, 6850))
    assert "wins back all of" in found["stream_hints"]
    assert "%" not in found["stream_hints"] + found["other_stream_hints"]


def test_marking_is_not_credited_with_what_the_set_aside_does():
    found = hot_set(lambda case: 6400 if case.neighbour == "none" or case.set_aside == "half" else 3500)
    assert "wins back none of the lost time with evict-last, and none with" in found["hot_hints"]


def test_a_harmless_stream_needs_no_hint():
    assert "does not slow" in hot_set(lambda case: 6400)["stream_hints"]


@pytest.mark.parametrize(("gain", "words"), [(1.011, "no hint clearly beats"), (1.05, "cs beats plain loads by 5%")])
def test_a_hint_is_named_only_for_a_clear_gain(gain, words):
    found = findings_of("cache-hint", lambda case: {"gb_per_s": 4000 * (gain if case.hint == "cs" else 1)})
    assert words in found["spread_between_hints"]


def test_the_size_that_stays_cached_is_advised_and_not_the_peak():
    def figures(case):
        return {"gb_per_s": 10000 if case.mib == 2 else 9000 if 0 < case.mib <= 32 else 4500}

    assert "within 32 MiB, where it is read at 9,000" in findings_of("memory-bandwidth", figures)["cache_gain"]
    assert "cache_gain" not in findings_of("memory-bandwidth", lambda case: {"gb_per_s": 4500})


@pytest.mark.parametrize(("fast_log", "advice"), [(4, "Do not go to fp16"), (1, "Packed fp16 pays for log:")])
def test_fp16_is_not_credited_with_what_a_fast_intrinsic_gains(fast_log, advice):
    def figures(case):
        is_fp32_log = (case.function, case.variant) == ("log", "f32")
        return {"tresults_per_s": 4 if not is_fp32_log else fast_log if case.method == "fast" else 1}

    assert findings_of("half-transcendental", figures)["packed_against_fp32"].startswith(advice)


def test_the_cluster_barrier_and_energy_are_not_given_as_constants_of_the_model():
    barriers = findings_of("sync-cost", lambda case: {"cycles": 75 if case.sync == "cluster-relaxed" else 776})
    assert "its fence, whose cost can differ on another model" in barriers["cluster_barrier"]
    assert "can differ" in findings_of("energy", lambda case: {"pj_per_byte": 61, "pj_per_flop": 3})["movement"]


@pytest.mark.parametrize(("waves", "boundary", "ending"), [("0.01", 0.77, "slower."), ("0.01", 0.99, "2048 cubed.")])
def test_the_factors_of_a_small_gemm_are_put_in_words(waves, boundary, ending):
    figures = {"quantisation": 100.79, "boundary": boundary}
    sentence = findings_of("gemm-tail", lambda case: figures, notes={"waves": waves})["below_one_wave"]
    assert "most SMs idle, that alone divides the rate by 101 at 30 cubed" in sentence
    assert sentence.endswith(ending)
    assert "below_one_wave" not in findings_of("gemm-tail", lambda case: figures, notes={"waves": "1.09"})


def test_a_partial_wave_is_timed_under_one_scheduler():
    def figures(case):
        return {"micros": 50 if (case.workload, case.scheduler) == ("even", "atomic") else 100}

    assert "add 0.0% to" in findings_of("tile-scheduling", figures, notes={"waves": "8"})["cost_of_a_partial_wave"]


@pytest.mark.parametrize("name", ["wgmma-ptx", "tcgen05-mma"])
def test_one_size_is_not_advised_as_the_least(name):
    widest = [case for case in load_probe(name).spec.cases if case.n == 256]
    assert "smallest_full_n" in findings_of(name, lambda case: {"flop_per_clock": 4000})
    assert "smallest_full_n" not in findings_of(name, lambda case: {"flop_per_clock": 4000}, widest)


def repeats(suite):
    """By probe and revision, then by run, each case's figures."""
    runs = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    with gzip.open(Path(__file__).parents[1] / "compare" / "cases" / f"{suite}.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            figure = Figure(float(row["value"]), float(row["ceiling"] or 0) or None)
            runs[row["probe"], int(row["revision"])][row["run"]][row["params"]][row["metric"]] = figure
    return runs


@pytest.mark.exhaustive
@pytest.mark.parametrize(("suite", "card"), [("h100-with-slow-launches", "H100"), ("h200-whole-suite", "H200")])
def test_ten_real_runs_on_one_card_give_the_same_words(suite, card):
    store, runs, wordings = Store(RECORDED), repeats(suite), defaultdict(list)
    for info in store.runs():
        probe = load_probe(info.probe)
        if card not in info.device or not info.full or probe.spec.times_host:
            continue
        recorded = {params_text(case.params): case for case in store.load(info.id).cases}  # exports have no notes
        for figures in runs[info.probe, info.revision].values():
            by_case = {params_text(json.loads(params)): own for params, own in figures.items()}
            cases = [replace(recorded[key], figures=own) for key, own in by_case.items() if key in recorded]
            for name, sentence in probe.findings_by_id(cases).items():
                wordings[info.probe, name].append(frozenset(re.findall(r"[a-zA-Z]+", sentence)))
    assert len(wordings) > 80
    assert [key for key, found in wordings.items() if len(set(found)) > 1 or len(found) < 10] == []


@pytest.mark.parametrize(
    ("name", "finding", "metric", "favoured", "gain", "tie"),
    [
        (
            "half2-throughput",
            "constant_operand",
            "tflops",
            "fma-constant",
            "Before you add chains",
            "Nothing is gained",
        ),
        ("coalescing", "structures", "gb_per_s", "arrays", "Do not read structures", "can stay"),
        ("sync-cost", "shared_only_barrier", "cycles", "cluster", "sync_restrict", "no faster"),
        ("energy", "reuse", "pj_per_byte", "dram-read", "Reuse data in L2", "no less"),
        ("cache-hint-contended", "cs_on_hot_data", "hot_gb_per_s", "default", "Keep __ldcs off", "no harm"),
        ("store-hint", "last_use", "dram_write_share", "scratch", "To keep a reused", "does not keep"),
    ],
)
def test_advice_follows_its_pair_of_cases(name, finding, metric, favoured, gain, tie):
    def said(factor):
        def figures(case):
            is_favoured = favoured in [value for axis, value in vars(case).items() if axis != "set_aside"]
            return {metric: factor if is_favoured else 1}

        return findings_of(name, figures)[finding]

    assert gain in said(2)
    assert tie in said(1.005)
