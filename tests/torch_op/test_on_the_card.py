"""The op on a Hopper card. The layers are few, since each range is a compile."""
# ruff: noqa: E402

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional

from gpuprobe import _linear_launch, _siblings
from gpuprobe.probes.gemm._matrices import Problem
from gpuprobe.torch import linear, swap_linears
from tests.docs.pages import ROOT
from tests.torch_op.cpu_kernel import ACTIVATIONS

pytestmark = pytest.mark.gpu
SIDE = 2048


@pytest.fixture(autouse=True)
def _on_hopper():
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper card, and PyTorch built for CUDA")
    torch.manual_seed(0)


@pytest.fixture
def only_ours():
    with patch("gpuprobe.torch._by_pytorch", side_effect=AssertionError("it went to F.linear")):
        yield


def operands(m, n=SIDE, k=SIDE, dtype=torch.bfloat16, device="cuda"):
    x, weight, bias = (torch.randn(shape, device=device) for shape in ((m, k), (n, k), (n,)))
    return x.to(dtype), (weight * k**-0.5).to(dtype), bias.to(dtype)


def check(found, x, weight, bias=None, activation=None):
    """Every element is the FP64 result rounded once, give or take the probe's allowance for summing."""
    exact = ACTIVATIONS[activation](x.double() @ weight.double().T + (0 if bias is None else bias.double()))
    k = x.shape[-1]
    summing = Problem("bf16", 1, 8, k, "bias").summing_error * k**-0.5 + 1e-5
    torch.testing.assert_close(found.double(), exact, rtol=torch.finfo(x.dtype).eps / 2, atol=summing)


@pytest.mark.parametrize(
    ("n", "k", "dtype", "activation"),
    [
        (4096, 4096, torch.bfloat16, None),
        (14336, 2048, torch.float16, "gelu"),
        (136, 4104, torch.bfloat16, "silu"),
        (8, 8, torch.float16, "gelu_tanh"),
    ],
)
def test_both_ends_of_a_range_are_right_and_repeat(only_ours, n, k, dtype, activation):
    tokens, weight, bias = operands(4096, n, k, dtype)
    ranges = [_linear_launch.token_range(count) for count in (1, 17, 65, 128, 600, 4096)]
    with ThreadPoolExecutor() as compilers:
        list(compilers.map(lambda counts: linear(tokens[: counts[-1]], weight, bias, activation), ranges))
    with patch.object(_linear_launch, "compile_cubin", side_effect=AssertionError("a known range was compiled")):
        for x in (tokens[-counts[end] :] for counts in ranges for end in (0, -1)):
            found = linear(x, weight, bias, activation)
            check(found, x, weight, bias, activation)
            assert torch.equal(linear(x, weight, bias, activation), found)


def test_a_tokens_bits_do_not_depend_on_its_row(only_ours):
    x, weight, _ = operands(4096, 4096, 4096)
    assert torch.equal(linear(x.flip(0), weight).flip(0), linear(x, weight))


def test_each_call_takes_its_own_addresses_and_pitches(only_ours):
    calls = [operands(5), operands(5), (*operands(5)[:2], None), operands(5)]
    wide, weight, bias = operands(15, k=2 * SIDE)
    calls.append((wide.view(5, 3, -1)[:, -1:, SIDE:], weight[:, :SIDE], bias))
    for found, given in [(linear(*given, "silu"), given) for given in calls]:
        check(found, *given, "silu")


def chained(x, weight, bias, wait):
    """Ours reads what the kernel before it wrote, and the allocator hands it memory that the one before it read."""
    for turn in range(100):
        for last in (lambda x: x, torch.tanh):
            x = linear(x, weight, bias)
            wait()
            x = last(x)
        bias = x[turn % len(x)] * 0.5
    return x


def test_it_is_safe_between_other_kernels_on_any_stream_and_thread(only_ours):
    given = operands(40)
    expected = chained(*given, torch.cuda.synchronize)

    def queued(stream):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)  # so that the launches queue up, and then overlap
            return chained(*given, lambda: None).cpu()

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(queued, [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]))
    assert expected.isfinite().all()
    assert all(torch.equal(one, expected.cpu()) for one in found)


def test_a_graph_may_be_the_first_to_meet_a_design(only_ours):
    _linear_launch._built.cache_clear()
    _linear_launch._device.cache_clear()
    (x, weight, bias), graph = operands(11), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = chained(x, weight, bias, lambda: None)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(out, chained(x, weight, bias, torch.cuda.synchronize))


def with_siblings(x, weights, wait):
    """Three read what a slow kernel wrote. A fourth reads the first's result, or is handed their input's memory."""
    for turn in range(30):
        sums = torch.cumsum(x, 1)
        x = sums.sin()
        q, k, v = [(linear(x, weight), wait())[0] for weight in weights]
        del x
        x = linear(q if turn % 2 else sums, weights[0])
        wait()
        x = x + q + torch.cat((k, v), 1).repeat(1, 4)
    return x


@pytest.mark.parametrize("count", [3, 100])
def test_siblings_overlap_in_a_graph_and_give_the_same_bits(only_ours, count):
    x, graph = operands(count)[0], torch.cuda.CUDAGraph()
    weights = [operands(1, n)[1] for n in (SIDE, SIDE // 8, SIDE // 8)]
    with_siblings(x, weights, lambda: None)
    in_a_row = []
    with torch.cuda.graph(graph):
        out = with_siblings(x, weights, lambda: in_a_row.append(len(_siblings._last.footprints)))
    assert in_a_row[:3] == [1, 2, 3]
    for _ in range(5):
        x.normal_()
        graph.replay()
        assert torch.equal(out, with_siblings(x, weights, torch.cuda.synchronize))


def test_a_card_that_is_not_current(only_ours):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    given = operands(5, device="cuda:1")
    check(linear(*given), *given)
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_gives_the_eager_bits(only_ours, mode):
    model = torch.nn.Sequential(*(torch.nn.Linear(SIDE, SIDE) for _ in range(2))).to("cuda", torch.bfloat16)
    swap_linears(model)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, mode=mode)
    with torch.no_grad():
        for count in (5, 5, 5, 40):
            x = operands(count)[0]
            assert torch.equal(compiled(x), model(x))


def test_opcheck_and_autocast():
    given = operands(5)
    check(linear(*given), *given)
    torch.library.opcheck(torch.ops.gpuprobe.linear.default, (*given, "silu"))
    with torch.autocast("cuda", torch.float16):
        assert torch.equal(linear(*given), functional.linear(*given))


def test_it_needs_no_cupy():
    program = """
import sys, torch, gpuprobe.torch
torch.nn.functional.linear = None
ones = torch.ones(8, 8, device="cuda", dtype=torch.bfloat16)
assert gpuprobe.torch.linear(ones, ones).tolist() == [[8] * 8] * 8 and "cupy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
