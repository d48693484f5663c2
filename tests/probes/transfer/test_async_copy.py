"""The probe's check and its findings."""

import numpy as np
import pytest

from gpuprobe.harness.errors import WrongOutput
from tests.probes.made_up import checked_trial, findings_of

NAME = "async-copy"


def kernel_that(*, reads=lambda visits: visits, skips=0):
    def model(kernel, grid, block, tiles, visits, factor, multiplies, sums):
        words = tiles.reshape(visits, grid, -1, block)[reads(np.arange(visits))]
        for _ in range(multiplies - skips):
            words *= np.uint32(factor)
            words += np.uint32(1)
        sums[:] = words.sum(axis=(0, 2), dtype=np.uint32)

    return model


@pytest.mark.parametrize(("multiplies", "blocks"), [(0, 1), (8, 3)])
def test_the_check_passes_the_right_sums(gpu, multiplies, blocks):
    trial = checked_trial(NAME, gpu, kernel_that(), multiplies=multiplies, blocks=blocks)
    assert trial.moved > 8 * gpu.card.l2_bytes


@pytest.mark.parametrize("fault", [{"reads": lambda visits: visits - 2 * (visits == 9)}, {"skips": 4}])
def test_the_check_fails_one_stale_stage_or_less_arithmetic(gpu, fault):
    with pytest.raises(WrongOutput):
        checked_trial(NAME, gpu, kernel_that(**fault), multiplies=8)


def test_findings_when_stages_copies_and_blocks_all_pay():
    def figures(case):
        useful = min(case.stages, 6 if case.copy == "tma" else 3) if case.multiplies < 64 else 1
        return {"gb_per_s": {"plain": 200, "cp.async": 300, "tma": 330}[case.copy] * useful * case.blocks}

    found = findings_of(NAME, figures)
    assert found["stages"].startswith(
        "Give cp.async 3 stages: 900 GB/s, against 300 with one. Give TMA 6 stages, the m"
    )
    assert found["against_plain_loads"].startswith("Prefer cp.async to holding the next tile in registers")
    assert found["tma_against_cp_async"].startswith("Prefer TMA")
    assert found["more_blocks"].startswith("More blocks on an SM also hide")
    assert "3.00x as fast with 8 multiply-adds a word, and as fast with 64" in found["by_arithmetic"]


def test_findings_when_the_differences_are_noise():
    found = findings_of(NAME, lambda case: {"gb_per_s": 1000 + case.stages + case.blocks + 5 * (case.copy != "plain")})
    assert found["stages"].startswith(
        "More than one stage gains cp.async nothing. More than one stage gains TMA nothing"
    )
    assert found["against_plain_loads"].startswith("If two stages are enough, plain loads")
    assert found["tma_against_cp_async"].startswith("TMA gains no speed")
    assert found["more_blocks"].startswith("More blocks on an SM do not help")
    assert "x as fast" not in " ".join(found.values())
