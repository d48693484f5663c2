"""The op's designs and launches, which need neither a card nor PyTorch."""

import ctypes
import itertools
import multiprocessing
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from gpuprobe._linear_launch import design_for, token_range
from gpuprobe.harness.build.compile import include_options
from gpuprobe.probes.gemm._ladder import LARGEST_SIDE
from gpuprobe.probes.gemm._matrices import Problem
from gpuprobe.probes.gemm.sm90._tuning import shortlist
from tests.torch_op import on_stand_in
from tools.lock.stand_in import CARDS

HOPPER = CARDS[0]


def ranges(up_to):
    counts = token_range(1)
    while counts.start <= up_to:
        yield counts
        counts = token_range(counts.stop)


def test_the_ranges_cover_every_count_once_and_are_narrow():
    every = list(ranges(LARGEST_SIDE))
    assert (every[0].start, every[-1][-1], len(every)) == (1, LARGEST_SIDE, 64)
    assert all(one.stop == after.start for one, after in itertools.pairwise(every))
    assert all(len(one) <= max(8, one.start / 4) for one in every)
    assert all(token_range(count) == one for one in ranges(1 << 16) for count in one)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "layer",
    [
        Problem("bf16", 1, 4096, 14336),
        Problem("f16", 1, 18944, 3584, "bias-gelu"),
        Problem("bf16", 1, 136, 4104, "bias"),
    ],
    ids=lambda layer: f"{layer.n}x{layer.k}",
)
def test_one_kernel_serves_every_count_of_a_range(layer):
    for counts in ranges(4096):
        design = design_for(replace(layer, m=counts[0]), HOPPER)
        built = repr(design.kernels(replace(layer, m=counts[-1])))
        assert not design.sums_in("kernel")
        for problem in (replace(layer, m=count) for count in counts):
            stages = design.stage_count(problem, HOPPER)
            assert repr(design.kernels(problem)) == built, problem
            assert stages > 1, problem
            assert design.layout(problem).size(stages) <= HOPPER.shared_per_block, problem


@pytest.mark.parametrize(("m", "n", "k"), [(1, 8, 8), (128, 4096, 5120), (100, 256, 2048), (65, 24, 65536)])
def test_few_tokens_read_the_weights_once_and_fetch_none_early(m, n, k):
    design = design_for(Problem("bf16", m, n, k, "bias"), HOPPER)
    assert (design.streams_weights, design.prefetched) == (True, 0)


def test_every_tile_sums_in_one_order_where_the_probes_would_not():
    layer = Problem("bf16", 4096, 4096, 4096, "bias")
    assert shortlist(layer, HOPPER, True)[0].turns_back
    assert not design_for(layer, HOPPER).turns_back


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """Calls a function in another process, since one keeps the first libcuda that it loads."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    library, source = tmp_path_factory.mktemp("driver") / "libcuda.so.1", Path(__file__).with_name("driver.c")
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", *include_options(), "-o", library, source]
    subprocess.run(command, check=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), ctypes.CDLL, (str(library),)) as pool:
        yield lambda function, *args: pool.submit(function, *args).result()


@pytest.mark.exhaustive
def test_a_launch_has_the_bytes_of_the_probes_own(stand_in):
    layers = [
        (on_stand_in.SMALL, 0),
        (Problem("f16", 100, 28672, 4096), 64),
        (Problem("bf16", 100, 4096, 14336), 0),
        (Problem("bf16", 3900, 4096, 4096, "bias-gelu"), 8),
    ]
    designs, ours, theirs = zip(*(stand_in(on_stand_in.both_launches, *layer) for layer in layers), strict=True)
    assert ours == theirs
    assert all(one["stream"] == 77 and sum(map(bool, one["arguments"])) > 40 for one in ours)
    assert {design.swapped for design in designs} == {True, False}
    assert {design.cluster > 1 for design in designs} == {True, False}


@pytest.mark.exhaustive
def test_a_range_loads_one_kernel(stand_in):
    layer = replace(on_stand_in.SMALL, epilogue="none")
    assert stand_in(on_stand_in.modules_loaded_by, layer, [12]) == 1
    assert stand_in(on_stand_in.modules_loaded_by, layer, range(9, 17)) == 0


@pytest.mark.exhaustive
def test_a_kernel_first_met_in_a_capture_is_loaded_and_the_mode_restored(stand_in):
    assert stand_in(on_stand_in.modules_loaded_in_a_capture) == (1, 0)


QUERIES, KEYS = on_stand_in.SMALL, replace(on_stand_in.SMALL, n=1024)
X, WEIGHT, BIAS, OUT, FREE, SPARE = (place << 30 for place in range(1, 7))
FIRST, SECOND, OUT_BYTES = (QUERIES, X, WEIGHT, BIAS, OUT), (KEYS, X, WEIGHT, BIAS, FREE), 2 * QUERIES.m * QUERIES.n


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("calls", "is_independent"),
    [
        pytest.param([SECOND], True, id="a sibling"),
        pytest.param([(KEYS, X, WEIGHT, 0, OUT + OUT_BYTES)], True, id="it writes just past the first"),
        pytest.param([SECOND, (KEYS, X, WEIGHT, 0, SPARE)], True, id="a third"),
        pytest.param([(KEYS, OUT + OUT_BYTES - 16, WEIGHT, 0, FREE)], False, id="its input was written"),
        pytest.param([(KEYS, X, OUT - 2 * KEYS.n * KEYS.k + 16, 0, FREE)], False, id="its weights were"),
        pytest.param([(KEYS, X, WEIGHT, OUT, FREE)], False, id="its bias was"),
        *(pytest.param([(KEYS, FREE, SPARE, 0, at + 16)], False, id="it writes what is in use") for at in FIRST[1:]),
        pytest.param([SECOND, (KEYS, OUT, WEIGHT, 0, SPARE)], False, id="a third reads the first's result"),
        pytest.param(["other", SECOND], False, id="another kernel is between"),
        pytest.param([2, SECOND], False, id="another capture"),
        pytest.param([SECOND, 0, (KEYS, X, WEIGHT, 0, SPARE)], False, id="the capture has ended"),
    ],
)
def test_only_a_captured_launch_that_shares_nothing_written_skips_its_wait(stand_in, calls, is_independent):
    found = stand_in(on_stand_in.independent_launches, FIRST, *calls)
    assert (found[0], found[-1]) == (False, is_independent)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("device", "current"), [(0, None), (0, 0), (1, 0), (0, 1)])
def test_a_launch_goes_to_the_tensors_card_whichever_is_current(stand_in, device, current):
    assert stand_in(on_stand_in.launch_in_a_new_thread, device, current) == (device, True)


@pytest.mark.exhaustive
def test_a_failed_launch_is_raised(stand_in):
    message = "gpuprobe.torch could not launch its kernel: CUDA_ERROR_LAUNCH_FAILED"
    assert stand_in(on_stand_in.failed_launch) == (message, 0)


@pytest.mark.exhaustive
def test_a_kernel_that_cannot_be_built_warns_once_and_gives_no_launch(stand_in):
    message = "gpuprobe.torch is using F.linear: NVRTC is not installed"
    assert stand_in(on_stand_in.without_a_compiler) == ([None, None], [message], 0)
