import itertools
import os
from pathlib import Path

import pytest

import gpuprobe.harness.spec as gp
from gpuprobe.harness.errors import UsageError
from gpuprobe.harness.measuring.interleaving import TURNS, InterleavedCase, SharedWatch
from gpuprobe.harness.measuring.neighbours import Gaps
from gpuprobe.harness.measuring.sampling import Clock
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.plan import Request, plan
from tests.harness.test_workers import runner
from tests.scripted import ScriptedGpu

TWO_CALLS = str(Path(__file__).parent / "probes" / "two_calls.py")


def run_calls(*calls):
    probe = load_probe(TWO_CALLS)
    (run,) = runner().run([Request(probe, [probe.axes(call) for call in calls])])
    return {case.params["call"]: case for case in run.cases}


def turns_taken():
    """The driver, the call and the cores of each."""
    return [tuple(line.split()) for line, _ in itertools.groupby(Path("turns.log").read_text().splitlines())]


def test_cases_take_turns_through_the_whole_run_each_on_one_core():
    cases = run_calls("launch", "slow", "load")
    assert [call for _, call, _ in turns_taken()] == [
        *["launch", "slow", "load"] * 2,
        *["launch", "load"] * (TURNS - 1),
    ]
    assert {int(core) for *_, core in turns_taken()[3:]} <= os.sched_getaffinity(0)
    assert [(case.status, case.verified) for case in cases.values()] == [("ok", True)] * 3
    assert len(cases["slow"].timing.samples) == 1


def test_a_runs_processes_share_its_turns():
    Path("twice.py").write_text(
        Path(TWO_CALLS).read_text().replace("interleaved=True", "interleaved=True, processes=2")
    )
    runs = list(runner().run(plan(["twice.py"]) * 2))
    assert [run.bundle["software"]["processes"] for run in runs] == [2, 2]
    assert [call for _, call, _ in turns_taken()] == ["launch", "load"] * (1 + TURNS // 2) * 4


def test_a_mishap_in_a_turn_costs_that_case_alone():
    cases = run_calls("launch", "crash", "unsupported", "raise", "wrong", "on-the-gpu", "load")
    assert {call: case.status for call, case in cases.items() if case.status != "failed"} == {
        "launch": "ok",
        "unsupported": "unsupported",
        "load": "ok",
    }
    for call, reason in (("crash", "SIGSEGV"), ("raise", "a fault"), ("wrong", "wrong output"), ("on-the-gpu", "host")):
        assert reason in cases[call].reason


def sampled(gpu, seconds_at):
    """A case of a call whose time depends on the moment, with other cases taking a second between its turns."""
    moment = 0.0

    def step():
        nonlocal moment
        moment += seconds_at(moment)

    timer, watch = gp.Timer(host=True, every_core=True, deadline=0.04), SharedWatch(gpu)
    trial = gp.Trial(step, figures=lambda timed: {"low": timed.low_seconds}, timer=timer)
    case = InterleavedCase(
        {}, lambda gpu: trial, gpu, watch, Clock(lambda: moment + 1e-7 * next(ticks), lambda _: None)
    )
    ticks = itertools.count()
    for turn in range(TURNS + 1):
        watch.look()
        case.take_turn(turn)
        moment += 1
    return case.result()


def test_a_long_slow_spell_leaves_the_figure_as_it_was():
    case = sampled(ScriptedGpu(), lambda moment: 2e-4 if moment < 15 else 1e-4)
    assert case.figures["low"].value == pytest.approx(1e-4, rel=0.01)
    assert 0.03 < sum(case.timing.samples) < 0.045


def test_a_busy_neighbour_makes_the_case_invalid():
    gpu = ScriptedGpu()
    gpu.watch = lambda seconds: Gaps(seconds, seconds / 2, 1)
    case = sampled(gpu, lambda moment: 1e-4)
    assert (case.status, "another process" in case.reason) == ("invalid", True)


def test_only_a_probe_that_times_the_host_is_interleaved():
    with pytest.raises(UsageError, match="times_host"):
        gp.define(load_probe(TWO_CALLS).axes, interleaved=True)
