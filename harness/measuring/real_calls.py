"""Watches a step's own calls, and chooses the timer that sees all of their work: a graph, or else CUPTI's trace."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gpuprobe.harness.errors import Untimeable
from gpuprobe.harness.measuring.neighbours import BUSY_SHARE, LOOK_SECONDS, Watch
from gpuprobe.harness.measuring.sampling import Contenders, Sample, Sampler, Samplers, each_in_turn, shuffled
from gpuprobe.harness.measuring.traced_calls import Call, require_repeats, require_same_work, unevenness
from gpuprobe.harness.records import TimerKind
from gpuprobe.harness.spec import Step

MOST_LAUNCHES = 200  # in a graph
_MOST_TRACED_CALLS, _FEWEST_TRACED_CALLS, _TRACE_SECONDS = 11, 4, 0.004
_WARM_UP_CALLS = 2  # torch.compile can take until its third call to settle on what it launches
_LOOKS_AT_UNEVEN_CALLS = 3
_LONGEST_CAPTURE_SECONDS = 0.15  # for calls that keep the host far longer than the card
_TRACED_BATCH_SECONDS = 0.0015  # the trace has no events whose cost a longer batch would share out
_LEAD_SECONDS = 0.2  # of load before each traced sample of a sustained figure, since reading a trace rests the card


class NotCaptured(Exception):
    """The graph lacks some of a step's work. The message says why."""


class Untraceable(Untimeable):
    """CUPTI is missing, or another tool holds it."""


class Trace(Protocol):
    def take(self) -> Call:
        """Waits for the card, and returns all that it was given since the last time."""

    def drop(self, step: Step) -> None:
        """Runs the step, and forgets all that the card has been given."""


@dataclass(frozen=True)
class ClockBracket:
    """Reads every SM's cycle counter before and after a span, to find the clock that really ran."""

    before: Step
    after: Step
    mhz: Callable[[], float | None]


class Seen(NamedTuple):
    """What the trace showed of one step."""

    alone: Sequence[Call]  # several calls, each on an idle card
    host_seconds: float  # inside the quickest of them
    in_loop: float | None = None  # the card's seconds for each call of a plain loop; None if preludes part the calls

    @property
    def most_calls(self) -> int:
        """In a graph."""
        return min(MOST_LAUNCHES, math.ceil(_LONGEST_CAPTURE_SECONDS / self.host_seconds))

    @property
    def has_hidden_work(self) -> bool:
        """In a loop, the launches of later graphs would hide when such work began."""
        return any(call.hidden_seconds for call in self.alone)

    @property
    def overlaps(self) -> bool:
        """Whether a call starts well before the one ahead of it has ended. A launch's own start may always do so."""
        return self.in_loop is not None and self.in_loop < 0.9 * min(call.seconds for call in self.alone) - 1.5e-6

    @property
    def seconds(self) -> float:
        return statistics.median(call.seconds for call in self.alone)

    @property
    def obstacle(self) -> str:
        """Why a graph cannot hold these calls, or nothing."""
        if any(call.shape != self.alone[0].shape for call in self.alone):
            return "its kernels or their shapes change from call to call"
        return next((call.obstacle for call in self.alone if call.obstacle), "")


@dataclass(frozen=True)
class Rig:
    """The card's instruments, set up for one case. The last four fields are as in `Timer`."""

    tracing: Callable[[], AbstractContextManager[Trace]]
    graph: Callable[[Sequence[Step], Mapping[int, Seen]], AbstractContextManager[Sampler]]
    bracket: ClockBracket
    watch: Watch
    synchronize: Step
    flush: Step
    shuffle: Step
    now: Callable[[], float]
    preludes: Sequence[Step] = ()  # run before every call, outside the timed span
    batch: float = 0.0
    each_step: bool = False
    shuffles: int = 0
    hold: float = 0.0


class RealCalls:
    def __init__(self, contenders: Contenders, rig: Rig) -> None:
        self.contenders, self.rig = contenders, rig
        self.seen: dict[int, Seen] = {}  # by a step's id
        self.why_traced = ""  # nothing, while a graph may time them

    def warm_up(self, contenders: Contenders) -> None:
        for step in [step for steps in contenders.values() for step in steps] * _WARM_UP_CALLS:
            for each in (*self.rig.preludes, step):
                each()

    def look(self, contenders: Contenders, trace: Trace) -> None:
        """Raises Untimeable for a step whose calls have no one time."""
        trace.take()
        for name, steps in contenders.items():
            for step in (step for step in steps if id(step) not in self.seen):
                with blaming(name):
                    seen = self.seen[id(step)] = self._seen(step, trace, self.rig.batch / len(self.contenders[name]))
                self.rule_out_graphs(name, seen.obstacle)

    def rule_out_graphs(self, name: str, why: str) -> None:
        self.why_traced = self.why_traced or _of(name, why)

    @contextmanager
    def samplers(self) -> Iterator[Samplers]:
        with ExitStack() as stack:
            by_name = {}
            for name, steps in self.contenders.items():
                if self.why_traced:
                    break
                try:
                    with blaming(name):
                        by_name[name] = stack.enter_context(self.rig.graph(steps, self.seen))
                except NotCaptured as error:
                    self.rule_out_graphs(name, str(error))
                    self.warm_up({name: steps})  # a call that broke off leaves the next one more to do
            if self.why_traced:
                stack.close()
                yield self.traced(stack.enter_context(self.rig.tracing()), _LEAD_SECONDS * bool(self.rig.hold))
            else:
                yield self._samplers(by_name, "")

    def traced(self, trace: Trace, lead_seconds: float = 0.0) -> Samplers:
        """Each sample is of new calls."""
        self.look(self.contenders, trace)
        by_name = {name: self.traced_sampler(name, trace, lead_seconds) for name in self.contenders}
        return self._samplers(by_name, "activity")

    def alone(self, step: Step, trace: Trace, *also_before: Step) -> Call:
        """The trace must be empty, unless something runs before the step."""
        if before := (*self.rig.preludes, *also_before):
            for prelude in before:
                prelude()
            trace.take()
        step()
        return trace.take()

    def _samplers(self, by_name: Mapping[str, Sampler], timer: TimerKind) -> Samplers:
        lap = math.lcm(*map(len, self.contenders.values())) if self.rig.each_step else 0
        firsts = {name: self.seen.get(id(steps[0])) for name, steps in self.contenders.items()}
        launched = {name: seen.alone[0].launched() for name, seen in firsts.items() if seen}
        samplers = Samplers(by_name, timer, self.why_traced, launched, lap)
        return shuffled(samplers, self.rig.shuffle, self.rig.shuffles) if self.rig.shuffles else samplers

    def _seen(self, step: Step, trace: Trace, batch_seconds: float) -> Seen:
        on_host: list[float] = []

        def watched() -> None:
            start = self.rig.now()
            step()
            on_host.append(self.rig.now() - start)

        for _ in range(_LOOKS_AT_UNEVEN_CALLS):
            calls = [self.alone(watched, trace) for _ in range(_FEWEST_TRACED_CALLS)]
            while len(calls) < _MOST_TRACED_CALLS and sum(call.seconds for call in calls) < _TRACE_SECONDS:
                calls.append(self.alone(watched, trace))
            require_same_work(calls)
            seen = Seen(calls, min(on_host))
            if not self.rig.preludes:
                # As many calls as a graph will hold, since capture cannot see a rare one that works outside the graph.
                count = min(seen.most_calls, max(1, math.ceil(batch_seconds / max(seen.seconds, 1e-9))))
                seen = seen._replace(in_loop=_loop([step], [seen], count, trace))
            if not (uneven := unevenness(calls, seen.in_loop or 0)):
                return seen
        is_busy = self.rig.watch(LOOK_SECONDS).share > BUSY_SHARE  # then sampling gives the true reason
        trace.take()
        if not is_busy:
            raise Untimeable(uneven)
        return seen

    def traced_sampler(self, name: str, trace: Trace, lead_seconds: float = 0.0) -> Sampler:
        rig, steps = self.rig, self.contenders[name]

        def timed(some: Sequence[Step]) -> Sample:
            seen = [self.seen[id(step)] for step in some]
            round_seconds = sum(max(one.seconds, one.host_seconds) for one in seen)
            if rig.preludes or any(one.overlaps or one.has_hidden_work for one in seen):
                rounds, calls = 1, [self.alone(step, trace, rig.bracket.before) for step in some]
                for one, call in zip(seen, calls, strict=True):
                    require_same_work([one.alone[0], call])
                seconds = statistics.fmean(call.seconds for call in calls)
            else:
                lead = [*some] * math.ceil(lead_seconds / round_seconds)
                trace.drop(lambda: [step() for step in (*lead, rig.bracket.before)])
                rounds = max(1, math.ceil(min(rig.batch, _TRACED_BATCH_SECONDS) / round_seconds))
                seconds = _loop(some, seen, rounds, trace)
            rig.bracket.after()
            return Sample(seconds, rig.bracket.mhz(), rounds * len(some))

        def sampler(some: Sequence[Step]) -> Sampler:
            return blaming(name)(lambda: timed(some))

        if rig.each_step:
            return each_in_turn(steps, [sampler([step]) for step in steps], warm=not rig.preludes)
        return sampler(steps)


def _loop(steps: Sequence[Step], seen: Sequence[Seen], rounds: int, trace: Trace) -> float:
    """The card's seconds for each call."""
    for step in [*steps] * rounds:
        step()
    require_repeats([one.alone[0] for one in seen] * rounds, batch := trace.take())
    return batch.seconds / (rounds * len(steps))


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Untimeable as error:
        raise type(error)(_of(name, str(error))) from None


def _of(name: str, remark: str) -> str:
    return f"rival {name}: {remark}" if name and remark else remark
