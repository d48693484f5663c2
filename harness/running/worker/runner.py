"""Supervises workers, and stores each case the moment it finishes."""

import math
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

from msgspec import structs

from gpuprobe.harness.build import cache
from gpuprobe.harness.build.definition import definition_hash
from gpuprobe.harness.device.card import Card, card_from_static
from gpuprobe.harness.errors import GpuprobeError
from gpuprobe.harness.measuring.case import new_run_info
from gpuprobe.harness.measuring.neighbours import in_use_by_others
from gpuprobe.harness.measuring.sampling import HOST_CLOCK
from gpuprobe.harness.records import Case, Description, Metric, Params, Run, RunInfo, Table
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.plan import Request
from gpuprobe.harness.running.worker.ahead import JOBS, CompileAhead, WorkerSupply
from gpuprobe.harness.running.worker.job import Coming, Outcome, Setup
from gpuprobe.harness.running.worker.pooling import pooled
from gpuprobe.harness.running.worker.process import Worker
from gpuprobe.harness.running.worker.schedule import schedule
from gpuprobe.harness.store.database import Store

CASE_DEADLINE = 60.0
BUILD_DEADLINE = 900.0
_COUNTERS = "Hardware counters for one call"
OnCase = Callable[[str, Case], object]  # told the probe's name and each finished case
_Part = Sequence[Outcome]  # what one of a run's processes found


class TurnCores:
    """Gives each turn a free core, and the same one to both workers of a pair."""

    def __init__(self) -> None:
        self._last: tuple[Coming, int] | None = None

    def of(self, turn: Coming) -> int:
        if not self._last or self._last[0] != turn:
            self._last = turn, HOST_CLOCK.cores.next_free()
        return self._last[1]


@dataclass(frozen=True)
class Crew:
    """The processes that measure one run after another."""

    workers: WorkerSupply
    ahead: CompileAhead
    cores: TurnCores = field(default_factory=TurnCores)
    twin: WorkerSupply | None = None  # those that take turns with them, under another driver


@dataclass(frozen=True)
class Runner:
    store: Store
    setup: Setup
    label: str = ""
    deadline: float = CASE_DEADLINE
    warn: Callable[[str], object] = lambda message: None
    amend: Callable[[Run], Run] = lambda run: run  # before a run is stored, and has any case

    def run(self, requests: Sequence[Request], on_case: OnCase = lambda probe, case: None) -> Iterator[Run]:
        """One run for each request, in order."""
        cache.require_writable()
        with ExitStack() as stack:
            visits = schedule(requests, with_counters=self.setup.counters is not None)
            workers = WorkerSupply(stack, self.setup.backend, sum(not visit.keeps_worker for visit in visits))
            later = [one for one in requests if one.probe.name != requests[0].probe.name]
            crew = Crew(workers, CompileAhead(stack, later if self.setup.build == "nvrtc" else []))
            earlier = defaultdict[int, list[_Part]](list)
            for place, processes, keeps_worker in visits:
                request, parts = requests[place], earlier[place]
                if request.probe.spec.times_host:
                    crew.ahead.finish(BUILD_DEADLINE)
                own = replace(self, setup=replace(self.setup, turns=math.ceil(self.setup.turns / processes)))
                if len(parts) < processes - 1:
                    every_case = own._every_case(request, crew, lambda bundle: None, keep_worker=False)
                    parts.append(list(filter(None, every_case)))
                else:
                    yield from filter(
                        None, own.steps(request, crew, on_case, earlier.pop(place), keep_worker=keeps_worker)
                    )

    def steps(
        self, request: Request, crew: Crew, on_case: OnCase, parts: Sequence[_Part] = (), *, keep_worker: bool
    ) -> Iterator[Run | None]:
        """Yields None wherever a twin may take its turn, and at last the run, which pools `parts` with its own."""
        probe, done, started = request.probe, list[Case](), list[Run]()

        def start_once(bundle: dict[str, Any]) -> None:
            if not started:
                bundle["software"] |= {"earlier_probes": list(crew.workers.served), "processes": len(parts) + 1}
                started.append(self.amend(Run(self._info(request, bundle), probe.description, bundle)))
                self.store.start_run(started[0])
                if in_use := in_use_by_others(started[0].bundle["device"]["dynamic"]):
                    self.warn(f"{in_use}. A case that loses time to it is stored as invalid")

        description = None
        for outcome in self._every_case(request, crew, start_once, keep_worker=keep_worker):
            if outcome:
                outcomes = [*(one for part in parts for one in part if one.case.params == outcome.case.params), outcome]
                case = pooled([one.case for one in outcomes])
                blobs = {key: blob for one in outcomes for key, blob in one.blobs.items()}
                counters = (one.metrics for one in outcomes)
                description = reduce(_with_counters, counters, description or started[0].description)
                self.store.add_case(started[0].info.id, len(done), case, blobs, description)
                if outcome.warning:
                    self.warn(outcome.warning)
                done.append(case)
                on_case(probe.name, case)
            yield None
        findings = probe.findings_by_id(done)
        self.store.finish_run(started[0].info.id, list(findings.values()), list(findings))
        yield self.store.load(started[0].info.id)

    def _every_case(
        self, request: Request, crew: Crew, on_bundle: Callable[[dict[str, Any]], None], *, keep_worker: bool
    ) -> Iterator[Outcome | None]:
        """In one worker, unless a case spoils it. What is not timed starts before a pause, beside a twin's."""
        probe, remaining = request.probe, request.params
        while remaining:
            worker = crew.workers.take(quietly=probe.spec.times_host or bool(crew.twin))
            worker.start(f"{JOBS}:work", probe.reference, list(remaining), self.setup)
            worker.go_on()
            yield None
            worker.receive(BUILD_DEADLINE)
            yield None
            bundle = self._alone(worker, crew, BUILD_DEADLINE)
            yield None
            worker.go_on()
            if not probe.spec.times_host:
                crew.ahead.start(bundle)
            on_bundle(bundle)
            yield None
            for outcome in self._outcomes(worker, crew, remaining):
                if outcome:
                    if not (probe.spec.times_host or crew.twin):  # storing would disturb the host's timing
                        worker.go_on()
                    remaining.remove(outcome.case.params)
                    keep_worker &= outcome.case.status != "failed"
                yield outcome
            crew.workers.served.append(probe.name)
            if not keep_worker or not _tidies_up(worker):
                crew.workers.retire()

    def _outcomes(self, worker: Worker, crew: Crew, remaining: Sequence[Params]) -> Iterator[Outcome | None]:
        """Until the caller has emptied `remaining`, or the worker can go no further."""
        try:
            worker.receive(BUILD_DEADLINE)
        except GpuprobeError as error:
            yield from [Outcome(Case(params, "failed", f"while building: {error}")) for params in remaining]
            return
        coming: Coming | None = None
        while remaining:
            try:
                with worker.kept_on(crew.cores.of(coming)) if coming and coming.turn else nullcontext():
                    message = self._alone(worker, crew, self.deadline)
            except GpuprobeError as error:
                params = coming.params if coming else remaining[0]
                message = Outcome(Case(params, "failed", str(error)), spoils_worker=True)
            coming = message if isinstance(message, Coming) else None
            if coming and not coming.turn:
                worker.go_on()
            yield None if coming else message
            if not coming and message.spoils_worker:
                return

    @staticmethod
    def _alone(worker: Worker, crew: Crew, deadline: float) -> Any:
        """The worker's next message. Unless it is at work on that already, it has the card to itself."""
        if crew.twin and not worker.is_busy:
            crew.twin.wait_until_idle(deadline)
        return worker.receive(deadline)

    def _info(self, request: Request, bundle: Mapping[str, Any]) -> RunInfo:
        probe, card = request.probe, card_from_static(bundle["device"]["static"])
        flags = ["--jit", "driver"] if self.setup.build == "driver-jit" else []
        if self.setup.counters is not None:
            flags += [part for name in self.setup.counters for part in ("--counter", name)] or ["--counters"]
        flags += ["--explain"] * self.setup.explain
        return structs.replace(
            new_run_info(probe.name, bundle),
            label=self.label,
            build=self.setup.build,
            default_cases=set(request.cases) == set(probe.spec.cases),
            definition=definition_hash(probe, card) if probe.is_users else _built_in_hash(probe.reference, card),
            revision=probe.spec.revision,
            command=shlex.join(["gpuprobe", "run", Path(probe.reference).name, *request.arguments, *flags]),
        )


@lru_cache  # for repeats and pairs. A user's kernel may be edited between them
def _built_in_hash(name: str, card: Card) -> str:
    return definition_hash(load_probe(name), card)


def _tidies_up(worker: Worker) -> bool:
    try:
        worker.receive(CASE_DEADLINE)
    except GpuprobeError:
        return False
    return True


def _with_counters(description: Description, metrics: Sequence[Metric]) -> Description:
    """Counters that the probe does not declare get a table of their own, after its tables if it has any."""
    wider = description.widened((), metrics)
    if wider == description or not description.tables:
        return wider
    tables = {table.title: table for table in description.tables}
    shown = tables[_COUNTERS].show if _COUNTERS in tables else ()
    added = (metric.name for metric in wider.metrics[len(description.metrics) :])
    tables[_COUNTERS] = Table(_COUNTERS, rows=(), show=(*shown, *added))
    return structs.replace(wider, tables=tuple(tables.values()))
