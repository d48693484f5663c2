import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from gpuprobe.harness.device.bundle import refreshed
from gpuprobe.harness.device.nvml import NvmlCard
from gpuprobe.harness.errors import UsageError
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.plan import Request, plan
from gpuprobe.harness.running.worker.job import Setup
from gpuprobe.harness.running.worker.process import Worker
from gpuprobe.harness.running.worker.runner import Runner
from gpuprobe.harness.running.worker.schedule import schedule, sharing_groups
from gpuprobe.harness.store.database import Store
from tests.scripted import BACKEND

MISHAPS = str(Path(__file__).parent / "probes" / "mishaps.py")


def runner(**options):
    return Runner(Store(Path("runs.db"), writable=True), Setup(backend=BACKEND), **options)


def run_mishaps(*mishaps, **options):
    probe = load_probe(MISHAPS)
    (run,) = runner(**options).run([Request(probe, [probe.axes(one, n) for n, one in enumerate(mishaps)])])
    return run


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # gone, or another user's
            if process.name != str(os.getpid()) and (process / "cwd").readlink() == folder:
                found.append(process.name)
    return found


def test_each_repeat_is_a_full_run_in_a_fresh_process():
    first, second = runner(label="before").run(plan([MISHAPS]) * 2)
    assert first.info.full
    assert first.info.label == "before"
    assert first.info.command == "gpuprobe run mishaps.py"
    assert first.findings == ("The second case gives 500 GB/s.",)
    assert first.cases[0].figures["rate"].share == pytest.approx(0.5)
    assert first.info.definition == second.info.definition
    assert first.cases[0].figures["pid"] == first.cases[1].figures["pid"] != second.cases[0].figures["pid"]


COUNTS_ITS_PROCESSES = """
from dataclasses import dataclass
from pathlib import Path
import gpuprobe.harness.spec as gp

@dataclass(frozen=True)
class Case:
    fails_in: int = 0

PROBE = gp.define(Case, times_host=True, processes=3)
PROBE.cases(Case(), Case(fails_in=2))
PROBE.metric("cycles")

@PROBE.trial
def trial(case, gpu):
    with Path("log").open("a") as log:
        log.write(str(case.fails_in))
    number = Path("log").read_text().count("0")
    gp.expect(number != case.fails_in, "this once")
    return gp.Trial(lambda: None, figures=lambda timed: {"cycles": 2.0**number})
"""


@pytest.mark.exhaustive
def test_a_repeat_pools_several_processes_and_a_lone_run_does_not():
    Path("counts.py").write_text(COUNTS_ITS_PROCESSES)
    first, second = runner().run(plan(["counts.py"]) * 2)
    (lone,) = runner().run(plan(["counts.py"]))
    assert [run.cases[0].figures["cycles"].value for run in (first, second, lone)] == pytest.approx([4, 32, 128])
    assert [run.bundle["software"]["processes"] for run in (first, second, lone)] == [3, 3, 1]
    assert [run.cases[1].reason for run in (first, second)] == ["wrong output: this once", ""]
    assert len(first.cases[0].timing.samples) == 3 * len(lone.cases[0].timing.samples)


@pytest.mark.parametrize(
    "source",
    [
        COUNTS_ITS_PROCESSES.replace("processes=3", "processes=0"),
        Path(MISHAPS).read_text().replace("trial=trial,", "trial=trial, processes=0,"),
    ],
    ids=["define", "long-form"],
)
def test_a_probe_needs_at_least_one_process(source):
    Path("none.py").write_text(source)
    with pytest.raises(UsageError, match="processes must be 1 or more"):
        load_probe("none.py")


def test_a_mishap_costs_one_case_and_the_rest_go_on(monkeypatch):
    def once_it_hangs(worker, deadline, receive=Worker.receive):
        """The deadline starts only then, so that a loaded machine fails no other case."""
        worker.go_on()
        wait_until(lambda: worker._connection.poll(0.05) or Path("hanging").exists())
        if not worker._connection.poll():
            Path("hanging").unlink()
        return receive(worker, deadline)

    monkeypatch.setattr(Worker, "receive", once_it_hangs)
    run = run_mishaps(
        "none", "raise", "crash", "hang", "wrong", "too-fast", "unsupported", "blackwell", "none", deadline=0.1
    )
    assert [(case.status, case.reason) for case in run.cases] == [
        ("ok", ""),
        ("failed", "mishaps.py:26: RuntimeError: first line second line"),
        ("failed", "the worker crashed (SIGSEGV)"),
        ("failed", "no answer within the deadline of 0.1 s"),
        ("failed", "wrong output: 3 is not 4"),
        ("invalid", "rate is 2000, above its physical ceiling of 1000"),
        ("unsupported", "needs a second card"),
        ("unsupported", "needs sm_100a (sm_90a has no tcgen05)"),
        ("ok", ""),
    ]
    assert run.cases[0].figures["pid"] != run.cases[-1].figures["pid"]
    assert run.info.finished
    assert not run.info.full
    assert run.findings == ()


@pytest.mark.parametrize("signal_", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_keeps_its_finished_cases_and_leaves_no_worker(tmp_path, signal_):
    program = "from tests.harness.test_workers import run_mishaps; run_mishaps('none', 'none', 'hang')"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-c", program],
        env=environment,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as parent:
        wait_until(lambda: Path("hanging").exists())
        store = Store(Path("runs.db"))
        wait_until(lambda: len(store.load(store.runs()[0].id).cases) == 2)  # while the third hangs
        assert len(processes_in(tmp_path)) > 1
        parent.send_signal(signal_)
    wait_until(lambda: not processes_in(tmp_path))
    run = store.load(store.runs()[0].id)
    assert [case.status for case in run.cases] == ["ok", "ok"]
    assert not run.info.finished


def test_the_timed_cubin_and_its_source_are_stored():
    store = Store(Path("runs.db"), writable=True)
    (kernel,) = run_mishaps("none").cases[0].kernels
    assert store.blob(kernel.cubin).startswith(b"\x7fELF")
    assert b"__global__ void spin" in store.blob(kernel.source)
    assert {"-ftz=true", "-arch=sm_90a"} <= set(kernel.options)


@pytest.mark.parametrize(
    ("names", "with_counters", "groups"),
    [
        (["dsmem", "tmem", "dsmem", "tmem"], False, [0, 0, 2, 2]),
        (["dsmem", "cache-hint-contended", "tmem", "coalescing"], False, [0, 1, 2, 2]),
        (["dsmem", "driver-api", "launch-overhead", MISHAPS, "tmem"], False, [0, 1, 2, 3, 4]),
        (["dsmem", "gemm-tail", "tile-scheduling", "tmem"], False, [0, 1, 1, 1]),
        (["dsmem", "tmem"], True, [0, 1]),
    ],
)
def test_a_worker_is_shared_only_by_probes_that_need_no_process_of_their_own(names, with_counters, groups):
    requests = [Request(load_probe(name), []) for name in names]
    assert sharing_groups(requests, with_counters=with_counters) == groups


def test_a_repeat_measures_each_host_probe_in_the_middle_of_its_round_and_at_the_end_alone_on_the_card():
    one_round = plan([], everything=True)
    visits = schedule(one_round * 3, with_counters=False)
    assert list({visit.place: None for visit in reversed(visits)}) == list(reversed(range(3 * len(one_round))))
    on_host = [place for place, request in enumerate(one_round * 3) if request.probe.spec.interleaved]
    assert len(on_host) == 9
    for place in on_host:
        first, last = (index for index, visit in enumerate(visits) if visit.place == place)
        assert len(one_round) / 3 < last - first < len(one_round) * 2 / 3
        assert not any(visits[index - before].keeps_worker for index in (first, last) for before in (0, 1))


@pytest.mark.parametrize(("repeats", "places"), [(1, [0]), (3, [0, 0, 1, 1, 2, 2])])
def test_a_probe_that_is_repeated_alone_takes_its_processes_in_a_row(repeats, places):
    assert [visit.place for visit in schedule(plan(["driver-api"]) * repeats, with_counters=False)] == places


def test_a_shared_worker_serves_the_next_probe_unless_a_case_failed(monkeypatch):
    monkeypatch.setattr(
        "gpuprobe.harness.running.worker.schedule.sharing_groups", lambda requests, **_: [0] * len(requests)
    )
    probe = load_probe(MISHAPS)
    requests = [Request(probe, [probe.axes("none", 0), probe.axes(one, 1)]) for one in ("none", "wrong", "none")]
    runs = list(runner().run(requests))
    first, second, third = (run.cases[0].figures["pid"] for run in runs)
    assert first == second != third
    assert [run.bundle["software"]["earlier_probes"] for run in runs] == [[], ["mishaps"], []]
    assert [run.info.finished for run in runs] == [True] * 3
    assert not processes_in(Path.cwd())


@pytest.mark.parametrize(
    ("listed", "is_listed", "others"), [(1, True, 0), (2, True, 1), (1, False, 1), (None, True, None)]
)
def test_a_shared_worker_counts_the_cards_other_processes_afresh(monkeypatch, listed, is_listed, others):
    monkeypatch.setattr(NvmlCard, "dynamic", lambda self: {"compute_processes": listed, "memory_used_bytes": 9})
    old = {"device": {"static": {"gpu_uuid": "GPU-1"}, "dynamic": {"compute_processes": 5, "memory_used_bytes": 1}}}
    assert refreshed(old, is_listed=is_listed)["device"]["dynamic"] == {
        "compute_processes": others,
        "memory_used_bytes": 1,
    }


def test_a_run_goes_on_without_the_process_that_compiles_ahead(monkeypatch):
    killed = []

    class Doomed(Worker):
        def __init__(self, *preparation, **options):
            super().__init__(*preparation, **options)
            if preparation[0].endswith("compiler_name"):
                killed.append(self._process.kill())

    monkeypatch.setattr("gpuprobe.harness.running.worker.ahead.Worker", Doomed)
    Path("other.py").write_text(Path(MISHAPS).read_text())
    requests = [Request(probe, [probe.axes()]) for probe in map(load_probe, (MISHAPS, "other.py"))]
    assert [case.status for run in runner().run(requests) for case in run.cases] == ["ok", "ok"]
    assert killed
