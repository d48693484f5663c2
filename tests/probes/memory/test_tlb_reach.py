"""The ring's shape, the checks against a model of the kernels, and the findings."""

import numpy as np
import pytest

from gpuprobe.harness.spec import Unsupported, WrongOutput
from gpuprobe.probes.memory.tlb_reach import SPANS, UNROLL, Case, line_count
from tests.cards.models import A100_SLICE, B200, H100, RTX_3060, trial_on
from tests.probes.made_up import checked_trial, findings_of


def ring(short=""):
    """The kernel named `short` makes a trip too few."""

    def model(kernel, grid, block, span, lines, cell, stride, *more):
        assert lines * cell * 128 == span.nbytes
        if kernel.entry == "link":
            return
        at = more[1] if kernel.entry == "gather" else np.zeros(1, np.uint32)
        for _ in range((more[0] - (kernel.entry == short)) * UNROLL):
            at = (at + stride) % lines
        if kernel.entry == "gather":
            more[2][:] = at.sum(1)
        else:
            more[1][:] = at

    return model


@pytest.mark.parametrize(("short", "what"), [("gather", "sums of last lines"), ("chase", "last line")])
def test_both_kernels_must_follow_every_link(short, what, gpu):
    checked_trial("tlb-reach", gpu, ring(), mib=24)
    with pytest.raises(WrongOutput, match=f"^{what}:"):
        checked_trial("tlb-reach", gpu, ring(short), mib=24)


@pytest.mark.parametrize("card", [A100_SLICE, RTX_3060, H100, B200], ids=lambda card: card.name)
def test_the_lines_fit_l2_well_and_divide_the_smallest_span(card):
    line_bytes = 128 * line_count(card)
    assert line_bytes <= card.l2_bytes / 6
    assert (min(SPANS) << 20) % line_bytes == 0


def test_a_span_that_the_card_lacks_is_unsupported():
    with pytest.raises(Unsupported, match="nine tenths"):
        trial_on(H100, "tlb-reach", mib=96 << 10)


def test_a_span_that_others_have_taken_is_unsupported(gpu):
    def zeros(shape, dtype):
        raise MemoryError

    gpu.zeros = zeros
    with pytest.raises(Unsupported, match="free"):
        checked_trial("tlb-reach", gpu, ring(), mib=8)


def findings(slowing, cases=()):
    return findings_of(
        "tlb-reach", lambda case: {"cycles": 280 * slowing(case.mib), "loads_per_ns": 200 / slowing(case.mib)}, cases
    )


def test_the_reach_is_the_last_span_before_the_step():
    found = findings(lambda mib: 4 if mib > 8192 else 1 + mib % 3 / 200)
    assert "within 8 GiB" in found["scattered_rate"]
    assert "up to 8 GiB, and 1120 across 96 GiB" in found["latency"]


def test_each_level_past_the_reach_is_named():
    found = findings(lambda mib: 1 if mib <= 256 else 2 if mib == 512 else 4 if mib <= 65536 else 20)
    assert "rate to 50% across 512 MiB, then 25% across 64 GiB, then 5% across 96 GiB." in found["scattered_rate"]


def test_a_small_step_in_latency_is_named():
    assert "up to 256 MiB, and 291 across" in findings(lambda mib: 1.04 if mib > 256 else 1)["latency"]


def test_a_flat_curve_shows_no_limit():
    assert "over every span up to 96 GiB" in findings(lambda mib: 1)["scattered_rate"]


def test_one_span_shows_nothing():
    assert findings(lambda mib: 1, [Case(1024)]) == {}
