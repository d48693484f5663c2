"""Times steps on the card, and reads their stopwatches with every sample."""

import math
import statistics
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

from gpuprobe.harness.measuring.backend import Backend, Launching
from gpuprobe.harness.measuring.neighbours import LOOK_SECONDS, Gaps
from gpuprobe.harness.measuring.sampling import (
    USUAL_SAMPLES,
    Clock,
    Contenders,
    Sampled,
    Samplers,
    Turn,
    Turns,
    keep_loaded,
    undisturbed,
)
from gpuprobe.harness.spec import Step


@dataclass(frozen=True)
class GpuTimer:
    gpu: Backend
    clock: Clock
    launching: Launching
    rest: float
    deadline: float
    fewest: int = 3  # samples, however long they take

    def samplers(self, contenders: Contenders, setup: Step | None) -> AbstractContextManager[Samplers]:
        return self.gpu.samplers(contenders, setup, self.launching)

    def sample(self, samplers: Samplers) -> Sampled:
        if self.launching.hold and len(samplers.by_name) > 1:  # each must bring the card to its own state
            alone = (self.sample(replace(samplers, by_name={name: one})) for name, one in samplers.by_name.items())
            return Sampled({name: timing for sampled in alone for name, timing in sampled.timings.items()})
        return undisturbed(partial(self._attempt, samplers), self.clock)

    def _watch(self, seconds: float) -> Gaps:
        """A long look would rest a card that is to stay under load."""
        return self.gpu.watch(LOOK_SECONDS if self.launching.hold else seconds)

    def _attempt(self, samplers: Samplers) -> Sampled:
        turns, watches = Turns(samplers, self._watch, self.clock, self.rest), self.gpu.stopwatches
        keep_loaded(samplers, self.launching.hold, self.clock)
        if lap := samplers.lap:
            # Whole laps, so that every step counts alike. At the end of one, each step's stopwatch has a new reading.
            counts = range(1, lap * math.ceil(USUAL_SAMPLES / lap) + 1)
            taken = [turns.take(() if count % lap else watches) for count in counts]
        else:
            taken, lap = turns.until_precise(self.deadline, watches, self.fewest), 1
        rounds = [
            (_median_seconds(taken[end - lap : end]), turn.laps) for end, turn in enumerate(taken, 1) if turn.laps
        ]
        return Sampled(turns.timings(taken), rounds=rounds)


def _median_seconds(turns: Sequence[Turn]) -> dict[str, float]:
    return {name: statistics.median(turn.samples[name].seconds for turn in turns) for name in turns[0].samples}
