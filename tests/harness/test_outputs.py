"""A check must be able to fail, and outputs must stay finite: in NumPy, and in PyTorch where it is installed."""

import functools
import itertools
from collections import deque, namedtuple
from dataclasses import make_dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from gpuprobe.api import Untimeable, WrongOutput, measure
from gpuprobe.harness.measuring.users_case import measure_users
from gpuprobe.harness.running.inprocess import subject
from gpuprobe.harness.spec import Timer, Trial, equals
from gpuprobe.harness.spec.resolve import resolved
from tests.scripted import ScriptedGpu


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(subject, "current_gpu", ScriptedGpu)


@pytest.fixture(params=["numpy", "torch"])
def xp(request):
    return pytest.importorskip(request.param)


def asserting(holds):
    assert holds


def failing_the_test(holds):
    holds or pytest.fail("wrong")


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("answer", [bool, asserting, failing_the_test, lambda holds: holds])
def test_a_check_that_can_fail_verifies_and_the_output_is_put_back(xp, answer, dtype):
    x = xp.arange(5, dtype=getattr(xp, dtype))
    holder = SimpleNamespace(out=x * 0)

    def writes():
        holder.out[...] = 2 * x

    assert measure(lambda: 2 * x, check=lambda y: answer((y == 2 * x).all())).verified
    assert measure(lambda: {"a": (x * 0, None)}, check=lambda y: answer((y["a"][0] == 0).all())).verified
    assert measure(lambda: (float(x.sum()), "sum"), check=lambda y: answer(y[0] == 10)).verified
    assert measure(lambda: {"sum": float(x.sum())}, check=lambda y: answer(y["sum"] == 10)).verified
    assert measure(lambda: namedtuple("Out", "sum")(int(x.sum())), check=lambda y: answer(y.sum == 10)).verified
    assert measure(writes, check=lambda: answer((holder.out == 2 * x).all())).verified
    assert (x.tolist(), holder.out.tolist()) == ([0, 1, 2, 3, 4], [0, 2, 4, 6, 8])


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        (lambda x: lambda y: int((y != x).sum()), "no verdict"),
        (lambda x: lambda y: int((y != x).any()), "also passes a spoiled output"),
        (lambda x: lambda y: [(y == x).all(), None][1], "also passes a spoiled output"),
        (lambda x: lambda y: y.shape == x.shape, "also passes a spoiled output"),
        (lambda x: lambda y: (x == x).all(), "also passes a spoiled output"),
        (lambda x: lambda y: (y == y).all(), "also passes a spoiled output"),
        (lambda x: lambda: True, "also passes a spoiled output"),
    ],
)
def test_a_check_that_cannot_fail_verifies_nothing(xp, check, reason):
    x = xp.arange(5, dtype=xp.float32)
    result = measure(lambda: x + 1, check=check(x))
    assert not result.verified
    assert reason in str(result)


def test_a_step_may_return_its_input_beside_its_output(xp):
    x = xp.arange(1.0, 5)
    given, wanted, out = 1 * x, 2 * x, 2 * x

    def writes(count):
        out[:count] = 2 * x[:count]
        return out, x

    for check in (lambda y: (y[0] == wanted).all(), lambda y: (y[0] == wanted).all() and (y[1] == given).all()):
        assert measure(lambda: (2 * x, x), check=check).verified
        assert measure(lambda: writes(4), check=check).verified
        assert not measure(lambda: writes(2), check=check).verified
    assert measure(lambda: (2 * x, x), check=lambda y: (y[0] == 2 * y[1]).all()).verified
    assert measure(lambda: (float(x.sum()), x), check=lambda y: y[0] == 10).verified
    assert not measure(lambda: (2 * x, x), check=lambda y: (y[1] == given).all()).verified
    assert (x.tolist(), out.tolist()) == ([1, 2, 3, 4], [2, 4, 6, 8])


def test_with_no_output_to_spoil_only_a_plain_yes_verifies():
    assert measure(lambda: None, check=lambda: True).verified
    assert "let it answer True" in str(measure(lambda: None, check=lambda: None))


def test_a_count_of_no_errors_is_explained():
    with pytest.raises(WrongOutput, match="answered 0: for a right output it must answer True"):
        measure(lambda: 7, check=lambda out: int(out != 7))


def test_a_check_may_be_blind_to_nan_or_use_the_output_as_indices(xp):
    x = xp.asarray([3.0, 1.0, 2.0])
    assert measure(lambda: x + 1, check=lambda y: not (abs(y - x - 1) > 0.1).any()).verified
    assert measure(x.argsort, check=lambda order: x[order].tolist() == [1, 2, 3]).verified


def test_autograd_and_inference_mode_do_not_notice():
    torch = pytest.importorskip("torch")
    weight = torch.ones(3, requires_grad=True)
    loss = (weight * weight).sum()

    def backward():
        weight.grad = None
        loss.backward(retain_graph=True)

    assert measure(backward, check=lambda: torch.testing.assert_close(weight.grad, 2 * weight)).verified
    assert measure(torch.inference_mode()(lambda: weight * 2), check=lambda y: asserting((y == 2).all())).verified


def test_a_probe_files_check_is_tried_too():
    def measured(check):
        gpu = ScriptedGpu()
        out = gpu.output(4, np.float32)
        trial = Trial(lambda: out.fill(2), check(out), lambda timed: {})
        return measure_users({}, resolved(trial, gpu, ()), gpu)

    assert measured(lambda out: equals(out, 2)).verified
    assert not measured(lambda out: lambda: [out == 2, None][1]).verified


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("returns", [True, False])
def test_an_output_that_overflows_needs_a_setup(xp, returns):
    x = xp.ones(4, dtype=xp.float32)

    def step():
        x[...] *= 1e10
        return x + 1 if returns else None

    def reset():
        x[...] = 1

    with pytest.raises(Untimeable, match=r"stopped being finite, and now holds infinity.*`setup`"):
        measure(step)
    reset()
    with pytest.raises(Untimeable, match="rival other: its output stopped"):
        measure(lambda: None, rivals={"other": step})
    assert measure(step, setup=reset).seconds


def test_outputs_that_were_never_finite_or_are_zero_are_timed(xp):
    x = xp.ones(4)
    assert "NaN" not in str(measure(lambda: x * -np.inf))
    assert "holds NaN from the first call on" in str(measure(lambda: x * np.nan))
    assert "holds infinity from the first call on" in str(measure(lambda: x * np.inf))
    assert "all zeros" in str(measure(lambda: x * 0))


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid")
@pytest.mark.parametrize("dtype", ["float16", "complex64"])
@pytest.mark.parametrize("holder", ["slots", "deque", "cycle", "method"])
def test_an_overflow_is_found_wherever_the_array_is_held(xp, holder, dtype):
    x = xp.ones(4, dtype=getattr(xp, dtype))
    held, fetch = {
        "slots": (make_dataclass("Held", ["x"], slots=True)(x), lambda held: held.x),
        "deque": (deque([x]), lambda held: held[0]),
        "cycle": (itertools.cycle([x]), next),
        "method": (x.ravel, lambda held: held()),
    }[holder]
    factor = 100 if dtype == "float16" else 1e10

    def step():
        fetch(held)[...] *= factor

    with pytest.raises(Untimeable, match="stopped being finite"):
        measure(step)


@pytest.mark.parametrize("unwritten", [0, np.nan])
def test_a_masks_infinities_may_reach_outputs_that_take_turns(xp, unwritten):
    mask, outs = xp.asarray([0, -np.inf]), itertools.cycle([xp.zeros(2) + unwritten for _ in range(3)])

    def step():
        next(outs)[...] = mask + 1

    assert measure(step).seconds


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_mask_hides_no_overflow(xp):
    scores = xp.asarray([1, -np.inf], dtype=xp.float16)
    with pytest.raises(Untimeable, match="now holds infinity"):
        measure(lambda: scores.__imul__(100))


def test_a_check_may_be_a_built_in_with_no_signature():
    assert measure(lambda: 1, check=functools.partial(min, 1)).verified
    torch = pytest.importorskip("torch")
    x, done = torch.arange(4.0), torch.ones(2, dtype=torch.bool)
    assert measure(x.sin, check=x.sin().equal).verified
    assert measure(x.sin, check=functools.partial(torch.allclose, x.sin())).verified
    assert measure(lambda: done.fill_(True), check=done.all).verified


@pytest.mark.parametrize("takes_result", [True, False])
def test_a_rivals_output_cannot_stand_in_for_ours(xp, takes_result):
    def verified(written):
        x, out = xp.arange(1, 5), xp.arange(4) * 0

        def doubles(count):
            out[:count] = 2 * x[:count]
            return out

        def check(y):
            return (y == 2 * x).all()

        rivals = {"whole": lambda: doubles(4)}
        return measure(lambda: doubles(written), check=check if takes_result else lambda: check(out), rivals=rivals)

    assert verified(4).verified
    assert "the check passes only after a rival" in str(verified(2))
    assert not verified(2).verified


def test_a_rival_may_leave_other_values_in_a_shared_output(xp):
    x, out = xp.arange(1.0, 5), xp.zeros(4)
    rivals = {"copy": lambda: out.__setitem__(..., x)}
    assert measure(lambda: out.__setitem__(..., 2 * x), check=lambda: (out == 2 * x).all(), rivals=rivals).verified


@pytest.mark.parametrize("form", ["named", "returned", "viewed", "set up"])
@pytest.mark.parametrize("written", [0, 2, 4])
def test_an_output_that_an_earlier_run_left_right_proves_nothing(xp, form, written):
    x = xp.arange(1.0, 5)
    out = 2 * x

    def doubles():
        out[:written] = 2 * x[:written]
        return {"returned": out, "viewed": out[:]}.get(form)

    def check(y):
        return (y == 2 * x).all()

    takes_result, setup = form in ("returned", "viewed"), (lambda: None) if form == "set up" else None
    result = measure(doubles, check=check if takes_result else lambda: check(out), setup=setup)
    assert result.verified == (written == 4)
    assert ("may have been right before" in str(result)) == (written < 4)
    assert (x.tolist(), out.tolist()) == ([1, 2, 3, 4], [2, 4, 6, 8])


@pytest.mark.parametrize("timer", [Timer(), Timer(host=True, deadline=0.01)], ids=["gpu", "host"])
@pytest.mark.parametrize("other", ["scratch", "rival"])
@pytest.mark.parametrize("written", [0, 4])
def test_a_write_elsewhere_or_by_a_rival_does_not_vouch_for_a_stale_output(xp, timer, other, written):
    x = xp.arange(1.0, 5)
    out, scratch = 2 * x, 0 * x

    def doubles():
        scratch[...] = x * (other == "scratch")
        out[:written] = 2 * x[:written]

    rivals = {"rough": lambda: out.__setitem__(..., 2 * x + 1e-3)} if other == "rival" else {}
    trial = Trial(doubles, check=lambda: bool((abs(out - 2 * x) < 0.01).all()), rivals=rivals, timer=timer)
    assert measure_users({}, trial, ScriptedGpu()).verified == (written == 4)


def test_a_step_that_wrote_its_output_never_meets_a_spoiled_input(xp):
    x, place, met = xp.asarray([2.0, 3.0]), xp.asarray([7, 7]), set()

    def ranks():
        met.add(tuple(x.tolist()))
        place[...] = x.argsort()

    assert measure(ranks, check=lambda: x[place[0]] < x[place[1]]).verified
    assert met == {(2, 3)}


def test_a_step_in_place_is_verified_by_what_its_first_call_changed(xp):
    x = xp.asarray([-1.0, 3.0])

    def rectifies():
        x[x < 0] = 0

    assert measure(rectifies, check=lambda: x.tolist() == [0, 3]).verified
    assert not measure(rectifies, check=lambda: x.tolist() == [0, 3]).verified


def test_a_call_on_a_spoiled_input_leaves_no_mark(xp):
    x, peak = xp.asarray([-3.0, -2.0]), xp.asarray([-3.0, -2.0])

    def keeps_the_peak():
        peak[x > peak] = x[x > peak]

    measure(keeps_the_peak, check=lambda: (peak == x).all())
    assert peak.tolist() == x.tolist() == [-3, -2]
