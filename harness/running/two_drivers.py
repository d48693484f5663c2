"""Measures under the installed driver and another at once: a live worker for each, and the two take turns."""

import itertools
import random
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from gpuprobe.harness.build import cache
from gpuprobe.harness.device.libraries import link_driver
from gpuprobe.harness.device.nvml import driver_release
from gpuprobe.harness.errors import BuildError, NoGpu, UsageError
from gpuprobe.harness.measuring.interleaving import TURNS
from gpuprobe.harness.records import Build, Metric, Run
from gpuprobe.harness.running.plan import Request, plan
from gpuprobe.harness.running.worker.ahead import JOBS, CompileAhead, WorkerSupply
from gpuprobe.harness.running.worker.job import Setup
from gpuprobe.harness.running.worker.runner import BUILD_DEADLINE, Crew, OnCase, Runner, TurnCores

HOST_PAIRS, KERNEL_PAIRS = 12, 5  # a host call costs about 1% more or less in each process, a kernel 0.1%
PAIRED_TURNS = TURNS // 2  # more pairs tell more than longer ones
PAIRED_LEAST_CHANGE = 0.05


def default_requests() -> list[Request]:
    """The probes of the driver itself in full, and the quick cases of the kernels."""
    whole = [one for one in plan([], everything=True) if one.probe.spec.interleaved]
    quick = plan([], everything=True, quick=True)
    return whole + [one for one in quick if not (one.probe.spec.times_host or one.probe.spec.changes_context)]


def rounds_of(requests: Sequence[Request], pairs: int | None) -> list[list[Request]]:
    """What each pair of workers measures."""
    wanted = [(one, pairs or (HOST_PAIRS if one.probe.spec.times_host else KERNEL_PAIRS)) for one in requests]
    return [[one for one, count in wanted if turn < count] for turn in range(max(count for _, count in wanted))]


class TwoDrivers:
    """The runners differ in their labels alone. The second's workers load the driver in `folder`."""

    def __init__(self, stack: ExitStack, runners: Sequence[Runner], folder: Path, rounds: int) -> None:
        """Raises UsageError or NoGpu if that driver will not run here."""
        cache.require_writable()
        self._runners, self._setup = runners, runners[0].setup
        links = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.release = link_driver(folder, links)
        _require_new_enough(self.release)
        own, other = (WorkerSupply(stack, self._setup.backend, rounds + 1, one) for one in (None, links))
        own.take(quietly=False)  # to start beside the other
        self._other_processes = _processes_on_card(other, self._setup, self.release)
        cores, nothing = TurnCores(), CompileAhead(stack, [])
        self._crews = Crew(own, nothing, cores, twin=other), Crew(other, nothing, cores, twin=own)

    def buildable(self, requests: Sequence[Request]) -> list[Request]:
        """Without the cases that the installed driver cannot build, which leave nothing to compare with."""
        kernels = [one for one in requests if not one.probe.spec.times_host]
        wanted = {one.probe.reference: one.params for one in kernels}
        workers = [crew.workers.take(quietly=False) for crew in self._crews]
        for worker in workers:
            worker.start(f"{JOBS}:build_ahead", wanted, replace(self._setup, build="driver-jit"))
            worker.go_on()
        obstacles, _ = (worker.receive(BUILD_DEADLINE) for worker in workers)
        for crew in self._crews:
            crew.workers.retire()  # so that every pair starts alike
        kept, warn = [], self._runners[0].warn
        for request, found in zip(kernels, obstacles, strict=True):
            for error in (one for one in found if isinstance(one, BuildError)):
                warn(f"a case of {request.probe.name} is left out, since the installed driver's build fails: {error}")
            if cases := [case for case, obstacle in zip(request.cases, found, strict=True) if not obstacle]:
                kept.append(replace(request, cases=cases))
        if sum(len(one.cases) for one in kept) < sum(map(len, obstacles)) / 2:
            reasons = Counter(str(one) for found in obstacles for one in found if one)
            warn(f"most kernels are left out: {reasons.most_common(1)[0][0]}")
        return [one for one in requests if one.probe.spec.times_host] + kept

    def run(self, requests: Sequence[Request], on_case: OnCase) -> list[Run]:
        """One round: two runs for each request."""
        return [
            run
            for one, later in itertools.zip_longest(requests, requests[1:])
            for run in self._pair(one, on_case, keep_worker=_may_share(one, later))
        ]

    def _pair(self, request: Request, on_case: OnCase, *, keep_worker: bool) -> Iterator[Run]:
        amend = partial(_paired, str(uuid.uuid4()), self._other_processes, request.probe.spec.interleaved)
        # Host calls get the same cubins on both sides.
        build: Build = "nvrtc" if request.probe.spec.times_host else "driver-jit"
        setup = replace(self._setup, build=build, turns=PAIRED_TURNS)
        sides = [
            replace(runner, setup=setup, amend=amend).steps(request, crew, on_case, keep_worker=keep_worker)
            for runner, crew in zip(self._runners, self._crews, strict=True)
        ]
        while sides:
            for side in random.sample(sides, len(sides)):  # whichever goes second finds the core warm
                if run := next(side):
                    sides.remove(side)
                    yield run


def _may_share(request: Request, later: Request | None) -> bool:
    probes = [one.probe for one in (request, later) if one]
    return bool(later) and not any(one.spec.changes_context or one.reference.endswith(".py") for one in probes)


def _require_new_enough(release: str) -> None:
    module = driver_release()
    if module and int(release.partition(".")[0]) < int(module.partition(".")[0]):
        raise UsageError(
            f"driver {release} is older than the kernel module, {module}, and cannot run on it: give a newer one, "
            "or install this one and compare across a reboot"
        )


def _processes_on_card(workers: WorkerSupply, setup: Setup, release: str) -> int | None:
    """Before any of ours is there. It also shows that the other driver loads and starts."""
    worker = workers.take(quietly=False)
    worker.start(f"{JOBS}:survey", setup)
    bundle: dict[str, Any] = worker.receive(BUILD_DEADLINE)
    if (loaded := bundle["software"]["driver"]) != release:
        raise NoGpu(
            f"driver {loaded} was loaded in place of {release}: unset LD_PRELOAD, and check that it is for this CPU"
        )
    count: int | None = bundle["device"].get("dynamic", {}).get("compute_processes")
    return count


def _paired(pair: str, others: int | None, times_calls: bool, run: Run) -> Run:
    """A twin is not counted among the other processes on the card."""
    device, description = run.bundle["device"], run.description
    bundle = run.bundle | {
        "pair": pair,
        "device": device | {"dynamic": device["dynamic"] | {"compute_processes": others}},
    }
    metrics = tuple(map(_sharper, description.metrics)) if times_calls else description.metrics
    return structs.replace(run, bundle=bundle, description=structs.replace(description, metrics=metrics))


def _sharper(metric: Metric) -> Metric:
    """A host time's least change allows for the host's drift, which cancels in a pair."""
    return structs.replace(
        metric, least_change=min(metric.least_change, max(metric.least_change / 2, PAIRED_LEAST_CHANGE))
    )
