"""The benchmark of a decode step, on tiny layers with the CPU for a card and a clock that is told the times."""
# ruff: noqa: E402

import pytest

torch = pytest.importorskip("torch")

import gpuprobe.torch
from gpuprobe.harness.errors import Unsupported
from tools.gemm import decode, decoders


@pytest.fixture(autouse=True)
def _tiny(monkeypatch):
    monkeypatch.setattr(decode, "MODELS", dict.fromkeys(decode.MODELS, decode.Sizes(128, 16, 16, 2, True)))
    monkeypatch.setattr(decode, "HEAD", 8)
    monkeypatch.setattr(decode, "LAYERS", 2)
    monkeypatch.setattr(decode, "CACHED_TOKENS", 4)
    monkeypatch.setattr(decode, "captured", lambda call: (call, call()))
    monkeypatch.setattr(decode, "gpu_seconds", lambda call: 4 if type(call.args[0][0].q) is torch.nn.Linear else 3)
    monkeypatch.setattr(decode, "host_seconds", lambda call: 8 if call.func is decode.linear else 5)


def test_each_case_holds_pytorchs_time_over_ours(launches):
    steps, calls = list(decode.step_cases(1, "cpu")), list(decode.call_cases("cpu"))
    assert [one.params for one in steps] == decoders.cases(1, decoders.STEP, decoders.BARE_STEP)
    assert [one.params for one in calls] == decoders.cases(1, *decoders.CALLS)
    assert [one.figures["vs_pytorch"].value for one in (*steps, *calls)] == [4 / 3] * 48 + [5 / 8] * 4
    assert {one.m for one in launches} == {one.params["tokens"] for one in steps}


def test_a_fallback_is_not_timed_as_ours():
    for cases in (decode.step_cases(1, "cpu"), decode.call_cases("cpu")):
        with pytest.raises(Unsupported, match="nothing of ours"):
            next(cases)


def test_a_wrong_step_gives_no_figure(launches, monkeypatch):
    right = gpuprobe.torch.linear
    monkeypatch.setattr(gpuprobe.torch, "linear", lambda *operands: 1.03 * right(*operands))
    case = next(decode.step_cases(1, "cpu"))
    assert (case.status, case.figures) == ("failed", {})
