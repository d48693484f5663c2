"""The benchmark of a decode step, on tiny layers with the CPU for a card and a clock that is told the times."""
# ruff: noqa: E402

import pytest

torch = pytest.importorskip("torch")

import gpuprobe.torch
from gpuprobe.harness.errors import Unsupported, WrongOutput
from tools.gemm import decode


@pytest.fixture(autouse=True)
def _tiny(monkeypatch):
    monkeypatch.setattr(decode, "MODELS", dict.fromkeys(decode.MODELS, decode.Sizes(128, 16, 16, 2, True)))
    monkeypatch.setattr(decode, "HEAD", 8)
    monkeypatch.setattr(decode, "LAYERS", 2)
    monkeypatch.setattr(decode, "CACHED_TOKENS", 4)
    monkeypatch.setattr(decode, "captured", lambda call: (call, call()))
    monkeypatch.setattr(decode, "gpu_seconds", lambda call: 4 if type(call.args[0][0].q) is torch.nn.Linear else 3)
    monkeypatch.setattr(decode, "host_seconds", lambda call: 8 if call.func is decode.linear else 5)


def test_the_rows_hold_pytorchs_time_over_ours(launches):
    cells = [line.strip("| ").split(" | ") for line in decode.rows(1, "cpu")]
    assert [one[1:4] for one in cells] == [["24 of 24", "1.333", "1.333"]] * 2 + [["4 of 4", "0.625", "0.625"]]
    assert [one[5:] for one in cells] == [["1.10; worst 1", "met"], [], ["worst 0.667", "missed"]]
    assert {one.m for one in launches} == {count for counts in decode.drawn(1).values() for count in counts}


def test_a_fallback_is_not_timed_as_ours():
    with pytest.raises(Unsupported, match="nothing of ours"):
        list(decode.rows(1, "cpu"))


def test_a_wrong_step_gives_no_row(launches, monkeypatch):
    right = gpuprobe.torch.linear
    monkeypatch.setattr(gpuprobe.torch, "linear", lambda *operands: 1.03 * right(*operands))
    with pytest.raises(WrongOutput):
        next(decode.rows(1, "cpu"))


def test_nor_is_a_fallback_timed_for_the_hosts_row(monkeypatch):
    monkeypatch.setattr(decode, "drawn", lambda seed: {})
    monkeypatch.setattr(decode, "row", lambda *_: "")
    with pytest.raises(Unsupported, match="nothing of ours"):
        list(decode.rows(1, "cpu"))
