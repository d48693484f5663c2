from types import SimpleNamespace

import pytest

from gpuprobe.harness.calls import Call, Work, require_repeats, require_same_work, unevenness
from gpuprobe.harness.errors import Untimeable
from gpuprobe.harness.gpu.timers import _mean_in_batch
from gpuprobe.harness.records import Launched


def kernel(start=0, end=200_000, name="spin", blocks=1):
    return Work(start, end, 0, 7, name, (blocks, 1, 1), (32, 1, 1), 16)


ONE, NONE = Call((kernel(),)), Call(())


def test_overlapping_work_counts_once_and_gaps_not_at_all():
    assert Call((kernel(0, 100), kernel(20, 60), kernel(50, 130), kernel(1000, 1010))).seconds == 140e-9


def test_kernels_are_counted_by_name_and_shape_and_copies_are_left_out():
    work = kernel(name="_Z4normILi256EEvPf"), kernel(5, 9, "_Z4normILi256EEvPf"), Work(9, 10, 0, 7, "copy of 4 bytes")
    assert Call(work).launched() == (Launched("norm<256>(float*)", 2, (1, 1, 1), (32, 1, 1), 16),)


@pytest.mark.parametrize(
    ("calls", "reason"),
    [
        ([NONE] * 4, "no work in 4 calls"),
        ([NONE, NONE, ONE, NONE], "only some calls: 3 of 4"),
        ([ONE, Call((kernel(), kernel()))], "1 to 2 GPU operations"),
        ([ONE, Call((kernel(name="cheap"),))], "only some run cheap"),
        ([ONE, Call((kernel(blocks=2),))], "in that shape"),
        ([Call((kernel(),), other_device=True)] * 2, "another GPU"),
    ],
)
def test_calls_that_differ_have_no_one_time(calls, reason):
    require_same_work([ONE, Call((kernel(7, 190_000),))])
    with pytest.raises(Untimeable, match=reason):
        require_same_work(calls)


def test_a_batch_must_be_so_many_typical_calls():
    require_repeats(ONE, Call((kernel(),) * 3), 3)
    for batch in (Call((kernel(),) * 4), Call((kernel(),) * 3, other_stream=True)):
        with pytest.raises(Untimeable, match="only some calls"):
            require_repeats(ONE, batch, 3)


def test_a_kernel_that_skips_its_work_shows_in_its_time():
    assert "from 2.0 to 200.0 us" in unevenness([ONE, Call((kernel(0, 2000),))])
    assert "to 900.0 us" in unevenness([ONE, ONE], mean_in_batch=900e-6)
    assert not unevenness([ONE, Call((kernel(0, 150_000),))])
    assert not unevenness([Call((kernel(0, 1000),)), Call((kernel(0, 4000),))])


def test_a_timer_with_no_batch_still_looks_at_one_call():
    made = []
    trace = SimpleNamespace(take=lambda: Call((kernel(),) * len(made)))
    assert _mean_in_batch(lambda: made.append(1), ONE, trace, 0) == ONE.seconds
