"""How often `compare` fails a set-up against itself, in more simulations than the tests have time for."""

import numpy as np
import pytest

from gpuprobe.reports.compare.judge import judge
from tests.compare.simulation import NOISES, draw, fails, frame, spells, suite


def wild(rng):
    spreads = np.resize(NOISES, 500)
    return frame(draw(rng, spreads)), frame(draw(rng, spreads)), np.full(len(spreads), 0.01)


@pytest.mark.parametrize(("sides", "comparisons"), [(suite, 300), (wild, 600), (spells, 600)])
def test_identical_set_ups_pass_99_times_in_100(sides, comparisons):
    rng = np.random.default_rng(0)
    failed = sum(fails(judge(*sides(rng)).rows) for _ in range(comparisons))
    print(f"{sides.__name__}: {failed} of {comparisons} do not pass")
    assert failed <= comparisons / 100
