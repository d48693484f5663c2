"""Times steps with CUDA events recorded inside a graph, where no host delay can reach them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from gpuprobe.harness.device.driver import cu
from gpuprobe.harness.errors import one_line
from gpuprobe.harness.gpu.capture import captured, is_capturing, nodes_so_far
from gpuprobe.harness.gpu.pings import Pings
from gpuprobe.harness.measuring.real_calls import MOST_LAUNCHES, ClockBracket, NotCaptured, Seen
from gpuprobe.harness.measuring.sampling import Sample, Sampler, averaged, each_in_turn
from gpuprobe.harness.measuring.traced_calls import require_same_counts
from gpuprobe.harness.spec import Step


@dataclass(frozen=True)
class GraphTimer:
    stream: int
    bracket: ClockBracket
    pings: Pings
    preludes: Sequence[Step]  # run before every launch and outside the timed span, so each launch is timed alone
    own_memory: Callable[[], AbstractContextManager[object]]  # keeps what a step allocates in capture for the graph
    each_step: bool = False  # as in `Timer`

    @contextmanager
    def sampler(self, steps: Sequence[Step], batch_seconds: float, seen: Mapping[int, Seen]) -> Iterator[Sampler]:
        """`seen` has, by a step's id, what plain calls of it run."""
        expected = {key: len(one.alone[0].work) for key, one in seen.items()}
        most = min([MOST_LAUNCHES, *(seen[id(step)].most_calls for step in steps if id(step) in seen)])
        with ExitStack() as stack:

            def graph(batch: Sequence[Step]) -> Sampler:
                return stack.enter_context(self._graph(batch, expected))

            if self.preludes:
                alone = [graph([step]) for step in steps]
                yield each_in_turn(steps, alone, warm=False) if self.each_step else averaged(alone)
                return
            if self.each_step:
                rounds = _rounds_to_fill(batch_seconds, graph(steps[:1]), 1, most) if batch_seconds else 1
                yield each_in_turn(steps, [graph([step] * rounds) for step in steps], warm=True)
                return
            one_round = graph(steps)
            rounds = _rounds_to_fill(batch_seconds, one_round, len(steps), most)
            yield graph([*steps] * rounds) if rounds > 1 else one_round

    @contextmanager
    def _graph(self, batch: Sequence[Step], expected: Mapping[int, int]) -> Iterator[Sampler]:
        start, stop = cu.cuEventCreate(0), cu.cuEventCreate(0)
        as_graph_node = cu.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
        added: dict[int, list[int]] = defaultdict(list)  # by a step's id, the nodes that each call of it added
        obstacles: list[str] = []

        def enqueue() -> None:
            for step in (*self.preludes, self.bracket.before):
                step()
            cu.cuEventRecordWithFlags(start, self.stream, as_graph_node)
            size = nodes_so_far(self.stream)
            try:
                for step in batch:
                    step()
                    earlier, size = size, nodes_so_far(self.stream)
                    added[id(step)].append(size - earlier)
            except Exception as error:  # such as an optimizer's, after the backward pass has been captured
                if not is_capturing(self.stream):
                    raise
                obstacles.append(_failure(error))
            cu.cuEventRecordWithFlags(stop, self.stream, as_graph_node)
            self.bracket.after()

        def sample() -> Sample:
            replay()
            lost = self.pings.lost_until_done(self.stream)
            return Sample(cu.cuEventElapsedTime(start, stop) / 1e3 / len(batch), self.bracket.mhz(), len(batch), lost)

        with ExitStack() as stack:
            try:
                with self.own_memory():
                    replay = stack.enter_context(captured(self.stream, enqueue))
            except Exception as error:
                cu.cuCtxSynchronize()  # a fault is no reason to try another timer
                raise NotCaptured(_failure(error)) from None
            if any(max(counts) < expected.get(key, 1) for key, counts in added.items()):
                obstacles.append("it does less work in a CUDA graph's capture")
            if obstacles:
                replay()  # the step may have kept arrays that only the graph fills
                cu.cuCtxSynchronize()
                raise NotCaptured(obstacles[0])
            for counts in added.values():
                require_same_counts(counts)
            yield sample
        cu.cuEventDestroy(start)
        cu.cuEventDestroy(stop)


def _failure(error: Exception) -> str:
    return f"it failed in a CUDA graph's capture ({one_line(error)[:120]})"


def _rounds_to_fill(seconds: float, one_round: Sampler, launches: int, most: int) -> int:
    round_seconds = min(one_round().seconds for _ in range(2)) * launches
    return min(math.ceil(seconds / round_seconds), most // launches)
