"""Finds a user's arrays, to see that they stay finite, that the check can fail, and what calls do to their inputs.

They are what the step returned, and what it and the check name, however they are nested. NumPy, CuPy, PyTorch and JAX
spell alike what is needed of them.
"""

import functools
import gc
import itertools
import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from gpuprobe.harness.errors import Untimeable
from gpuprobe.harness.measuring.answers import expect_yes
from gpuprobe.harness.measuring.traced_calls import USE_SETUP
from gpuprobe.harness.spec import Step

_MOST_ARRAYS, _MOST_THINGS, _MOST_PARTS, _MOST_TRIED = 32, 1000, 256, 8
_LARGEST_ON_HOST = 1 << 20  # elements
# Always in range, should a check use an output as indices. Not NaN, on which even an output held against itself fails.
_WRONG_VALUES = (0, 1)
_MOST_SAVED_BYTES = 1 << 29
_Path = tuple[int, ...]
Changes = Mapping[int, bool]  # by an array's id, whether the first call altered it, where that is known


class Remembering:
    """A step that keeps its last result for the check."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.result: object = None
        self.function = function

    def __call__(self) -> None:
        self.result = None  # so that the allocator can use its memory again, as in a plain loop
        self.result = self.function()


@dataclass(frozen=True)
class ResultCheck:
    """A check that gets each contender's result in turn, and answers for the one whose name is empty."""

    check: Callable[[object], object]
    steps: Mapping[str, Remembering]

    def __call__(self) -> object:
        for name in self.steps.keys() - {""}:
            expect_yes(self.check(self.steps[name].result), f"for rival {name}, the check")
        return self.of_ours()

    def of_ours(self) -> object:
        return self.check(self.steps[""].result)


def own_part(check: Callable[[], object]) -> Callable[[], object]:
    return check.of_ours if isinstance(check, ResultCheck) else check


class Given:
    """Copies of the arrays that contenders name, from before any call. Single numbers may be counters, and get none."""

    def __init__(self, contenders: Mapping[str, Sequence[Step]], gpu: object) -> None:
        named = {name: _arrays(steps, gpu).values() for name, steps in contenders.items()}
        # More are a model's, or inputs that take turns so as to stay out of L2, where copying would put them.
        self._named = {name: arrays for name, arrays in named.items() if len(arrays) < _MOST_ARRAYS}
        self._copies: dict[int, Any] = {}
        self._were_lent = self.were_altered = False
        room = _MOST_SAVED_BYTES
        for array in itertools.chain(*self._named.values()):
            with suppress(Exception):
                if id(array) not in self._copies and math.prod(array.shape) > 1 and array.nbytes <= room:
                    self._copies[id(array)] = _copy(array)
                    room -= array.nbytes

    @contextmanager
    def to(self, name: str, restores: bool) -> Iterator[bool]:
        """Meanwhile that contender's arrays hold what was given. Yields whether any had been altered.

        Without `restores` they get their present values, by the same copies, which leave the caches in the same state.
        """
        with ExitStack() as stack:
            written = [
                _write(array, self._copies[id(array)] if restores else array, stack)
                for array in self._named.get(name, ())
                if self._were_lent and self._is_altered(array)
            ]
            self._were_lent, self.were_altered = True, self.were_altered or any(written)
            yield any(written)

    def changes(self, name: str) -> Changes:
        return {id(array): self._is_altered(array) for array in self._named.get(name, ()) if id(array) in self._copies}

    def close(self) -> None:
        self._copies.clear()

    def _is_altered(self, array: Any) -> bool:
        return id(array) in self._copies and _differ(array, self._copies[id(array)])


class Outputs:
    """Of one contender. Make it after the first call."""

    def __init__(self, steps: Sequence[Step], gpu: object) -> None:
        self._steps, self._gpu = steps, gpu
        self._remembering = steps[0] if isinstance(steps[0], Remembering) else None
        self._at_first = self._flaws()

    def require_finite(self) -> None:
        """An infinity that was there at first, as in a mask, may spread. NaN at first may be memory not yet written."""
        legal = set().union(*self._at_first.values()) - {"NaN"}
        for path, flaws in self._flaws().items():
            if (new := flaws - legal) and "NaN" not in self._at_first.get(path, {"NaN"}):
                raise Untimeable(f"its output stopped being finite, and now holds {max(new)}: {USE_SETUP}")

    def remark(self) -> str:
        """On values that are legal, but on which a card draws less power and so can run faster."""
        results = [_range(array) for array in self._results() if math.prod(array.shape) > 1]
        if flaws := {_flaw(high) for _, high in results} & {"NaN", "infinity"}:
            return f"its output holds {min(flaws)} from the first call on"
        return "its output is all zeros, on which a card can run faster" * (set(results) == {(0, 0)})

    def doubt_about(self, check: Callable[[], object], answer: object, changes: Changes, again: Step) -> str:
        """Why the check's passing `answer` proves nothing. It is tried on a spoiled output, which is then put back.

        An output that may have been right all along must also be mended by `again`, which is one more call.
        """
        if not expect_yes(answer):
            return "the check's answer is no verdict: it must answer True or False, or raise"
        tried = failed = False
        for (arrays, holder), value in itertools.product(self._to_spoil(check, changes), _WRONG_VALUES):
            is_new = any(changes.values()) and {changes.get(id(array)) for array in arrays} != {False}
            with _spoiled(arrays, holder, value) as is_spoiled:
                tried |= is_spoiled
                if is_spoiled and fails(check):
                    failed = True
                    if is_new or self._is_mended_by(again, check):
                        return ""
        if failed:
            return "a call does not mend a spoiled output, so it may have been right before: clear it in `setup`"
        if tried:
            return "the check also passes a spoiled output: it must answer False, or raise, when the output is wrong"
        return "the check answers nothing, and no output was found to try it on: let it answer True" * (answer is None)

    def _is_mended_by(self, call: Step, check: Callable[[], object]) -> bool:
        """What was spoiled may be an input, so whatever the call makes of it is undone."""
        with ExitStack() as stack:
            if self._remembering:
                stack.callback(setattr, self._remembering, "result", self._remembering.result)
            if not (isinstance(check, ResultCheck) and self._results()):
                for array in _arrays(self._steps, self._gpu).values():
                    _write(array, array, stack)
            return not fails(lambda: (call(), own_part(check)())[1])

    def _to_spoil(self, check: object, changes: Changes) -> Iterator[tuple[list[Any], Remembering | None]]:
        results = self._results()
        if self._remembering:
            yield results, self._remembering
            # A returned input is never mended, so each part is also tried without the others.
            parts = [[], *([array] for array in results[:_MOST_TRIED])]
            yield from ((part, self._remembering) for part in parts if len(part) < len(results))
        if not (isinstance(check, ResultCheck) and results):
            own = {id(array) for array in _arrays(self._steps, self._gpu).values()}
            named = list(_arrays(check.check if isinstance(check, ResultCheck) else check, self._gpu).values())
            shared = [array for array in named if id(array) in own]
            # What may be an input comes last, and there whole numbers, since they may be addresses.
            arrays = shared if shared or results else named
            arrays.sort(key=lambda array: (changes.get(id(array), True), _is_float(array)), reverse=True)
            yield from (([array], None) for array in arrays[:_MOST_TRIED])

    def _results(self) -> list[Any]:
        return list(_arrays(self._remembering and self._remembering.result, self._gpu).values())

    def _flaws(self) -> dict[_Path, set[str]]:
        result = self._remembering and self._remembering.result
        arrays = {(-1, *path): one for path, one in _arrays(result, self._gpu).items()}
        seen = set(map(id, arrays.values()))
        arrays |= {path: one for path, one in _arrays(self._steps, self._gpu).items() if id(one) not in seen}
        if isinstance(result, float | np.floating):
            arrays[(-1,)] = np.array(result)
        return {path: set(map(_flaw, _range(array))) - {""} for path, array in arrays.items()}


def _arrays(root: object, gpu: object) -> dict[_Path, Any]:
    """The nearest ones, each by the way that leads to it. `gpu` is not searched."""
    found: dict[_Path, Any] = {}
    seen, queue = {id(gpu): gpu}, deque[tuple[_Path, Any]]([((), root)])
    while queue and len(found) < _MOST_ARRAYS and len(seen) < _MOST_THINGS:
        path, thing = queue.popleft()
        if id(thing) in seen or issubclass(type(thing), type | ModuleType | Number | str):
            continue
        seen[id(thing)] = thing
        with suppress(Exception):  # a library's proxy may refuse to be looked at
            if _is_array(thing):
                found[path] = thing
            queue += [((*path, place), part) for place, part in zip(range(_MOST_PARTS), _parts(thing), strict=False)]
    return found


def fails(check: Callable[[], object]) -> bool:
    try:
        expect_yes(check())
    except KeyboardInterrupt:
        raise
    except BaseException:  # pytest.fail raises no Exception
        return True
    return False


def _parts(thing: Any) -> Iterable[object]:
    if _is_tensor(thing):
        return [thing.grad] if thing.is_leaf else []
    if isinstance(thing, dict | list | tuple):
        return thing.values() if isinstance(thing, Mapping) else thing
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, MethodType):
        return [thing.__self__, thing.__func__]
    if not hasattr(thing, "__dict__"):  # such as slots, a deque, an iterator, or a tensor's own method
        return [] if _is_array(thing) else gc.get_referents(thing)[::-1]  # a cycle drops its first part
    attributes = list(vars(thing).values())
    return [*named_by(thing), *attributes] if isinstance(thing, FunctionType) else attributes


def named_by(function: FunctionType) -> list[object]:
    """Its defaults, free variables and named globals, and what it names inside those that are modules."""
    names = [name for code in codes_in(function.__code__) for name in code.co_names]
    found = [*map(function.__globals__.get, names), *(function.__defaults__ or ())]
    found += (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            found.append(cell.cell_contents)
    return found + [vars(one).get(name) for one in found if isinstance(one, ModuleType) for name in names]


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _is_tensor(thing: object) -> bool:
    return isinstance(thing, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_array(thing: object) -> bool:
    return all(hasattr(type(thing), name) for name in ("shape", "dtype", "max"))


def _is_float(array: Any) -> bool:
    return any(kind in str(array.dtype) for kind in ("float", "complex"))


def _flaw(value: float) -> str:
    return "NaN" if math.isnan(value) else {math.inf: "infinity", -math.inf: "-infinity"}.get(value, "")


def _range(array: Any) -> tuple[float, float]:
    """The least and the greatest value, which are NaN if any value is. Where that cannot be asked, any finite pair."""
    if _is_float(array) and not (isinstance(array, np.ndarray) and array.size > _LARGEST_ON_HOST):
        with suppress(Exception), _untracked():  # such as for an empty array, or one of 8-bit floats
            real = array.real if "complex" in str(array.dtype) else array
            return float(real.min()), float(real.max())
    return 0, 1


@contextmanager
def _spoiled(arrays: Sequence[Any], holder: Remembering | None, value: float) -> Iterator[bool]:
    """Meanwhile the arrays hold `value`, as does any part of the holder's result that cannot be written to."""
    with ExitStack() as stack:
        written = [_write(array, value, stack) for array in arrays]
        if holder and (other := _replaced(holder.result, value)) is not holder.result:
            stack.callback(setattr, holder, "result", holder.result)
            holder.result = other
            written.append(True)
        yield any(written)


def _copy(array: Any) -> Any:
    with _untracked():
        return array.data.clone() if _is_tensor(array) else array.copy()


def _differ(array: Any, saved: Any) -> bool:
    with suppress(Exception), _untracked():
        return bool(((array != saved) & ((array == array) | (saved == saved))).any())  # NaN differs from itself
    return False


def _write(array: Any, value: object, undoing: ExitStack) -> bool:
    target = array.data if _is_tensor(array) else array  # of which autograd knows nothing

    def put(values: object) -> None:
        with _untracked():
            target[...] = values

    try:
        put(saved := _copy(array))  # to learn that it can be undone
        undoing.callback(put, saved)
        put(value)
    except Exception:
        return False
    return True


def _replaced(result: Any, value: float) -> Any:
    if type(result) is dict:
        parts = _replaced(old := list(result.values()), value)
        return result if parts is old else dict(zip(result, parts, strict=True))
    if type(result) in (tuple, list) or hasattr(type(result), "_make"):
        parts, make = [_replaced(part, value) for part in result], getattr(result, "_make", type(result))
        return result if all(new is old for new, old in zip(parts, result, strict=True)) else make(parts)
    if hasattr(type(result), "at") and _is_array(result):  # JAX's
        return result.at[...].set(value)
    return value if isinstance(result, Number) else result


def _untracked() -> Any:
    torch = sys.modules.get("torch")
    return torch.inference_mode() if torch else nullcontext()
