"""Rough times of many contenders, to choose one of them."""

import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack

from gpuprobe.harness.gpu.graph_timer import GraphTimer
from gpuprobe.harness.spec import Step

_REST_OVER_BURST = 4  # without rests the power cap would slow whoever comes late
_LONGEST_REST_SECONDS = 0.02  # a longer burst meets the cap whatever came before


def race(graphs: GraphTimer, contenders: Sequence[Sequence[Step]], turns: int, burst: float) -> list[float]:
    with ExitStack() as stack:
        samplers = []
        for steps in contenders:
            steps[0]()  # so that nothing is loaded during the capture
            samplers.append(stack.enter_context(graphs.sampler(steps, burst, {})))
        seconds: list[list[float]] = [[] for _ in samplers]
        for _ in range(turns):
            for sampler, own in zip(samplers, seconds, strict=True):
                sample = sampler()
                own.append(sample.seconds)
                time.sleep(min(_REST_OVER_BURST * sample.seconds * sample.launches, _LONGEST_REST_SECONDS))
        return [statistics.median_low(own) for own in seconds]
