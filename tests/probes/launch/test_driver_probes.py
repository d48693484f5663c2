"""The host logic of the driver probes, against a stand-in for the driver's library."""

import ctypes
import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from gpuprobe.harness.measuring.case import measure
from gpuprobe.harness.measuring.stats import low_quantile
from gpuprobe.harness.records import Telemetry
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec import CudaError, Timed, Unsupported, WrongOutput, cu
from gpuprobe.probes._common import driver_calls
from gpuprobe.probes._common.driver_calls import Call, Script, host_trial
from gpuprobe.probes.launch import _loading, _start_up, driver_api, launch_overhead
from gpuprobe.probes.transfer import host_transfer
from tests.scripted import ScriptedGpu

API, TRANSFER = load_probe("driver-api"), load_probe("host-transfer")


class Addressed(np.ndarray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)


class AddressedGpu(ScriptedGpu):
    def launch(self, *args):
        return lambda: None

    def function(self, kernel):
        return 1

    def zeros(self, shape, dtype):
        return np.zeros(shape, dtype).view(Addressed)

    def random_words(self, count):
        return super().random_words(count).view(Addressed)

    def output(self, shape, dtype):
        return super().output(shape, dtype).view(Addressed)


class TwoCards:
    """All its memory is the host's. Calls that only keep books do nothing."""

    cards, copies = 2, True
    CUresult, CUstream_flags = cu.CUresult, cu.CUstream_flags

    def __init__(self):
        self.allocations = []

    def __getattr__(self, name):
        return lambda *args: 0

    def allocate(self, size):
        self.allocations.append(np.zeros(size, np.uint8))
        return self.allocations[-1].ctypes.data

    def copy_async(self, destination, source, size, stream):
        if self.copies:
            ctypes.memmove(destination.value, source.value, size.value)
        return 0

    def cuDeviceGetCount(self):
        return self.cards

    def cuDeviceGet(self, index):
        return index

    def cuDeviceCanAccessPeer(self, own, other):
        return own != other

    cuMemAlloc = cuMemAllocHost = allocate
    cuMemcpyHtoD = cuMemcpyDtoH = staticmethod(ctypes.memmove)
    cuMemcpyHtoDAsync_v2 = cuMemcpyDtoHAsync_v2 = cuMemcpyDtoDAsync_v2 = copy_async


@pytest.fixture
def driver(monkeypatch):
    stand_in = TwoCards()
    monkeypatch.setattr(driver_calls, "driver_function", lambda name: getattr(stand_in, name))
    monkeypatch.setattr(host_transfer.gp, "cu", stand_in)
    return stand_in


def figures_at(trial, seconds, python_seconds):
    """These are the low quantiles. The median of ours is twice as long, and Python's half as long again."""

    def timed(median, low, **rivals):
        return Timed(median, None, ScriptedGpu().card, Telemetry(), rivals, low, samples=[median, low, median])

    return trial.figures(timed(2 * seconds, seconds, python=timed(1.5 * python_seconds, python_seconds)))


def test_pythons_cost_is_taken_out_and_shown(driver):
    trial = host_trial(Script([Call("cuInit", 0)]), lambda: None)
    expected = {"host_us": 0.2, "host_median_us": 0.55, "python_us": 0.3, "python_median_us": 0.45}
    assert figures_at(trial, 5e-7, 3e-7) == pytest.approx(expected)


def test_what_python_loses_to_cold_caches_is_not_taken_from_the_driver(driver, monkeypatch):
    """A call from Python costs 8 ticks, or 10 after the replay that follows each update. The update costs 3."""
    host = SimpleNamespace(now=0, is_cold=False)

    def call(ticks):
        host.now, host.is_cold = host.now + ticks + 8 + 2 * host.is_cold, False
        return 0

    driver.update = lambda: call(3)
    monkeypatch.setattr(driver_calls, "idle_function", lambda: lambda: call(0))
    monkeypatch.setattr(driver_calls, "time", SimpleNamespace(perf_counter=lambda: host.now))
    with_driver, python_alone = Script([Call("update")], after=lambda: setattr(host, "is_cold", True)).steps()
    assert [with_driver() - python_alone() for _ in range(2)] == [3, 3]


def test_stalls_move_the_median_alone(driver):
    trial = host_trial(Script([Call("cuInit", 0)]), lambda: None)
    seconds = itertools.cycle([5e-6, 50e-6, 50e-6])
    trial = replace(trial, step=lambda: next(seconds), rivals={"python": lambda: 1e-6})
    figures = {name: figure.value for name, figure in measure({}, trial, ScriptedGpu()).figures.items()}
    assert figures == pytest.approx({"host_us": 4, "host_median_us": 49, "python_us": 1, "python_median_us": 1})


@pytest.mark.parametrize("slow_in_ten", [(4, 6), (6, 4)])
def test_a_host_that_is_slow_half_of_the_time_leaves_the_median_between_its_two_paces(driver, slow_in_ten):
    """The call costs 70 ns or 100 ns. Taken apart, the medians would differ by less than nothing, or by 370 ns."""
    ours, python = (
        itertools.cycle([slow] * count + [quick] * (10 - count))
        for (quick, slow), count in zip([(0.40e-6, 0.70e-6), (0.33e-6, 0.60e-6)], slow_in_ten, strict=True)
    )
    trial = host_trial(Script([Call("cuInit", 0)]), lambda: None)
    case = measure({}, replace(trial, step=ours.__next__, rivals={"python": python.__next__}), ScriptedGpu())
    assert case.status == "ok"
    assert 0.069 < case.figures["host_median_us"].value < 0.101


@pytest.mark.parametrize("quick_turns", [(2, 3), (3, 2)])
def test_a_host_that_is_seldom_quick_leaves_the_low_figure_between_its_two_paces(driver, quick_turns):
    """The call costs 80 ns or 160 ns. Taken apart, the 2% quantiles would differ by 590 ns, or by less than nothing."""

    def timed(quick, slow, count, **rivals):
        samples = [quick] * count + [slow] * (100 - count)
        return Timed(slow, None, ScriptedGpu().card, Telemetry(), rivals, low_quantile(samples), samples=samples)

    ours = timed(0.95e-6, 1.47e-6, quick_turns[0], python=timed(0.87e-6, 1.31e-6, quick_turns[1]))
    assert 0.079 < host_trial(Script([Call("cuInit", 0)]), lambda: None).figures(ours)["host_us"] < 0.161


@pytest.mark.parametrize(("span", "counters"), [("call", 1), ("wait", 1), ("device", 100)])
def test_every_launch_must_reach_its_counter(driver, span, counters):
    def launch(config, function, arguments, extra):
        address = ctypes.c_uint64.from_address(arguments[0]).value
        ctypes.c_uint64.from_address(address).value += 1
        reached.add(address)
        return 0

    reached, driver.cuLaunchKernelEx = set(), launch
    driver.cuEventQuery = lambda event: int(cu.CUresult.CUDA_ERROR_NOT_READY)
    trial = load_probe("launch-overhead").trial(launch_overhead.Case(span=span), AddressedGpu())
    trial.step()
    trial.check()
    assert len(reached) == counters
    ctypes.c_uint64.from_address(max(reached)).value -= 1
    with pytest.raises(WrongOutput, match="blocks run"):
        trial.check()


@pytest.mark.parametrize(("nodes", "updates"), [(1, 24), (10, 3), (100, 1)])
def test_small_graphs_are_updated_several_at_a_time_and_each_update_must_take_effect(driver, nodes, updates):
    graphs, executables, updated = [], [], []
    driver.CUstreamCaptureMode = cu.CUstreamCaptureMode
    driver.cuStreamBeginCapture = lambda *_: graphs.append([])
    driver.cuLaunchKernelEx = lambda _, __, args, ___: graphs[-1].append(ctypes.c_uint64.from_address(args[0])) or 0
    driver.cuStreamEndCapture = lambda _: len(graphs) - 1
    driver.cuGraphInstantiate = lambda graph, _: executables.append(graph) or len(executables) - 1

    def update(executable, graph, _):
        updated.append(executable.value)
        if len(updated) <= 2 * updates:  # the third sample's are lost
            executables[executable.value] = graph.value
        return 0

    def replay(executable, _):
        for address in graphs[executables[executable]]:
            ctypes.c_uint64.from_address(address.value).value += 1

    driver.cuGraphExecUpdate_v2, driver.cuGraphLaunch = update, replay
    trial = load_probe("launch-overhead").trial(launch_overhead.Case("graph-update", nodes=nodes), AddressedGpu())
    for _ in range(2):
        trial.step()
        trial.check()
    assert updated == [*range(updates)] * 2
    trial.step()
    with pytest.raises(WrongOutput, match="blocks run"):
        trial.check()


@pytest.mark.parametrize("call", ["pointer-attribute", "pointer-pinned", "pointer-pageable"])
def test_a_pointer_query_that_answers_nothing_fails(driver, call):
    driver.CUmemorytype, driver.CUpointer_attribute = cu.CUmemorytype, cu.CUpointer_attribute
    with pytest.raises(WrongOutput, match="memory type"):
        measure({}, API.trial(driver_api.Case(call), gpu := AddressedGpu()), gpu)


def test_one_new_process_gives_a_sample_to_each_call_and_its_errors_fail_that_call_alone(driver, monkeypatch):
    started = []

    def new_process(command):
        started.append(command)
        return json.dumps({"init": [0, 0.01], "first-context": [0, 0.1], "ipc-open": [1, 0], "seen": {}})

    monkeypatch.setattr(_start_up.subprocess, "check_output", new_process)
    processes = _start_up.Newcomers()
    assert [processes.seconds(call) for call in ("init", "first-context")] == [0.01, 0.1]
    with pytest.raises(CudaError, match="ipc-open in a new process: CUDA_ERROR_INVALID_VALUE"):
        processes.seconds("ipc-open")
    assert len(started) == 1
    processes.seconds("init")
    assert len(started) == 2


@pytest.mark.parametrize("words", [1, 1 << 20])
def test_pageable_memory_starts_on_a_huge_page(words):
    buffer = host_transfer.HostBuffer(words, pinned=False)
    assert (buffer.address % (2 << 20), len(buffer.read())) == (0, words)


def test_a_call_lost_in_pythons_noise_has_no_figure(driver):
    assert np.isnan(figures_at(host_trial(Script([Call("cuInit", 0)]), lambda: None), 2e-7, 3e-7)["host_us"])


def test_the_idle_pass_never_reaches_the_driver(driver):
    seen = []
    driver.cuInit = lambda flags: seen.append("call") or 0
    script = Script([Call("cuInit", 0)] * 2, 2, lambda: seen.append("before"), lambda: seen.append("after"))
    for step in script.steps():
        step()
    assert seen == ["before", "call", "call", "after"]


def test_one_failing_call_among_many_is_an_error(driver):
    statuses = iter([0, 2, 0])
    driver.cuInit = lambda flags: next(statuses)
    with pytest.raises(CudaError, match="cuInit: CUDA_ERROR_OUT_OF_MEMORY"):
        Script([Call("cuInit", 0)] * 3).steps()[0]()


@pytest.mark.parametrize("memory", ["pinned", "pageable", "peer"])
@pytest.mark.parametrize("direction", ["to-device", "from-device"])
def test_a_transfer_passes_only_while_the_data_moves(driver, memory, direction):
    gpu = AddressedGpu()
    trial = TRANSFER.trial(host_transfer.Case(memory, direction, 4), gpu)
    trial.step()
    trial.check()
    driver.copies = False
    with pytest.raises(WrongOutput):
        measure({}, trial, gpu)


def test_both_directions_count(driver):
    trial = TRANSFER.trial(host_transfer.Case("pinned", "both", 4), AddressedGpu())
    assert figures_at(trial, 3e-6, 1e-6)["gb_per_s"] == pytest.approx(2 * 4096 / 2e3)


def test_peer_to_peer_is_unsupported_with_one_card(driver):
    driver.cards = 1
    with pytest.raises(Unsupported, match="second card"):
        TRANSFER.trial(host_transfer.Case("peer"), AddressedGpu())


def test_a_new_salt_changes_the_ptx_and_its_result_but_not_its_length():
    first, second = _loading.scramble_ptx(1), _loading.scramble_ptx(2**32 - 1)
    assert first != second
    assert len(first) == len(second)
    words = np.arange(8, dtype=np.uint32)
    assert (_loading.scrambled(words, 1) != _loading.scrambled(words, 2**32 - 1)).all()


@pytest.mark.gpu
@pytest.mark.parametrize("probe", ["launch-overhead", "driver-api", "host-transfer"])
def test_quick_cases_verify_on_the_card(cli, probe):
    assert cli("run", probe, "--quick").code == 0
