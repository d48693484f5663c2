"""Chooses the timer that sees all of a step's work: a graph where that holds it, and otherwise CUPTI's trace."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from gpuprobe.harness.calls import Call, require_repeats, require_same_work, unevenness
from gpuprobe.harness.cupti.activity import Trace, tracing
from gpuprobe.harness.cupti.library import CuptiError
from gpuprobe.harness.errors import Untimeable
from gpuprobe.harness.gpu.graph_timer import MOST_LAUNCHES, GraphTimer, NotCaptured
from gpuprobe.harness.gpu.launch import Launch
from gpuprobe.harness.sampling import Sample, Sampler, Samplers, each_in_turn
from gpuprobe.harness.sharing import BUSY_SHARE, LOOK_SECONDS, Watch
from gpuprobe.harness.spec import Step

_MOST_TRACED_CALLS, _FEWEST_TRACED_CALLS, _TRACE_SECONDS = 11, 4, 0.004
_WARM_UP_CALLS = 2  # torch.compile can take until its third call to settle on what it launches
_LOOKS_AT_UNEVEN_CALLS = 3
Contenders = Mapping[str, Sequence[Step]]


@contextmanager
def samplers_for(contenders: Contenders, graphs: GraphTimer, batch_seconds: float, watch: Watch) -> Iterator[Samplers]:
    # A `Launch` is known to be one kernel on our stream. Any other step is watched, to learn what it runs.
    unknown = [(name, step) for name, steps in contenders.items() for step in steps if not isinstance(step, Launch)]
    for _, step in unknown * _WARM_UP_CALLS:
        for each in (*graphs.preludes, step):
            each()
    with ExitStack() as stack:
        seen, why, trace = dict[int, Call](), "", None
        for name, step in unknown:
            trace = trace or stack.enter_context(_tracing(graphs.stream))
            with _blaming(name):
                share = batch_seconds / len(contenders[name])
                seen[id(step)] = typical = _typical_call(step, trace, graphs.preludes, share, watch)
            why = why or _of(name, typical.obstacle)
        launched = {name: seen[id(steps[0])].launched() for name, steps in contenders.items() if id(steps[0]) in seen}
        if not why:
            stack.close()
            try:
                by_name = _graph_samplers(stack, contenders, graphs, batch_seconds, seen)
            except NotCaptured as error:
                stack.close()
                why, trace = str(error), stack.enter_context(_tracing(graphs.stream))
        if why and trace:
            by_name = {name: _activity_sampler(name, steps, seen, trace, graphs) for name, steps in contenders.items()}
        lap = math.lcm(*map(len, contenders.values())) if graphs.each_step else 0
        yield Samplers(by_name, "activity" if why else "", why, launched, lap)


def _graph_samplers(
    stack: ExitStack, contenders: Contenders, graphs: GraphTimer, batch_seconds: float, seen: Mapping[int, Call]
) -> dict[str, Sampler]:
    samplers, expected = {}, {key: len(call.work) for key, call in seen.items()}
    for name, steps in contenders.items():
        with _blaming(name):
            samplers[name] = stack.enter_context(graphs.sampler(steps, batch_seconds, expected))
    return samplers


def _typical_call(step: Step, trace: Trace, preludes: Sequence[Step], batch_seconds: float, watch: Watch) -> Call:
    for _ in range(_LOOKS_AT_UNEVEN_CALLS):
        calls = [_traced(step, trace, preludes) for _ in range(_FEWEST_TRACED_CALLS)]
        while len(calls) < _MOST_TRACED_CALLS and sum(call.seconds for call in calls) < _TRACE_SECONDS:
            calls.append(_traced(step, trace, preludes))
        require_same_work(calls)
        mean = 0.0 if preludes else _mean_in_batch(step, calls[0], trace, batch_seconds)
        if not (uneven := unevenness(calls, mean)):
            break
    else:
        is_busy = watch(LOOK_SECONDS).share > BUSY_SHARE  # then sampling gives the true reason
        trace.take()
        if not is_busy:
            raise Untimeable(uneven)
    return next((call for call in calls if call.obstacle), calls[0])


def _mean_in_batch(step: Step, typical: Call, trace: Trace, seconds: float) -> float:
    """As many calls as a graph will hold, since capture itself cannot see a rare one that works outside the graph."""
    count = min(MOST_LAUNCHES, max(1, math.ceil(seconds / max(typical.seconds, 1e-9))))
    for _ in range(count):
        step()
    require_repeats(typical, batch := trace.take(), count)
    return batch.seconds / count


def _traced(step: Step, trace: Trace, preludes: Sequence[Step]) -> Call:
    if preludes:
        for prelude in preludes:
            prelude()
        trace.take()
    step()
    return trace.take()


def _activity_sampler(
    name: str, steps: Sequence[Step], seen: Mapping[int, Call], trace: Trace, graphs: GraphTimer
) -> Sampler:
    """Each call runs alone, since calls on streams of their own could overlap."""

    def timed(step: Step) -> float:
        call = _traced(step, trace, [*graphs.preludes, graphs.bracket.before])
        graphs.bracket.after()
        with _blaming(name):
            require_same_work([seen.get(id(step), call), call])
        return call.seconds

    def mean_of(some: Sequence[Step]) -> Sampler:
        return lambda: Sample(statistics.fmean(map(timed, some)), graphs.bracket.mhz(), len(some))

    if graphs.each_step:
        return each_in_turn(steps, [mean_of([step]) for step in steps], warm=not graphs.preludes)
    return mean_of(steps)


@contextmanager
def _tracing(stream: int) -> Iterator[Trace]:
    with ExitStack() as stack:
        try:
            trace = stack.enter_context(tracing(stream))
        except CuptiError as error:
            raise Untimeable(f"without CUPTI, work that escapes the timer would go unseen ({error})") from None
        yield trace


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (Untimeable, NotCaptured) as error:
        raise type(error)(_of(name, str(error))) from None


def _of(name: str, remark: str) -> str:
    return f"rival {name}: {remark}" if name and remark else remark
