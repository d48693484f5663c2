"""The rule on shapes outside its fit, and the shapes that judge it."""

import tomllib
from types import SimpleNamespace

import pytest

from gpuprobe.harness.records import Figure
from gpuprobe.probes.gemm.sm90._tuning import COSTS_FILE
from tools.gemm import fit, shapes, table


def test_the_committed_coefficients_suit_the_model():
    """This is the fit's own data, so it shows only that the file and the model belong together."""
    assert fit.losses(fit.estimated(fit.load(), tomllib.loads(COSTS_FILE.read_text()))).mean() < 0.035


@pytest.mark.exhaustive
def test_on_shapes_outside_its_fit_the_rule_beats_the_guesses_and_a_race_of_eight_nearly_finds_the_best():
    timings, guesses = fit.load(), tomllib.loads(fit.GUESSES.read_text())
    outside = fit.held_out(timings, guesses)
    assert fit.losses(outside).mean() < 0.04 < fit.losses(fit.estimated(timings, guesses)).mean()
    assert fit.losses(outside, fit.RACED).mean() < 0.008


def test_a_seed_fixes_the_shapes_and_they_span_decode_to_prefill():
    drawn = shapes.draw(7, 60)
    assert drawn == shapes.draw(7, 60) != shapes.draw(8, 60)
    tokens = [m for m, _, _ in drawn]
    assert len(set(drawn)) == 60
    assert min(tokens) <= 2
    assert max(tokens) > 4096
    assert any(m % 8 for m in tokens if m > 16)


def test_the_table_gives_the_geometric_mean_and_names_the_worst_shape():
    def case(kernel, m, ratio):
        figures = {metric: Figure(ratio) for _, metric in table.ROWS}
        return SimpleNamespace(params={"kernel": kernel, "m": m, "n": 8, "k": 8}, status="ok", figures=figures)

    cases = [case(kernel, m, ratio) for kernel in ("tuned", "autotuned") for m, ratio in ((1, 0.5), (2, 8.0))]
    run = SimpleNamespace(
        info=SimpleNamespace(device="card", driver="1"), cases=[*cases, SimpleNamespace(status="failed")]
    )
    text = table.table(run)
    assert "| autotuned | vs_cublaslt | 2 | 2.000 | 1 | 0.500 | 1 x 8 x 8 |" in text
    assert "1 of 5 cases gave no figure." in text
