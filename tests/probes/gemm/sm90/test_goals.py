"""The table of goals, with made-up figures and a made-up DeepGEMM."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from gpuprobe.harness.records import Case, Figure
from gpuprobe.probes.gemm.sm90 import gemm
from tools.gemm import deepgemm, goals
from tools.lock.libraries import stand_in_libraries
from tools.lock.stand_in import CARDS, StandInGpu

OF_THE_PROBE = {"vs_cublaslt": 1.12, "card_joules": 2.0, "cublas_card_joules": 2.4, "heuristic_card_joules": 2.2}
OF_DEEPGEMM = {"vs_deepgemm": 1.04, "deepgemm_card_joules": 2.1}


def rows(monkeypatch, *, installed, fails=lambda case: False):
    def measured(cases, values):
        figures = {name: Figure(value) for name, value in values.items()}
        return [Case(vars(one), "failed" if fails(one) else "ok", figures=figures) for one in cases]

    info = SimpleNamespace(device="card", driver="1")
    monkeypatch.setattr(goals, "stored", lambda own, *_: SimpleNamespace(info=info, cases=measured(own, OF_THE_PROBE)))
    monkeypatch.setattr(deepgemm, "is_installed", lambda: installed)
    monkeypatch.setattr(deepgemm, "measured", lambda own: measured(own, OF_THE_PROBE | OF_DEEPGEMM))
    cells = [line[2:-2].split(" | ") for line in goals.table(7, 30, "warm", None).splitlines()[4:]]
    return [(one[2], one[-1]) for one in cells]


def test_each_goal_is_held_against_its_strongest_rival(monkeypatch):
    assert rows(monkeypatch, installed=True) == [
        *(("1.120", "missed"), ("1.120", "met")),
        *(("1.040", "missed"), ("1.120", ""), ("1.050", "")),
        *(("1.120", "met"), ("1.040", "missed"), ("1.120", "")),
    ]


def test_no_goal_is_met_without_its_rival_or_with_a_shape_missing(monkeypatch):
    first = goals.goals(7, 30, "warm", False)[5].cases[0]
    found = rows(monkeypatch, installed=False, fails=lambda case: case == first)
    assert found[2] == found[6] == ("", "not measured")
    assert (found[4], found[5]) == (("1.100", ""), ("1.120", "incomplete"))


@pytest.mark.parametrize("axes", [{"mode": "sustained"}, {"dtype": "e4m3", "scales": "block"}], ids=["bf16", "fp8"])
def test_deepgemm_gets_the_same_inputs_and_an_output_of_its_own(monkeypatch, axes):
    monkeypatch.setattr(deepgemm, "_tensor", lambda matrix: MagicMock(matrix=matrix))
    library, case = MagicMock(), gemm.Case(m=24, n=256, k=256, **axes)
    with stand_in_libraries() as libraries:
        gpu = libraries.gpu = StandInGpu(CARDS[0])
        trial, operands = deepgemm.rivalled(library).trial(case, gpu), gemm.operands_of(case, gpu)
        trial.rivals["deepgemm"][0]()
        gpu.take_calls()
        trial.step[0]()
        [ours] = gpu.take_calls()
        trial.check()
    a, b, c = (library.fp8_gemm_nt if operands.scales else library.bf16_gemm_nt).call_args.args
    inputs = (a[0], b[0]) if operands.scales else (a, b)
    assert [one.matrix for one in inputs] == [operands.a, operands.b]
    assert gpu.text(c.matrix.address) not in ours
    assert any(gpu.text(c.matrix.address) in call for call in gpu.take_calls())  # the check reads it
    assert trial.timer.energy == (case.mode == "sustained")


@pytest.mark.parametrize(
    ("installed", "code", "printed", "verdicts"),
    [
        (True, 0, "| step | met |\n", ["met"]),
        (True, 1, "| step | met |\n", ["met", "incomplete"]),
        (True, 1, "", ["not measured"]),
        (False, 0, "| step | met |\n", ["not measured"]),
    ],
)
def test_the_rows_of_pytorch_say_when_some_are_missing(monkeypatch, installed, code, printed, verdicts):
    monkeypatch.setattr(goals, "find_spec", lambda name: installed)
    monkeypatch.setattr(goals.subprocess, "run", lambda *_, **__: SimpleNamespace(returncode=code, stdout=printed))
    assert [line[2:-2].split(" | ")[-1] for line in goals.rows_of_pytorch(7)] == verdicts
