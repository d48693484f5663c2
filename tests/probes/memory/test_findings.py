"""Findings follow the data, whichever way it points."""

import pytest

from gpuprobe.harness.records import Case, Figure
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec import NotMeasured, Results
from gpuprobe.probes.memory import cache_hint_contended, memory_latency, store_hint
from tests.probes.made_up import findings_of


def case(figures, notes=None, **params):
    return Case(params, figures={name: Figure(value) for name, value in figures.items()}, notes=notes or {})


def latency_curve(cycles_by_mib):
    levels = [case({"cycles": 280}, {"l2_kib": "40960"}, level="l2", kib=0), case({"cycles": 680}, level="dram", kib=0)]
    sweep = [case({"cycles": cycles}, level="sweep", kib=mib << 10) for mib, cycles in cycles_by_mib.items()]
    return Results(levels + sweep, ())


def test_l2_is_not_credited_with_the_sizes_at_which_it_partly_misses():
    sentence = memory_latency.l2_size(latency_curve({8: 280, 16: 281, 24: 500, 36: 520, 44: 660}))
    assert "up to a footprint of 16 MiB, and take about DRAM's from 44 MiB; the driver reports 40 MiB" in sentence
    assert "the median is 510 cycles" in sentence


def test_an_l2_in_one_piece_has_no_plateau():
    assert "In between" not in memory_latency.l2_size(latency_curve({8: 280, 36: 282, 44: 660}))


def test_a_sweep_that_stays_inside_l2_gives_no_size():
    with pytest.raises(NotMeasured):
        memory_latency.l2_size(latency_curve({8: 280, 16: 281}))


def hot_set_rates(rates):
    fixed = {"when": "same-kernel", "set_aside": "default"}
    cases = [case({"hot_gb_per_s": rate}, load=load, neighbour=neighbour, **fixed) for load, neighbour, rate in rates]
    return Results(cases, ())


@pytest.mark.parametrize(
    ("alone", "remedied", "won"), [(6000, 6500, "all"), (6000, 5900, "all"), (6000, 3000, "50%"), (6000, 1900, "none")]
)
def test_a_remedy_is_judged_by_time_not_rate(alone, remedied, won):
    results = hot_set_rates([("cg", "none", alone), ("cg", "stream", 2000), ("cg", "stream-cs", remedied)])
    assert cache_hint_contended.time_won_back(results, neighbour="stream-cs") == won


@pytest.mark.parametrize(("resident", "verdict"), [(6000, "does not bypass L2"), (2100, "no clear gain from L2")])
def test_cv_verdict(resident, verdict):
    results = hot_set_rates([("cg", "none", 6000), ("cv", "none", resident), ("cv", "stream", 2000)])
    assert verdict in cache_hint_contended.cv_and_l2(results)


def test_a_stream_that_costs_nothing_leaves_nothing_to_win_back():
    results = hot_set_rates([("cg", "none", 2050), ("cg", "stream", 2000), ("cg", "stream-cs", 2040)])
    with pytest.raises(NotMeasured):
        cache_hint_contended.time_won_back(results, neighbour="stream-cs")


@pytest.mark.parametrize(("hinted", "advice"), [(6000, "Read streamed data with __ldcs"), (2010, "gains nothing")])
def test_streaming_advice(hinted, advice):
    results = hot_set_rates([("cg", "none", 6000), ("cg", "stream", 2000), ("cg", "stream-cs", hinted)])
    assert advice in cache_hint_contended.stream_hints(results)


@pytest.mark.parametrize(("rate", "verdict"), [(1010, "does not show"), (1240, "do not all reach DRAM")])
def test_a_rate_near_the_pins_says_nothing_of_write_through(rate, verdict):
    to_dram = Case({"regime": "dram", "hint": "wt"}, figures={"gb_per_s": Figure(950, 1000)})
    assert verdict in store_hint.write_through(Results([to_dram, case({"gb_per_s": rate}, regime="l2", hint="wt")], ()))


@pytest.mark.parametrize(("rate", "verdict"), [(3030, "No hint makes"), (3300, "to DRAM, __stcs gives 1.10x")])
def test_only_store_hints_past_the_noise_are_named(rate, verdict):
    cases = [
        case({"gb_per_s": rate if (regime, hint) == ("dram", "cs") else 3000}, regime=regime, hint=hint)
        for regime in ("l2", "dram")
        for hint in store_hint.OPCODES
    ]
    assert verdict in load_probe("store-hint").findings(cases)[0]


@pytest.mark.parametrize(("longest", "verdict"), [(32, "account for the cost"), (16, "are not the whole cost")])
def test_drams_bytes_explain_a_stride_only_if_they_arrive_at_one_rate(longest, verdict):
    def figures(case):
        return {"gb_per_s": 4000 / min(case.stride, 32), "dram_read_share": min(case.stride, longest)}

    assert verdict in findings_of("coalescing", figures)["dram_bytes"]


def test_a_saving_by_ldlu_on_the_stream_is_not_credited_to_the_buffers_last_read():
    def figures(case):
        return {"dram_write_share": 0.02 if case.regime == "scratch-lu-stream" else 1}

    said = findings_of("store-hint", figures)["last_use"]
    assert said.endswith(
        "2% of them then get there, against 100%. On the buffer's own last read, __ldlu saves none (100%)."
    )


@pytest.mark.parametrize(("wide", "is_advised"), [(4400, True), (2050, False)])
def test_wide_loads_are_advised_for_a_structure_only_if_they_mend_it(wide, is_advised):
    def figures(case):
        return {"gb_per_s": {4: 2000, 16: wide}[case.bytes] if case.layout == "structs" else 4200}

    said = findings_of("coalescing", figures).get("wide_structures", "")
    assert ("4,400 GB/s, against 2,000 word by word, and 4,200 from an array" in said) == bool(said) == is_advised
