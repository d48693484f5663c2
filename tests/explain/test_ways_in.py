"""`measure`, the pytest fixture and `run --explain`, on a scripted card."""

import dataclasses
import html
import json
from pathlib import Path

import msgspec
import pytest

from gpuprobe.api import GpuprobeError, measure
from gpuprobe.harness.build import lines
from gpuprobe.harness.cupti.counters import CountersUnavailable
from gpuprobe.harness.cupti.library import CuptiError
from gpuprobe.harness.measuring.explanation import KEEP_SAMPLES
from gpuprobe.harness.running.inprocess import subject
from gpuprobe.harness.running.worker import runner
from tests.explain.made_up import HERE, GatheringGpu, call_of, cubin, marked, samples
from tests.reports.counted import raw_values

WHERE = f"kernels.cu:{marked('far')} in gather"


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(subject, "current_gpu", lambda gpu=GatheringGpu(): gpu)  # noqa: B008
    return subject.current_gpu()


def refusing(error):
    def refuse(*args):
        raise error

    return refuse


@pytest.mark.exhaustive
def test_a_result_has_its_causes_in_a_list_in_print_and_on_a_page(gpu):
    result = measure(lambda: None, explain=True)
    (cause,) = result.causes
    assert (cause.kind, Path(cause.file).name, cause.line) == ("uncoalesced", "kernels.cu", marked("far"))
    assert f"Cause: uncoalesced, {cause.share:.0%} of the time, at {WHERE}. {cause.advice}" in str(result)
    assert str(result).lower().count("uncoalesced") == 1
    assert WHERE in result.page()
    assert html.escape(result.page()) in result._repr_html_()


@pytest.mark.exhaustive
def test_what_is_sent_or_published_holds_neither_source_nor_path(gpu, cli, monkeypatch):
    monkeypatch.setattr(lines, "_text", lambda path: (HERE / path.name).read_text())  # the cubin names another folder
    result = measure(lambda: None, name="mine", explain=True, db="results.db")
    folder = str(Path(result.causes[0].file).parent)
    assert "void gather(" in result.page()
    assert folder not in result.page()
    assert cli("share", "--out", "sent.db").code == cli("report", "--out", "site").code == 0
    sent = cli("show", "mine", "--format", "json", "--db", "sent.db").out
    assert "sector_use" in sent
    site = [path.read_text(errors="replace") for path in Path("site").rglob("*.*")]
    for text in (sent, cli("export").out, *site):
        assert not [private for private in ("void gather(", "LDG.E", folder) if private in text]


def test_nothing_is_sampled_unless_it_is_asked_for(gpu):
    gpu.sample = refusing(AssertionError())
    result = measure(lambda: None, counters=True)
    assert (result.causes, result._repr_html_()) == ([], None)
    assert "excess_by_stores" not in result.figures
    with pytest.raises(GpuprobeError, match="needs explain=True"):
        result.page()


def test_without_the_privilege_timing_goes_on_and_one_line_says_why(gpu):
    gpu.count = gpu.sample = refusing(CountersUnavailable("no hardware counters: run as root"))
    with pytest.warns(UserWarning, match="run as root") as warned:
        result = measure(lambda: None, explain=True)
    assert (len(warned), result.seconds, result.causes) == (1, gpu.seconds(), [])
    assert "Sound" not in str(result)
    assert "not explained" not in str(result)


def test_if_sampling_fails_the_time_stands_and_the_result_says_so(gpu):
    gpu.sample = refusing(CuptiError("the buffer is full"))
    result = measure(lambda: None, explain=True)
    assert (result.seconds, result.causes) == (gpu.seconds(), [])
    assert "not explained: the buffer is full" in str(result)


def run_beside_a_copy(gpu, **change):
    """The gather takes half of the call, whose counters together look sound. Gives the launches asked for too."""
    call = call_of("copy", "gather", "copy", "gather")
    call = dataclasses.replace(call, work=tuple(one._replace(**change) for one in call.work))
    sampled = [samples("copy", ("STG", "long_scoreboard", 900)), samples("gather", ("FADD", "long_scoreboard", 900))]
    counted = [raw_values(name) | {"sm__ctas_launched.sum": 4096} for name in ("cublas_bf16", "strides") * 2]
    gpu.sample, gpu.count = lambda *_: (call, sampled), lambda *_: raw_values("good")
    gpu.count_each = lambda *args: asked.append(args[-1]) or counted[: args[-1]]
    asked = []
    return measure(lambda: None, explain=True), asked


@pytest.mark.exhaustive
def test_kernels_that_share_a_call_are_counted_apart_until_each_has_had_a_turn(gpu):
    result, asked = run_beside_a_copy(gpu)
    assert ([(one.kind, one.kernel) for one in result.causes], asked) == ([("uncoalesced", "gather")], [2])
    assert 0.25 < result.causes[0].share < 0.5


@pytest.mark.exhaustive
@pytest.mark.parametrize("change", [{"in_graph": True}, {"grid": (7, 1, 1)}], ids=["graph", "another order"])
def test_kernels_that_cannot_be_counted_apart_get_neither_a_cause_nor_a_clean_bill(gpu, change):
    result, _ = run_beside_a_copy(gpu, **change)
    assert (result.causes, "Sound" in str(result)) == ([], False)
    assert "gather is not explained: CUPTI cannot count it apart" in str(result)


def test_raw_samples_can_be_kept_with_their_cubins(gpu, monkeypatch):
    monkeypatch.setenv(KEEP_SAMPLES, "kept")
    measure(lambda: None, explain=True)
    (path,) = Path("kept").iterdir()
    ((symbol, code, stalls),) = msgspec.msgpack.decode(path.read_bytes())["samples"]
    assert (symbol, code, list(stalls.values())) == ("gather", cubin(), [{"long_scoreboard": 900}])


@pytest.mark.exhaustive
def test_a_probe_gets_lines_though_its_timed_code_has_none_and_show_repeats_them(cli, monkeypatch):
    real, backend = runner.Runner, "tests.explain.made_up:GatheringGpu"
    monkeypatch.setattr(
        runner, "Runner", lambda store, setup, *rest: real(store, dataclasses.replace(setup, backend=backend), *rest)
    )
    ran = cli("run", HERE / "gather.py", "--explain", "--format", "markdown")
    assert ran.code == 0, ran
    assert WHERE in ran.out
    assert ran.out.lower().count("uncoalesced") == 1
    assert WHERE in cli("show", "gather", "--format", "markdown").out
    (page,) = Path().glob("explained-*.html")
    assert page.name in ran.err.replace("\n", "")
    assert f"{marked('far')}</span><code>  float far = in[thread() * 32 % n];" in page.read_text()
    assert "-lineinfo" not in cli("show", "gather", "--format", "json").out


@pytest.mark.exhaustive
def test_the_fixture_gives_the_causes_to_the_test_the_summary_and_the_saved_benchmark(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE.parents[1]), prepend=":")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # it would turn benchmarks off
    pytester.makepyfile("""
        from gpuprobe.harness.running.inprocess import subject
        from tests.explain.made_up import GatheringGpu

        def test_gather(gpu_benchmark):
            subject.current_gpu = GatheringGpu
            gpu_benchmark(lambda: None, explain=True)
            assert gpu_benchmark.causes[0].kind == "uncoalesced"
    """)
    result = pytester.runpytest_subprocess("-p", "gpuprobe.pytest_plugin", "--benchmark-json=saved.json")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"gpu_benchmark: test_gather: Cause: uncoalesced*{WHERE}*"])
    (saved,) = json.loads((pytester.path / "saved.json").read_text())["benchmarks"]
    assert saved["extra_info"]["causes"][0]["line"] == marked("far")
