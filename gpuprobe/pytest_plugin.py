"""The `gpu_benchmark` fixture: CUDA-event times for pytest-benchmark.

pytest loads this in every project where gpuprobe is installed, so it imports little until used.
"""

import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from gpuprobe.harness.errors import NoGpu, Untimeable

if TYPE_CHECKING:
    from gpuprobe.harness.records import Case, Run, Scalar
    from gpuprobe.harness.running.worker.job import Setup
    from gpuprobe.reports.run.causes import Cause

__all__ = ["GpuBenchmark", "gpu_benchmark"]
_UNVERIFIED, _HOST_BOUND = ("gpu_benchmark", "unverified"), ("gpu_benchmark", "limited by the host")
_EXPLAINED = "gpu_benchmark explains"
_REASONS = {
    _UNVERIFIED: "since no check that can fail looked at the output",
    _HOST_BOUND: "so a call takes far longer than the GPU's time shown",
}


class _EventClock:
    """The timer that pytest-benchmark reads. It moves only by what the GPU's events measured."""

    seconds = 0.0

    @classmethod
    def cuda_events(cls) -> float:
        return cls.seconds


class GpuBenchmark:
    """What the `gpu_benchmark` fixture gives. With --gpuprobe-db, each result is also stored there."""

    def __init__(self, benchmark: Any, setup: "Setup", scratch: Path, test: pytest.Function) -> None:
        self._benchmark, self._setup, self._scratch, self._test = benchmark, setup, scratch, test
        db, self._label = test.config.getoption("gpuprobe_db"), test.config.getoption("gpuprobe_label")
        self._db: Path | None = test.config.invocation_params.dir / db if db else None
        self.causes: list[Cause] = []

    def probe(self, name: str, **axes: "Scalar") -> dict[str, float]:
        """Runs the first case of a probe that has these axis values, and returns its figures."""
        from dataclasses import replace

        from gpuprobe.harness.running.plan import plan
        from gpuprobe.harness.running.worker.runner import Runner
        from gpuprobe.harness.store.database import Store

        (request,) = plan([name], settings=[f"{axis}={value}" for axis, value in axes.items()])
        runner = Runner(Store(self._db or self._scratch / "benchmark.db", writable=True), self._setup, self._label)
        try:
            (run,) = runner.run([replace(request, cases=request.cases[:1])])
        except NoGpu as reason:
            pytest.skip(str(reason))
        return self._report(run.cases[0])

    def __call__(
        self,
        launch: Callable[[], object],
        *,
        check: Callable[..., object] | None = None,
        cold: bool = False,
        name: str = "",
        params: Mapping[str, object] | None = None,
        **options: Any,
    ) -> float:
        """Times the GPU work of one call of `launch`, and returns the median in seconds.

        The arguments are those of `gpuprobe.api.measure`, but for `db` and `label`. `name` defaults to the test's
        file and function, and `params` to its parameters. With `explain=True`, the fixture's `causes` are those of
        `Result`, and pytest's summary prints them.
        """
        from gpuprobe.harness.running.inprocess.subject import Subject, measure_and_store, plain_params

        name, axes = name or self._own_name(), plain_params(self._own_params() if params is None else params)
        subject = Subject(launch, name, axes, check, cold=cold, label=self._label, **options)
        try:
            run = measure_and_store(subject, self._db)
        except NoGpu as reason:
            pytest.skip(str(reason))
        except Untimeable as reason:
            raise pytest.fail.Exception(str(reason), pytrace=False) from None
        seconds = self._report(run.cases[0])["micros"] / 1e6
        if subject.explain:
            self._explain(run)
        self._benchmark.extra_info["seconds"] = seconds
        return seconds

    def _explain(self, run: "Run") -> None:
        from dataclasses import asdict

        from gpuprobe.reports.run.explanation import causes_of, sentences

        (case,) = run.cases
        self.causes = causes_of(case, run)
        self._benchmark.extra_info["causes"] = list(map(asdict, self.causes))
        self._test.user_properties += [(_EXPLAINED, line) for line in sentences(case, self.causes) or case.remarks]

    def _own_name(self) -> str:
        return self._test.nodeid.partition("[")[0].replace(".py::", ".").replace("::", ".").replace("/", ".")

    def _own_params(self) -> Mapping[str, object]:
        """A parameter that is no plain value is known by pytest's id for it."""
        from gpuprobe.harness.records import Scalar, digest
        from gpuprobe.harness.running.inprocess.subject import can_be_param

        if not (chosen := getattr(self._test, "callspec", None)):
            return {}
        plain = {name: one for name, one in chosen.params.items() if isinstance(one, Scalar) and can_be_param(one)}
        if len(plain) == len(chosen.params):
            return plain
        return plain | {"id": chosen.id if can_be_param(chosen.id) else digest(chosen.id.encode())}

    def _report(self, case: "Case") -> dict[str, float]:
        from gpuprobe.reports.run.diagnosis import is_host_bound

        if case.status == "unsupported":
            pytest.skip(case.reason)
        if case.status != "ok" or case.timing is None:
            pytest.fail(f"{case.status}: {case.reason}", pytrace=False)
        samples = itertools.cycle(case.timing.samples)

        def next_sample() -> None:
            _EventClock.seconds += next(samples)

        figures = {name: figure.value for name, figure in case.figures.items()}
        self._benchmark.extra_info.update(figures, sm_clock_mhz=case.timing.sm_clock_mhz)
        if profile := case.profiles.get(""):
            self._benchmark.extra_info["kernels"] = {one.name: one.seconds for one in profile.kernels}
        if not case.verified:
            self._benchmark.extra_info["output"] = "unverified"
            self._test.user_properties.append(_UNVERIFIED)
        if is_host_bound(case):
            self._test.user_properties.append(_HOST_BOUND)
        self._benchmark.pedantic(next_sample, rounds=len(case.timing.samples), iterations=1)
        return figures


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuprobe")
    group.addoption("--gpuprobe-db", metavar="PATH", help="Store gpu_benchmark's results in this database.")
    group.addoption("--gpuprobe-label", metavar="TEXT", default="", help="A name to select those runs by later.")


def pytest_terminal_summary(terminalreporter: Any) -> None:
    passed = terminalreporter.stats.get("passed", [])
    for mark, reason in _REASONS.items():
        if marked := [test.head_line for test in passed if mark in map(tuple, test.user_properties)]:
            terminalreporter.line(f"gpu_benchmark: {mark[1]}, {reason}: {', '.join(marked)}")
    for test in (*passed, *terminalreporter.stats.get("failed", [])):
        for line in (text for key, text in getattr(test, "user_properties", ()) if key == _EXPLAINED):
            terminalreporter.line(f"gpu_benchmark: {test.head_line}: {line}")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if "gpu_benchmark" in getattr(item, "fixturenames", ()):
            own = item.get_closest_marker("benchmark")
            options = {**(own.kwargs if own else {}), "timer": _EventClock.cuda_events}
            item.add_marker(pytest.mark.benchmark(**options), append=False)


@pytest.fixture(scope="session")
def _gpuprobe_setup() -> "Setup":
    """Which GPU `gpu_benchmark.probe` uses: the first that CUDA_VISIBLE_DEVICES leaves."""
    from gpuprobe.harness.running.worker.job import Setup

    return Setup()


@pytest.fixture
def gpu_benchmark(
    benchmark: Any, _gpuprobe_setup: "Setup", tmp_path: Path, request: pytest.FixtureRequest
) -> GpuBenchmark:
    """Like `benchmark`, for a probe's case or a kernel of your own."""
    return GpuBenchmark(benchmark, _gpuprobe_setup, tmp_path, request.node)
