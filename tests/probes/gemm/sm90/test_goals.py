"""The table of goals, with made-up figures and a made-up DeepGEMM; and the kept runs behind the README's table."""

import lzma
from contextlib import suppress
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from gpuprobe.harness.errors import UsageError
from gpuprobe.harness.records import Case, Description, Figure, Metric
from gpuprobe.harness.store.database import Store
from gpuprobe.probes.gemm.sm90 import gemm
from tools.gemm import decoders, deepgemm, goals, page
from tools.gemm.table import store_each
from tools.kept import kept_store
from tools.lock.libraries import stand_in_libraries
from tools.lock.stand_in import CARDS, StandInGpu

OF_THE_PROBE = {"vs_cublaslt": 1.12, "card_joules": 2.0, "cublas_card_joules": 2.4, "heuristic_card_joules": 2.2}
OF_THE_PROBE["vs_cublaslt_serial"] = 1.01
OF_DEEPGEMM = {"vs_deepgemm": 1.04, "deepgemm_card_joules": 2.1}
BUNDLE = {
    "device": {"static": {"device_name": "card", "gpu_uuid": "1"}},
    "software": {"driver": "2", "cuda_runtime": "3", "host": "private"},
}
DRAWN = goals.Draw(7, 6, "warm")


@pytest.fixture
def measure(monkeypatch, tmp_path):
    """Gives the mean and the verdict of each row."""

    def measure(*, installed=True, fails=lambda params: False, dies=lambda params: False):
        def each(cases, values):
            for one in cases:
                if dies(one):
                    raise KeyboardInterrupt
                yield Case(
                    one, "failed" if fails(one) else "ok", figures={name: Figure(values[name]) for name in values}
                )

        def store(cases, values, label, db):
            about = Description("", metrics=tuple(Metric(name, "") for name in values))
            store_each(each(cases, values), "any", about, BUNDLE, label, Path(db))

        def decode(command, **_):
            steps = decoders.cases(DRAWN.seed, decoders.STEP, decoders.BARE_STEP)
            store([*steps[:: len(steps) // 2], *decoders.cases(0, *decoders.CALLS)], {"vs_pytorch": 0.7}, *command[-2:])

        monkeypatch.setattr(goals, "find_spec", lambda name: installed)
        monkeypatch.setattr(goals, "subprocess", MagicMock(run=decode))
        monkeypatch.setattr(goals, "stored", lambda own, *place: store(map(vars, own), OF_THE_PROBE, *place))
        monkeypatch.setattr(deepgemm, "is_installed", lambda: installed)
        monkeypatch.setattr(
            deepgemm, "measure", lambda own, *place: store(map(vars, own), OF_THE_PROBE | OF_DEEPGEMM, *place)
        )
        with suppress(KeyboardInterrupt):
            goals.measure(DRAWN, tmp_path / "goals.db")
        lines = page.table(page.last_runs(Store(tmp_path / "goals.db"))).splitlines()[4:]
        return [(cells[2], cells[-1]) for cells in (line[2:-2].split(" | ") for line in lines)]

    return measure


def test_each_goal_is_held_against_its_strongest_rival(measure):
    assert measure() == [
        *(("0.700", "incomplete"), ("", "not measured"), ("0.700", "met")),
        *(("1.120", "missed"), ("1.120", "met"), ("1.010", "")),
        *(("1.040", "missed"), ("1.120", ""), ("1.050", "")),
        *(("1.120", "met"), ("1.040", "missed"), ("1.120", "")),
    ]


def test_no_goal_is_met_without_its_rival_or_with_a_case_that_failed(measure):
    found = measure(installed=False, fails=vars(goals.gemm_cases(DRAWN)[1][0]).__eq__)
    assert found[0] == found[2] == found[6] == found[10] == ("", "not measured")
    assert (found[8], found[9]) == (("1.100", ""), ("1.120", "incomplete"))


def test_a_table_that_was_cut_short_keeps_its_own_cases_and_takes_none_of_an_earlier_one(
    measure, monkeypatch, tmp_path
):
    measure()
    found = measure(dies=vars(goals.gemm_cases(DRAWN)[2][1]).__eq__)
    assert (found[6], found[10]) == (("", "not measured"), ("1.040", "incomplete"))
    readme = page.README.read_text()
    for name in ("KEPT", "PAGE", "README"):
        monkeypatch.setattr(page, name, tmp_path / name)
    page.README.write_text(readme)
    page.write(tmp_path / "goals.db")
    assert all(
        "| Block-scaled FP8, over DeepGEMM | 1 of 2 | 1.040 |" in one.read_text() for one in (page.PAGE, page.README)
    )
    assert b"private" not in lzma.decompress(page.KEPT.read_bytes())


def test_a_database_with_no_table_is_refused(tmp_path):
    store_each([], "any", Description(""), BUNDLE, "goals", tmp_path / "other.db")
    with pytest.raises(UsageError, match="has no table of goals"):
        page.write(tmp_path / "other.db")


def test_the_page_and_the_readme_say_what_the_kept_runs_do():
    with kept_store(page.KEPT) as store:
        runs, readme = page.last_runs(store), page.README.read_text()
    assert readme == page.with_headline(readme, runs), "run `make recorded`"
    assert page.with_headline(readme.replace("| geometric mean |", "| mean |"), runs) == readme  # so it is written
    assert page.PAGE.read_text() == page.page(runs), "run `make recorded`"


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
