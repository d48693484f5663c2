"""Explanations of real kernels."""

import re
import time
from pathlib import Path

import cupy
import numpy as np
import pytest

from gpuprobe.api import measure
from gpuprobe.harness.store.database import Store
from tests.explain.made_up import HERE, marked

pytestmark = pytest.mark.gpu
WORDS = 1 << 26
# By kernel: its cause, the line, and its blocks and threads.
SLOW = {
    "gather": ("uncoalesced", "far", WORDS // 256, 256),
    "scatter": ("uncoalesced", "scatter", WORDS // 256, 256),
    "columns": ("bank-conflicts", "column", 1 << 14, 256),
    "table": ("spills", "table", 1 << 15, 256),
    "total": ("atomics", "atomic", 1 << 10, 256),
    "doubles": ("fp64", "double", 1 << 14, 256),
    "sines": ("special-functions", "sine", 1 << 14, 256),
    "roots": ("special-functions", "root", 1 << 14, 256),
    "forks": ("divergence", "fork", 1 << 13, 256),
    "leaves": ("divergence", "leave", 1 << 14, 256),
    "straggler": ("barrier", "barrier", 1 << 11, 1024),
    "chase": ("latency", "chase", 512, 32),
}


def launcher(name, blocks, threads):
    kernel = cupy.RawKernel((HERE / "kernels.cu").read_text(), name, options=("-lineinfo",))
    arguments = cupy.zeros(WORDS, np.float32), cupy.zeros(WORDS, np.float32), np.int32(WORDS)
    kernel((blocks,), (threads,), arguments)  # so that its module is loaded before CUPTI is attached
    return lambda: kernel((blocks,), (threads,), arguments)


@pytest.mark.parametrize("name", SLOW)
def test_the_first_cause_has_the_kind_and_the_line(name):
    kind, word, *shape = SLOW[name]
    result = measure(launcher(name, *shape), explain=True)
    assert [(one.kind, one.kernel, one.line) for one in result.causes[:1]] == [(kind, name, marked(word))], result


def test_a_few_blocks_are_too_few():
    result = measure(launcher("forks", 4, 1024), explain=True)
    assert [one.kind for one in result.causes[:1]] == ["too-few-blocks"], result


def test_a_copy_is_sound_and_its_time_is_the_same_after_explanations_that_take_two_seconds():
    copy = launcher("copy", WORDS // 1024, 256)
    short = launcher("copy", 1, 32)  # which shows what an attached CUPTI adds to a launch
    before = [measure(one).seconds for one in (copy, short)]
    assert "Sound: " in str(measure(copy, explain=True))
    started = time.perf_counter()
    assert "Sound: " in str(measure(copy, explain=True))
    seconds = time.perf_counter() - started
    assert [measure(one).seconds for one in (copy, short)] == pytest.approx(before, rel=0.02, abs=1e-7)
    assert seconds < 2


def test_a_library_has_causes_without_lines_and_its_sound_kernels_have_none():
    torch = pytest.importorskip("torch")
    x = torch.randn(8192, 8192, device="cuda")
    (cause,) = measure(lambda: x.t().contiguous(), explain=True).causes
    assert (cause.kind, cause.line) == ("uncoalesced", None)
    half = x.bfloat16()
    for sound in (lambda: half @ half, lambda: half.view(-1, 1024).softmax(1)):
        assert "Sound: " in str(measure(sound, explain=True))


def test_among_several_kernels_the_slow_one_is_named():
    torch = pytest.importorskip("torch")
    x = torch.randn(4096, 4096, device="cuda", dtype=torch.float16)
    result = measure(lambda: (x[:, :1024] @ x[:1024]).float().t().contiguous(), explain=True)
    assert [(one.kind, "direct_copy" in one.kernel) for one in result.causes] == [("uncoalesced", True)], result
    assert "not explained" not in str(result)


def test_torch_compile_has_lines():
    torch = pytest.importorskip("torch")
    x = torch.rand(4096, 4096, device="cuda")

    @torch.compile
    def softmax(rows):
        powers = rows.double().exp()
        return (powers / powers.sum(1, keepdim=True)).float()

    softmax(x)
    cause = measure(lambda: softmax(x), explain=True).causes[0]
    assert (cause.kind, "exp" in Path(cause.file).read_text().splitlines()[cause.line - 1]) == ("fp64", True), cause


def test_a_kernel_in_a_cuda_graph_is_explained():
    torch = pytest.importorskip("torch")
    x, graph = torch.randn(8192, 8192, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.t().contiguous()
    result = measure(graph.replay, explain=True)
    assert [one.kind for one in result.causes] == ["uncoalesced"], result


def test_a_triton_load_is_blamed_at_its_line():
    torch = pytest.importorskip("torch")
    from tests.explain.triton.rows import rows

    n = WORDS // 8
    x, y, out = (torch.zeros(size, device="cuda") for size in (n, 32 * n, n))
    result = measure(lambda: rows[(n // 512,)](x, y, out, n, 32, 512), explain=True)
    assert [(one.kind, one.line) for one in result.causes] == [("uncoalesced", marked("far", "triton/rows.py"))], result


def test_a_shipped_probe_gets_lines(cli):
    ran = cli("run", "smem-transpose", "--quick", "--explain")
    store = Store(Path("results.db"))
    cases = store.load(store.runs()[0].id).cases
    assert all("smem_transpose.cu" in case.explanation.sources for case in cases), ran
    assert re.search(r"Cause: bank-conflicts, .* at smem_transpose.cu:\d+ in naive", " ".join(ran.out.split())), ran
