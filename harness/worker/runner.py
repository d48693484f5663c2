"""Supervises workers, and stores each case the moment it finishes."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gpuprobe.harness.build import cache
from gpuprobe.harness.build.definition import definition_hash
from gpuprobe.harness.device.card import card_from_static
from gpuprobe.harness.errors import GpuprobeError
from gpuprobe.harness.measure import new_run_info
from gpuprobe.harness.plan import Request
from gpuprobe.harness.records import Case, Description, Metric, Run, RunInfo, Table
from gpuprobe.harness.sharing import in_use_by_others
from gpuprobe.harness.spec.axes import params_of
from gpuprobe.harness.store.database import Store
from gpuprobe.harness.worker.ahead import CompileAhead, WorkerSupply, processes_of, sharing_groups
from gpuprobe.harness.worker.job import Outcome, Setup
from gpuprobe.harness.worker.pooling import pooled
from gpuprobe.harness.worker.process import Worker

CASE_DEADLINE = 60.0
BUILD_DEADLINE = 900.0
_JOB = "gpuprobe.harness.worker.job:work"
_COUNTERS = "Hardware counters for one call"
OnCase = Callable[[str, Case], object]  # told the probe's name and each finished case


@dataclass(frozen=True)
class Runner:
    store: Store
    setup: Setup
    label: str = ""
    deadline: float = CASE_DEADLINE
    warn: Callable[[str], object] = lambda message: None

    def run(self, requests: Sequence[Request], on_case: OnCase = lambda probe, case: None) -> Iterator[Run]:
        """One run for each request, in order."""
        cache.require_writable()
        with ExitStack() as stack:
            groups = sharing_groups(requests, with_counters=self.setup.counters is not None)
            processes = processes_of(requests)
            workers = WorkerSupply(stack, self.setup.backend, len(set(groups)) + sum(processes) - len(processes))
            ahead = CompileAhead(stack, requests[1:] if self.setup.build == "nvrtc" else [])
            for request, count, group, next_group in zip(
                requests, processes, groups, [*groups[1:], None], strict=False
            ):
                if request.probe.spec.times_host:
                    ahead.finish()
                yield self._run_one(request, count, workers, ahead, on_case, keep_worker=group == next_group)

    def _run_one(
        self,
        request: Request,
        processes: int,
        workers: WorkerSupply,
        ahead: CompileAhead,
        on_case: OnCase,
        *,
        keep_worker: bool,
    ) -> Run:
        probe, run_id, done, description = request.probe, "", list[Case](), request.probe.description

        def start_once(bundle: dict[str, Any]) -> None:
            nonlocal run_id
            if run_id:
                return
            bundle["software"] |= {"earlier_probes": list(workers.served), "processes": processes}
            info = self._info(request, bundle)
            self.store.start_run(Run(info, description, bundle))
            run_id = info.id
            if in_use := in_use_by_others(bundle["device"]["dynamic"]):
                self.warn(f"{in_use}. A case that loses time to it is stored as invalid")

        every_case = partial(self._every_case, request, workers, ahead, start_once)
        earlier = [list(every_case(keep_worker=False)) for _ in range(processes - 1)]
        for outcome in every_case(keep_worker=keep_worker):
            outcomes = [*(one[len(done)] for one in earlier), outcome]
            case = pooled([one.case for one in outcomes])
            blobs = {key: blob for one in outcomes for key, blob in one.blobs.items()}
            description = reduce(_with_counters, (one.metrics for one in outcomes), description)
            self.store.add_case(run_id, len(done), case, blobs, description)
            if outcome.warning:
                self.warn(outcome.warning)
            done.append(case)
            on_case(probe.name, case)
        findings = probe.findings_by_id(done)
        self.store.finish_run(run_id, list(findings.values()), list(findings))
        return self.store.load(run_id)

    def _every_case(
        self,
        request: Request,
        workers: WorkerSupply,
        ahead: CompileAhead,
        on_bundle: Callable[[dict[str, Any]], None],
        *,
        keep_worker: bool,
    ) -> Iterator[Outcome]:
        """In one worker, unless a case spoils it."""
        probe, remaining = request.probe, [params_of(case) for case in request.cases]
        while remaining:
            worker = workers.take(quietly=probe.spec.times_host)
            worker.start(_JOB, probe.reference, remaining, self.setup)
            bundle = worker.receive(BUILD_DEADLINE)
            worker.go_on()
            on_bundle(bundle)
            for outcome in self._outcomes(worker, remaining):
                if not probe.spec.times_host:  # storing would disturb the host's timing
                    worker.go_on()
                    ahead.start(bundle)
                remaining, keep_worker = remaining[1:], keep_worker and outcome.case.status != "failed"
                yield outcome
            workers.served.append(probe.name)
            if not keep_worker or not _tidies_up(worker):
                workers.retire()

    def _outcomes(self, worker: Worker, remaining: Sequence[Any]) -> Iterator[Outcome]:
        """Ends early when the worker can go no further."""
        try:
            worker.receive(BUILD_DEADLINE)
        except GpuprobeError as error:
            yield from (Outcome(Case(params, "failed", f"while building: {error}")) for params in remaining)
            return
        for params in remaining:
            try:
                outcome: Outcome = worker.receive(self.deadline)
            except GpuprobeError as error:
                outcome = Outcome(Case(params, "failed", str(error)), spoils_worker=True)
            yield outcome
            if outcome.spoils_worker:
                return

    def _info(self, request: Request, bundle: Mapping[str, Any]) -> RunInfo:
        probe, static = request.probe, bundle["device"]["static"]
        flags = ["--jit", "driver"] if self.setup.build == "driver-jit" else []
        if self.setup.counters is not None:
            flags += [part for name in self.setup.counters for part in ("--counter", name)] or ["--counters"]
        return replace(
            new_run_info(probe.name, bundle),
            label=self.label,
            build=self.setup.build,
            default_cases=set(request.cases) == set(probe.spec.cases),
            definition=definition_hash(probe, card_from_static(static)),
            revision=probe.spec.revision,
            command=shlex.join(["gpuprobe", "run", Path(probe.reference).name, *request.arguments, *flags]),
        )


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
    return replace(wider, tables=tuple(tables.values()))
