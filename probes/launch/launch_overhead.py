"""What does it cost to launch a kernel or a graph, or to record an event?

The kernel is one thread that adds 1 to a counter, which must equal the launches made. `cluster` launches a cluster of
two blocks, and `dependent` allows programmatic dependent launch. A graph is a chain of `nodes` such kernels.

`span=call` is the CPU's time in the driver call, with the queue never full. `span=wait` adds waiting for the stream
after each call. Both go through ctypes, and the cost of passing the same arguments to an idle C function is measured
in turn, taken out and shown. A little of it stays: a loop in C updates a graph of one kernel in about 0.07 us less.

`span=device` is the GPU's time for each of many operations back to back: they are all queued behind a spinning kernel,
between two events, before the first can start. Those launches, and a graph's kernels, each add to a counter of their
own, so that no one address's place in L2 sets the figure.

The cases take turns throughout the run, each turn on a CPU core that other work leaves free. `host_us` is their 2%
quantile, which is what a call costs when nothing disturbs it. `host_median_us` is their median, and also shows stalls.
"""

import ctypes
import itertools
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.driver_calls import Call, Script, declare_host_metrics, host_trial, wide

ROUNDS = {"call": 24, "wait": 12, "device": 100}  # host samples are short, so that several fit in a turn
MOST_QUEUED_KERNELS, CLUSTER = 500, 2
COUNTER_WORDS = 161 * 16  # an odd number of cache lines apart, so that a sample's counters cover 2 MiB
SPIN = gp.Kernel("launch/spin.cu", "spin", gp.Sass(loop={"CS2R*|CS2UR*|S2UR*": gp.SOME}))
SPINS_NS = (1_000_000, 4_000_000, 16_000_000, 64_000_000)
GRAPH_OPS = ("graph-instantiate", "graph-replay", "graph-update")


@dataclass(frozen=True)
class Case:
    """
    op=launch: a plain launch of a one-thread kernel
    op=cluster: a launch of a cluster of two blocks
    op=dependent: a launch that may overlap the one before it (programmatic dependent launch)
    op=event-record: cuEventRecord
    op=graph-replay: cuGraphLaunch of a chain of kernels
    op=graph-instantiate: cuGraphInstantiate of that chain
    op=graph-update: cuGraphExecUpdate, giving each kernel of that chain another argument
    span=call: the CPU's time in the driver call
    span=wait: the call, then a wait for the stream
    span=device: the GPU's time for each of many that are queued back to back
    nodes: kernels in the graph
    """

    op: Literal[
        "launch", "cluster", "dependent", "event-record", "graph-replay", "graph-instantiate", "graph-update"
    ] = "launch"
    span: Literal["call", "wait", "device"] = "call"
    nodes: int = gp.between(1, MOST_QUEUED_KERNELS, default=1)

    def __post_init__(self) -> None:
        if self.nodes > 1 and not self.op.startswith("graph"):
            raise ValueError("only a graph has several nodes")
        if self.op in ("graph-instantiate", "graph-update") and self.span != "call":
            raise ValueError(f"{self.op} queues nothing, so it has only span=call")

    @property
    def rounds(self) -> int:
        """Few enough that the queue never fills."""
        return min(ROUNDS[self.span], MOST_QUEUED_KERNELS // self.nodes)


PROBE = gp.define(Case, revision=2, times_host=True, interleaved=True, processes=2)
PROBE.cases(op=("launch", "cluster", "dependent", "event-record"), span=gp.EVERY)
PROBE.cases(op=GRAPH_OPS, nodes=(1, 10, 100), span=gp.EVERY)
PROBE.quick(span=gp.EVERY)
declare_host_metrics(PROBE, decimals=2)
PROBE.metric("device_us", title="GPU", decimals=2, least_change=0.05)
PROBE.table("One operation", rows="op", columns="span", show=("host_us", "device_us"), where={"nodes": 1})
PROBE.table("Every case", rows=("span", "op", "nodes"))
PROBE.plot("CPU time by graph size", x="nodes", series=("op", "span"), where={"op": GRAPH_OPS}, log_x=True, log_y=True)
PROBE.headline("Kernel launch, CPU time", "host_us", where={"op": "launch", "span": "call"})
PROBE.headline("Launch and wait", "host_us", where={"op": "launch", "span": "wait"})


@PROBE.kernel
def kernels(case: Case, target: gp.Target) -> list[gp.Kernel]:
    dependent = case.op == "dependent"
    sass = gp.Sass(anywhere={"RED.*|REDG*": 1, "ACQBULK*": int(dependent)})
    needs = {"cluster": ("cluster",), "dependent": ("dependent-launch",)}.get(case.op, ())
    counting = gp.Kernel(
        "launch/launch_overhead.cu", "count_block", sass, defines={"DEPENDENT": dependent}, needs=needs
    )
    return [counting, SPIN]


class Counter:
    """The calls that launch the kernel, each on a counter of its own, and the blocks that should have run."""

    def __init__(self, case: Case, gpu: gp.CaseGpu) -> None:
        places = case.nodes if case.op in GRAPH_OPS else case.rounds if case.span == "device" else 1
        self._gpu, self._counts, self._expected = gpu, gpu.zeros((places, COUNTER_WORDS), np.uint64), 0
        self._blocks = CLUSTER if case.op == "cluster" else 1
        cluster, overlap = CLUSTER if case.op == "cluster" else 0, case.op == "dependent"
        self._config = gp.launch_config(self._blocks, 1, stream=gpu.stream, cluster=cluster, overlap=overlap)
        self._addresses = [wide(self._counts.data.ptr + 8 * COUNTER_WORDS * place) for place in range(places)]
        config, function = wide(self._config.getPtr()), wide(gpu.function(gpu.kernels[0]))
        self.launches = [
            Call("cuLaunchKernelEx", config, function, (ctypes.c_void_p * 1)(ctypes.addressof(address)), None)
            for address in self._addresses
        ]

    def launched(self, times: int) -> None:
        self._expected += times * self._blocks

    def check(self) -> None:
        gp.expect_equal(self._gpu.download(self._counts)[:, 0], self._expected // len(self.launches), "blocks run")


def new_event(owner: object) -> Any:
    event = gp.cu.cuEventCreate(0)
    weakref.finalize(owner, gp.cu.cuEventDestroy, event)
    return event


def captured_chain(counter: Counter, stream: int) -> Any:
    gp.cu.cuStreamBeginCapture(stream, gp.cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        for launch in counter.launches:
            launch()
    finally:
        graph = gp.cu.cuStreamEndCapture(stream)
    weakref.finalize(counter, gp.cu.cuGraphDestroy, graph)
    return graph


def executable_of(graph: Any, owner: object) -> Any:
    executable = gp.cu.cuGraphInstantiate(graph, 0)
    weakref.finalize(owner, gp.cu.cuGraphExecDestroy, executable)
    return executable


def instantiate_trial(case: Case, gpu: gp.Gpu, counter: Counter) -> gp.Trial:
    graph, executable = captured_chain(counter, gpu.stream), wide(0)

    def replay_and_destroy() -> None:
        gp.cu.cuGraphLaunch(executable.value, gpu.stream)
        counter.launched(case.nodes)
        gpu.synchronize()
        gp.cu.cuGraphExecDestroy(executable.value)

    instantiate = Call("cuGraphInstantiateWithFlags", ctypes.byref(executable), wide(graph), wide(0))
    return host_trial(Script([instantiate], after=replay_and_destroy), counter.check)


def update_trial(case: Case, gpu: gp.CaseGpu, first: Counter) -> gp.Trial:
    """Two chains count in different places. Each sample turns executables into the other one, and replays them."""
    counters = first, Counter(case, gpu)
    graphs = [captured_chain(counter, gpu.stream) for counter in counters]
    rounds = math.ceil(case.rounds / case.nodes)  # one small update is shorter than the clock's own cost
    executables = [executable_of(graphs[1], first) for _ in range(rounds)]
    wanted, turns = wide(0), itertools.cycle((0, 1))

    def choose_next() -> None:
        turn = next(turns)
        wanted.value = int(graphs[turn])
        counters[turn].launched(case.nodes * rounds)

    def replay() -> None:
        for executable in executables:
            gp.cu.cuGraphLaunch(executable, gpu.stream)

    def check() -> None:
        for counter in counters:
            counter.check()

    updates = [Call("cuGraphExecUpdate_v2", wide(one), wanted, (ctypes.c_uint64 * 3)()) for one in executables]
    return host_trial(Script(updates, rounds, before=choose_next, after=replay), check)


def operation(case: Case, gpu: gp.Gpu, counter: Counter) -> tuple[list[Call], int, Callable[[], None]]:
    """The calls that take turns, the kernels that each launches, and the check of their effect."""
    if case.op == "graph-replay":
        executable = executable_of(captured_chain(counter, gpu.stream), counter)
        return [Call("cuGraphLaunch", wide(executable), wide(gpu.stream))], case.nodes, counter.check
    if case.op != "event-record":
        return counter.launches, 1, counter.check
    earlier, event = new_event(counter), new_event(counter)
    gp.cu.cuEventRecord(earlier, gpu.stream)

    def check() -> None:
        gp.expect(gp.cu.cuEventElapsedTime(earlier, event) > 0, "the event was not recorded since the last check")
        gp.cu.cuEventRecord(earlier, gpu.stream)

    return [Call("cuEventRecord", wide(event), wide(gpu.stream))], 0, check


def queued_ahead(enqueue: Callable[[], object], gpu: gp.Gpu, owner: object) -> Callable[[], float]:
    """A step that returns the GPU's seconds for the work, with no wait for the host among them."""
    start, stop, laps = new_event(owner), new_event(owner), gp.Stopwatch(gpu).laps
    spins = [gpu.launch(SPIN, 1, 1, nanoseconds, laps) for nanoseconds in SPINS_NS]
    spins[0]()  # loads the kernel, which would otherwise hold up the first sample's host
    has_started = Call("cuEventQuery", wide(start))

    def step() -> float:
        for spin in spins:
            spin()
            gp.cu.cuEventRecord(start, gpu.stream)
            enqueue()
            gp.cu.cuEventRecord(stop, gpu.stream)
            in_time = has_started.status() == gp.cu.CUresult.CUDA_ERROR_NOT_READY
            gpu.synchronize()
            if in_time:
                return float(gp.cu.cuEventElapsedTime(start, stop)) / 1e3
        raise gp.Unsupported("launches do not queue here, as under a profiler or CUDA_LAUNCH_BLOCKING")

    return step


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    counter = Counter(case, gpu)
    if case.op == "graph-instantiate":
        return instantiate_trial(case, gpu, counter)
    if case.op == "graph-update":
        return update_trial(case, gpu, counter)
    turns, launches, check = operation(case, gpu, counter)
    wait = [Call("cuStreamSynchronize", wide(gpu.stream))] if case.span == "wait" else []
    calls = [call for turn in itertools.islice(itertools.cycle(turns), case.rounds) for call in (turn, *wait)]
    script = Script(calls, case.rounds, after=lambda: counter.launched(launches * case.rounds))
    if case.span != "device":
        return host_trial(script, check)
    step = queued_ahead(script.steps()[0], gpu, counter)
    return gp.Trial(
        lambda: step() / case.rounds,
        check=check,
        figures=lambda timed: {"device_us": timed.micros},
        timer=gp.Timer(host=True, deadline=0.04),
    )


@PROBE.finding
def plain_launch(results: gp.Results) -> str:
    call, wait = results.each("host_us", span=("call", "wait"), op="launch")
    queued = results.value("device_us", op="launch")
    return (
        f"Allow {call:.1f} us of CPU time for a kernel launch, and {wait:.1f} us if you wait for it. "
        f"On the GPU, empty kernels that are already queued run one every {queued:.2f} us."
    )


@PROBE.finding
def graphs(results: gp.Results) -> str:
    build, replay = results.each("host_us", op=("graph-instantiate", "graph-replay"), span="call", nodes=100)
    launches = 100 * results.value("host_us", op="launch", span="call")
    return (
        f"A graph of 100 kernels takes {replay:.1f} us of CPU time to replay, against {launches:,.0f} us to launch "
        f"them one by one, and {build:,.0f} us to instantiate. On the GPU each of its kernels takes "
        f"{results.value('device_us', op='graph-replay', nodes=100) / 100:.2f} us."
    )


@PROBE.finding
def other_launches(results: gp.Results) -> str:
    dependent, cluster = (
        f"{results.ratio('device_us', op=pair):.2f}x as long" if results.differs("device_us", op=pair) else "as long"
        for pair in (("dependent", "launch"), ("cluster", "launch"))
    )
    return (
        f"With empty kernels, a programmatic dependent launch takes {dependent} on the GPU as a plain one, and a "
        f"cluster launch {cluster}."
    )
