import itertools
import os
from pathlib import Path

import pytest

import gpuprobe.harness.spec as gp
from gpuprobe.harness.device.nvml import NvmlCard
from gpuprobe.harness.errors import UsageError
from gpuprobe.harness.measuring.interleaving import TURNS, InterleavedCase, SharedWatch
from gpuprobe.harness.measuring.neighbours import Gaps
from gpuprobe.harness.measuring.sampling import Clock
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.plan import Request, plan
from gpuprobe.harness.running.worker import spreading
from gpuprobe.harness.running.worker.ahead import Spares
from gpuprobe.harness.running.worker.job import Setup
from gpuprobe.harness.running.worker.runner import Runner
from gpuprobe.harness.store.database import Store
from tests.harness.test_workers import processes_in, runner
from tests.scripted import STATIC, ScriptedGpu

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


def test_a_mishap_in_a_turn_costs_that_case_alone():
    cases = run_calls("launch", "crash", "unsupported", "raise", "wrong", "on-the-gpu", "load")
    assert {call: case.status for call, case in cases.items() if case.status != "failed"} == {
        "launch": "ok",
        "unsupported": "unsupported",
        "load": "ok",
    }
    for call, reason in (("crash", "SIGSEGV"), ("raise", "a fault"), ("wrong", "wrong output"), ("on-the-gpu", "host")):
        assert reason in cases[call].reason


KERNEL = """
from dataclasses import dataclass
import gpuprobe.harness.spec as gp

@dataclass(frozen=True)
class Case:
    size: int = 0

PROBE = gp.define(Case)
PROBE.cases(Case())

@PROBE.trial
def trial(case, gpu):
    with open("turns.log", "a") as log:
        print("-", "kernel", __name__, file=log)
    return gp.Trial(lambda: None)
"""


class ListsItsProcesses(ScriptedGpu):
    """As NVML does, it counts those that have the card open. One is a stranger's."""

    def __init__(self, index=0):
        super().__init__(index)
        live = sum(Path("/proc", one.stem).exists() for one in Path().glob("*.pid"))
        self.bundle["device"]["dynamic"] = {"compute_processes": 1 + live}
        Path(f"{os.getpid()}.pid").touch()


@pytest.mark.exhaustive
@pytest.mark.parametrize("has_room", [True, False])
def test_a_repeat_takes_its_turns_between_the_runs_before_it(monkeypatch, has_room):
    monkeypatch.setattr("gpuprobe.harness.running.worker.runner.has_room", lambda bundle: has_room)
    monkeypatch.setattr(Spares, "are_ready", True)
    for name in ("first.py", "second.py"):
        Path(name).write_text(KERNEL)
    requests, setup = plan(["first.py", "second.py", TWO_CALLS]) * 2, Setup(backend=f"{__name__}:ListsItsProcesses")
    runs = list(Runner(Store(Path("runs.db"), writable=True), setup).run(requests))
    assert [(run.info.probe, run.info.full) for run in runs] == [(one.probe.name, True) for one in requests]
    assert [run.bundle["device"]["dynamic"]["compute_processes"] for run in runs] == [1] * 6
    calls = "".join(call[0] for _, call, _ in turns_taken())
    _, *after_each_kernel = map(len, calls.split("k"))
    assert sum(after_each_kernel) == 2 * 2 * (TURNS + 1)
    assert [turns > TURNS / 2 for turns in after_each_kernel] == [has_room, True] * 2
    assert not processes_in(Path.cwd())


@pytest.mark.parametrize(("gib", "mode", "answer"), [(80, 0, True), (80, None, True), (80, 3, False), (24, 0, False)])
def test_turns_are_spread_only_where_the_card_has_room_for_more_processes(monkeypatch, gib, mode, answer):
    monkeypatch.setattr(NvmlCard, "_get", lambda self, what: {"ComputeMode": mode}[what])
    assert spreading.has_room({"device": {"static": STATIC | {"total_global_mem": gib << 30}}}) == answer


def test_only_each_interleaved_probes_next_run_is_begun_early():
    requests = plan(["dsmem", "tmem", "driver-api", "host-transfer"]) * 2
    due = [list(spreading.due(requests, now)) for now in range(8)]
    assert due == [[2, 3], [2, 3], [3], [6], [6, 7], [6, 7], [7], []]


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
