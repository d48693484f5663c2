"""Workloads whose calls differ from replays of them, each held against the wall clock or CUDA events."""

import copy
import functools
import itertools
import json
import statistics
import time
from pathlib import Path

import cupy
import numpy as np
import pytest

from gpuprobe.api import Untimeable, measure
from gpuprobe.harness.device.driver import cu, launch_config

pytestmark = pytest.mark.gpu
KERNELS = Path(__file__).with_name("workloads.cu")
PROBE = '''"""How fast is a sort in place?"""
from dataclasses import dataclass
import gpuprobe.harness.spec as gp

@dataclass(frozen=True)
class Case:
    restores: bool = False

PROBE = gp.define(Case)

@PROBE.kernel
def kernel(case, target):
    return gp.Kernel("sort.cu", "sort_columns", gp.Sass())

@PROBE.trial
def trial(case, gpu):
    given = gpu.upload(gpu.rng.random((128, 4096), "f4"))
    table, setup = given.copy(), lambda: gpu.xp.copyto(table, given)
    check = gp.equals(table, gpu.xp.sort(given, 0))
    return gp.Trial(gpu.kernel(32, 128, table), check, setup=setup if case.restores else None)
'''


@functools.cache
def kernel(name):
    return cupy.RawModule(code=KERNELS.read_text()).get_function(name)


def in_a_plain_loop(function, calls=20):
    """Microseconds a call by the wall clock."""
    micros = []
    for _ in range(3):
        cu.cuCtxSynchronize()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        cu.cuCtxSynchronize()
        micros.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(micros)


def assert_true_to_the_loop(result, function, calls=20):
    wanted = in_a_plain_loop(function, calls)
    assert (result.figures["micros"], result.figures["wall_micros"]) == pytest.approx((wanted, wanted), rel=0.1)


def rings(count):
    return cupy.tile((cupy.arange(65536, dtype=cupy.uint32) + 64) % 65536, (count, 1))


def chasing(name, some_rings):
    turn, out = itertools.cycle(some_rings), cupy.zeros(1, cupy.int32)
    return lambda: kernel(name)((1,), (1,), (next(turn), out))


def graph_with_a_loop():
    graph, turns, stream = cu.cuGraphCreate(0), cupy.zeros(1, cupy.int32), cupy.cuda.Stream(non_blocking=True)
    context, body, node = cu.cuCtxGetCurrent(), kernel("one_of_20_turns"), cu.CUgraphNodeParams()
    loop = cu.cuGraphConditionalHandleCreate(graph, context, 1, cu.CU_GRAPH_COND_ASSIGN_DEFAULT)
    node.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    node.conditional.handle, node.conditional.ctx, node.conditional.size = loop, context, 1
    node.conditional.type = cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    cu.cuGraphAddNode(graph, None, None, 0, node)
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    cu.cuStreamBeginCaptureToGraph(stream.ptr, node.conditional.phGraph_out[0], None, None, 0, relaxed)
    with stream:
        body((1,), (1,), (np.uint64(int(loop)), turns))
    cu.cuStreamEndCapture(stream.ptr)
    executable = cu.cuGraphInstantiate(graph, 0)
    return lambda keep=turns: cu.cuGraphLaunch(executable, cupy.cuda.get_current_stream().ptr)


def overlapping_launch():
    config = launch_config(1, 1, stream=cupy.cuda.get_current_stream().ptr, overlap=True)
    cu.cuLaunchKernelEx(config, kernel("lets_the_next_start").kernel.ptr, 0, 0)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def x(torch):
    return torch.randn(1 << 26, device="cuda")


@pytest.fixture(scope="module")
def a(torch):
    return torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)


def test_rotating_inputs():
    step = chasing("chase", rings(2048))
    assert_true_to_the_loop(measure(step), step)


def test_cold_but_kept():
    from_dram = in_a_plain_loop(chasing("chase", rings(2048)))
    result = measure(chasing("chase_and_keep", rings(1)), cold=True)
    assert result.figures["micros"] == pytest.approx(from_dram, rel=0.1)


def test_cold_adds_under_a_microsecond(spin):
    warm, cold = (measure(lambda: spin(2), cold=cold).figures["micros"] for cold in (False, True))
    assert cold == pytest.approx(warm, abs=1)


def test_sorts_in_place():
    given = cupy.random.rand(128, 4096, dtype=cupy.float32)
    table = given.copy()
    step, setup = lambda: kernel("sort_columns")((32,), (128,), (table,)), lambda: cupy.copyto(table, given)
    with pytest.raises(Untimeable, match=r"first call took.*`setup`"):
        measure(step)
    assert_true_to_the_loop(measure(step, setup=setup), lambda: (setup(), step()))


def test_a_short_kernel_that_uses_up_its_input():
    left = cupy.full(2, 8000, cupy.int64)
    with pytest.raises(Untimeable, match=r"first call took.*`setup`"):
        measure(lambda: kernel("spins_once")((1,), (1,), (left,)))


@pytest.mark.parametrize("size", [1 << 8, 1 << 16, 1 << 20, 1 << 23])
def test_short_kernels_that_work_in_place_on_any_data(size):
    table = cupy.ones(size, cupy.float32)
    for _ in range(3):
        assert measure(lambda: cupy.add(table, 1, out=table)).figures["micros"] < 50


def test_a_probe_file_that_sorts_in_place(cli):
    Path("sort.cu").write_text(KERNELS.read_text().partition('extern "C" __device__')[0])
    Path("sort.py").write_text(PROBE)
    left, restored = json.loads(cli("run", "sort.py", "--format", "json").out)[0]["cases"]
    assert (left["status"], "`setup`" in left["reason"]) == ("invalid", True)
    assert restored.get("verified", True)
    assert restored["figures"]["micros"]["value"] == pytest.approx(restored["figures"]["wall_micros"]["value"], rel=0.1)


@pytest.mark.parametrize("then", ["goes-on", "waits", "copies"])
def test_a_graph_with_a_loop(spin, then):
    launch = graph_with_a_loop()
    after = {"goes-on": int, "waits": cu.cuCtxSynchronize, "copies": spin.out.get}[then]
    result = measure(lambda: (launch(), after()))
    assert_true_to_the_loop(result, launch, calls=5)
    assert result.figures["micros"] > 1000


@pytest.mark.parametrize("way", ["streams", "dependent-launch"])
def test_calls_that_overlap_each_other(spin, way):
    streams = itertools.cycle([cupy.cuda.Stream(non_blocking=True) for _ in range(4)])

    def on_the_next_stream():
        with next(streams):
            spin(100)

    figures = measure(on_the_next_stream if way == "streams" else overlapping_launch).figures
    assert figures["micros"] == pytest.approx(101, abs=2)
    assert figures["wall_micros"] < 60


def test_a_kernel_that_names_no_stream_stays_in_order(spin):
    def step():
        spin(100)
        with cupy.cuda.Stream.null:
            spin(100)

    assert_true_to_the_loop(measure(step), step)


def test_other_path_in_capture(torch, x):
    def step():
        return x.sin().cos() if torch.cuda.is_current_stream_capturing() else x.sin()

    assert_true_to_the_loop(measure(step), step)


def test_drifts_to_nan(a):
    drifting = a.clone()
    with pytest.raises(Untimeable, match="stopped being finite"):
        measure(lambda: drifting.copy_(drifting @ a))


def test_sorts_on_the_host(torch):
    small = torch.randn(32768, device="cuda")
    step, rival = lambda: small.cpu().sort().values.cuda(), lambda: small.sort().values
    result = measure(step, rivals={"card": rival})
    assert result.figures["wall_micros"] == pytest.approx(in_a_plain_loop(step, 5), rel=0.4)
    assert result.figures["wall_vs_card"] < 0.2
    assert all(words in str(result) for words in ("so slower", "The host is the limit", "copy to the host"))


def test_graph_against_eager(torch):
    layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(40))).cuda().requires_grad_(False)
    row, graph = torch.randn(8, 256, device="cuda"), torch.cuda.CUDAGraph()
    layers(row)
    with torch.cuda.graph(graph):
        layers(row)
    result = measure(graph.replay, rivals={"eager": lambda: layers(row)})
    assert_true_to_the_loop(result, graph.replay)
    assert result.figures["wall_vs_eager"] > 2
    assert "so faster" in str(result)
    assert result.kernels[0].count == 40


def test_remembered_result(a):
    with pytest.raises(Untimeable, match="above its physical ceiling"):
        measure((a @ a).clone, flop=2 * 4096**3)


def test_checks_that_cannot_fail(torch, x):
    wanted = x.sin()
    assert not measure(x.sin, check=lambda y: int((y != x).sum())).verified
    assert not measure(x.sin, check=lambda y: [torch.equal(y, x), None][1]).verified
    assert measure(x.sin, check=lambda y: torch.testing.assert_close(y, wanted)).verified


@pytest.mark.parametrize("written", [1, 0.5])
def test_an_output_that_an_earlier_run_left_right(torch, x, written):
    out, stop = x.sin(), int(len(x) * written)

    def step():
        torch.sin(x[:stop], out=out[:stop])

    assert measure(step, check=lambda: torch.equal(out, x.sin())).verified == (written == 1)


def test_work_on_every_200th_call(spin):
    calls = itertools.count(1)
    with pytest.raises(Untimeable, match=r"some calls|the same work"):
        measure(lambda: spin(100 if next(calls) % 200 else 20_000))


def mean_or_refused(step, wanted, **settings):
    try:
        found = measure(step, **settings).figures["micros"]
    except Untimeable as refusal:
        found = str(refusal)
        assert "more work on some calls" in found
    else:
        assert found == pytest.approx(wanted, rel=0.05)


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize("cycle", [(100, 100, 180), (500, 500, 900)])
def test_a_cycle_of_calls_that_differ(spin, cycle, cold):
    lengths = itertools.cycle(cycle)
    spin(1)
    # A spin takes as long cold as warm.
    wanted = in_a_plain_loop(lambda: spin(next(lengths)), calls=60)
    mean_or_refused(lambda: spin(next(lengths)), wanted, cold=cold)


def test_two_batch_sizes_in_turn():
    table = cupy.ones(96 << 20, cupy.float32)  # either batch is several times L2
    batches = itertools.cycle([table[: 56 << 20], table])

    def step():
        batch = next(batches)
        cupy.negative(batch, out=batch)

    step(), step()
    mean_or_refused(step, in_a_plain_loop(step, calls=60))


def test_a_kernel_that_grows_with_one_grid(spin):
    calls = itertools.count()
    spin(1)
    with pytest.raises(Untimeable, match=r"at first and .* later.*`setup`"):
        measure(lambda: spin(100 + next(calls) // 4))


def test_a_host_stall_that_recurs(spin):
    calls = itertools.count(1)

    def step():
        if next(calls) % 100 == 0:
            end = time.perf_counter() + 0.01
            while time.perf_counter() < end:  # a sleep would last as long as the host likes
                pass
        spin(40)

    spin(1)
    result = measure(step, rivals={"steady": lambda: spin(60)})
    assert result.figures["micros"] == pytest.approx(41, abs=2)
    assert result.figures["wall_micros"] == pytest.approx(in_a_plain_loop(step, calls=1500), rel=0.15)
    assert "so slower" in str(result)


def test_a_step_that_returns_its_input():
    given = cupy.arange(1 << 26, dtype=cupy.float32)
    wanted = 2 * given
    result = measure(lambda: (2 * given, given), check=lambda both: bool((both[0] == wanted).all()))
    assert result.verified
    assert bool((2 * given == wanted).all())
    assert_true_to_the_loop(result, lambda: 2 * given, calls=50)


@pytest.mark.parametrize("optimizer", ["AdamW", "SGD"])
def test_a_training_step(torch, optimizer):
    layers, batch = torch.nn.Linear(4096, 4096, device="cuda"), torch.randn(1024, 4096, device="cuda")
    updates = getattr(torch.optim, optimizer)(layers.parameters(), 1e-4)

    def step():
        layers(batch).square().mean().backward()
        updates.step()
        updates.zero_grad()

    assert_true_to_the_loop(measure(step), step)
    assert layers.weight.abs().max() < 1


def test_a_burst_and_the_sustained_figure(a):
    burst, sustained = (measure(lambda: a @ a, sustained=sustained) for sustained in (False, True))
    assert_true_to_the_loop(sustained, lambda: a @ a, calls=1500)
    assert sustained.seconds > burst.seconds
    assert "This is a burst" in str(burst)


@pytest.fixture(scope="module")
def llama(torch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 8, "num_key_value_heads": 8}
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    return model.to(torch.bfloat16).requires_grad_(False).eval(), torch.randint(32000, (2, 4096), device="cuda")


def test_a_models_prefill(llama):
    model, tokens = llama
    result = measure(lambda: model(tokens))
    assert_true_to_the_loop(result, lambda: model(tokens), calls=3)
    assert sum(one.seconds for one in result.kernels) == pytest.approx(result.seconds, rel=0.1)
    assert "host" not in str(result).splitlines()[0]


@pytest.mark.parametrize("grows", [True, False])
def test_a_models_decode(torch, llama, grows):
    model, tokens = llama
    cache = model(tokens).past_key_values

    def decode(cache=cache):
        return model(tokens[:, :1], past_key_values=cache)

    def rewind():
        return grows or cache.crop(4096 - cache.get_seq_length())

    result = measure(decode, setup=None if grows else rewind)
    assert result.figures["wall_micros"] == pytest.approx(in_a_plain_loop(lambda: (rewind(), decode()), 3), rel=0.4)
    assert "The host is the limit" in str(result)
    rewind()
    decode(copy.deepcopy(cache))  # cuDNN waits for the GPU when it first meets a length
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(200_000_000)  # so that the host is a whole call ahead
    start.record(), decode(), stop.record(), stop.synchronize()
    gaps = start.elapsed_time(stop) * 1e3 - result.figures["micros"]
    assert 0 < gaps < 3 * sum(one.count for one in result.kernels)


def test_a_copy_that_fills_the_link_is_not_taken_for_another_process():
    pinned, on_card = cupy.cuda.alloc_pinned_memory(16 << 20), cupy.empty(16 << 20, cupy.uint8)
    result = measure(lambda: on_card.data.copy_from_host_async(pinned.ptr, on_card.nbytes), moved=on_card.nbytes)
    assert 1 < result.figures["gb_per_s"] < 500
