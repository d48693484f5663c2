"""The sampler's calls and buffers, against a stand-in in C++ that reads them through the real headers."""

import itertools
import shutil
from functools import partial
from types import SimpleNamespace

import pytest

from gpuprobe.harness.cupti import library, pc_sampling
from gpuprobe.harness.gpu import cupy_gpu
from gpuprobe.harness.measuring.backend import Launching

pytestmark = [pytest.mark.exhaustive, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]
WHOLE = "attach subscribe listen enable configure start launch stop disable unsubscribe detach "


def test_every_sample_is_read_once_with_its_cubin_and_cupti_is_detached(cupti):
    ((symbol, cubin, stalls),) = pc_sampling.sample(partial(cupti.launch, 1), 11)
    assert (symbol, cubin) == ("kernel", b"c\0ubin")
    assert stalls == {16 * place: {"wait": 8} for place in range(5000)}
    assert cupti.calls_made().decode() == WHOLE


def test_cupti_is_detached_when_the_users_function_raises(cupti):
    with pytest.raises(ZeroDivisionError):
        pc_sampling.sample(lambda: (cupti.launch(1), 1 / 0), 11)
    assert cupti.calls_made().decode() == WHOLE


@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        ("enable", "cuptiPCSamplingEnable: refused"),
        ("configure", "SetConfigurationAttribute: refused"),
        ("start", "cuptiPCSamplingStart: refused"),
        ("reasons", "no stall reasons"),
        ("overflow", "faster than CUPTI could keep"),
        ("drop", "faster than CUPTI could keep"),
        ("endless", "did not come to an end"),
    ],
)
def test_trouble_is_named_and_leaves_cupti_detached(cupti, trouble, said):
    cupti.reset(trouble.encode())
    with pytest.raises(library.CuptiError, match=said):
        pc_sampling.sample(partial(cupti.launch, 1), 11)
    assert cupti.calls_made().decode().endswith(f"{'disable ' * (trouble != 'enable')}unsubscribe detach ")


@pytest.fixture
def gpu(cupti, monkeypatch):
    """The real class without its card, whose clock gains 0.03 s at each reading."""
    monkeypatch.setattr(cupy_gpu, "time", SimpleNamespace(perf_counter=itertools.count(0, 0.03).__next__))
    gpu = object.__new__(cupy_gpu.CupyGpu)
    gpu.stream, gpu._counters = 0, None
    return gpu


def test_the_card_traces_the_step_alone_and_then_samples_it_with_its_set_up_again_and_again(cupti, gpu):
    for _ in range(2):
        cupti.reset(b"")
        call, (samples,) = gpu.sample([partial(cupti.launch, 7)], partial(cupti.launch, 1), Launching(), 3, 11)
        assert [(one.kind, one.grid) for one in call.work] == [("kernel", (7, 1, 1))]
        assert (samples.cubin, len(samples.stalls)) == (b"c\0ubin", 5000)
        assert cupti.calls_made().decode() == f"attach {'launch ' * 4}detach " + WHOLE.replace("launch ", "launch " * 6)


def test_calls_that_are_slow_on_the_host_are_sampled_for_a_tenth_of_a_second(cupti, gpu):
    gpu.sample([partial(cupti.launch, 7)], None, Launching(), 200, 11)
    assert cupti.calls_made().decode().endswith(WHOLE.replace("launch ", "launch " * 4))
