"""A card in made-up time, with a trace, graphs and a wall clock that can disagree as the real ones do."""

from contextlib import nullcontext

from gpuprobe.harness.measuring.real_calls import ClockBracket, NotCaptured, RealCalls, Rig, Untraceable
from gpuprobe.harness.measuring.sampling import Sample
from gpuprobe.harness.measuring.traced_calls import Call, Work
from gpuprobe.harness.measuring.witness import Witness
from tests.scripted import STATIC, ScriptedGpu

LAUNCH_MICROS, CAPTURED_CALLS = 5, 20


class SimulatedCard(ScriptedGpu):
    def __init__(self):
        super().__init__()
        self.bundle["device"] = {"static": STATIC, "dynamic": {"sm_clock_max_mhz": 1000}}
        self.host = self.done = self.loaded = 0.0  # microseconds
        self.work, self.cached, self.waited = [], set(), False
        self.captured, self.launches, self.has_cupti = None, [], True
        self.clock_after = lambda loaded_micros: 1000.0

    def run(self, micros, name="kernel", *, blocks=1, reads=None, overlaps=False, unseen=False):
        """`micros` holds at the full clock, and doubles if what it `reads` is not in L2."""
        if self.captured is not None:
            self.captured.append(lambda: self.run(micros, name, reads=reads, overlaps=overlaps))
            return
        self.clock_mhz = self.clock_after(self.loaded)
        micros *= (2 if reads is not None and reads not in self.cached else 1) * 1000 / self.clock_mhz
        self.cached.add(reads)
        self.host += LAUNCH_MICROS
        start = self.host if overlaps else max(self.host, self.done)
        self.done, self.loaded = max(self.done, start + micros), self.loaded + micros
        if not unseen:
            self.work.append(Work(round(start * 1e3), round((start + micros) * 1e3), 0, 0, name, (blocks, 1, 1)))

    def run_graph(self, micros, turns=1):
        """The trace shows only the last turn."""
        self.launches.append((round(self.host * 1e3), round((self.host + LAUNCH_MICROS) * 1e3)))
        self.run(micros * turns, "body")
        self.work[-1] = self.work[-1]._replace(start=self.work[-1].end - micros * 1000, in_graph=True)

    def think(self, micros):
        self.host += micros

    def synchronize(self):
        self.host, self.waited = max(self.host, self.done), True

    def take(self):
        call = Call(tuple(self.work), self.waited, graph_launches=tuple(self.launches))
        self.synchronize()
        self.work, self.launches, self.waited = [], [], False
        return call

    def drop(self, step):
        step()
        self.take()

    def witness(self, contenders, setup, launching):
        def tracing():
            if not self.has_cupti:
                raise Untraceable("without CUPTI")
            return nullcontext(self)

        bracket = ClockBracket(lambda: None, lambda: None, lambda: self.clock_mhz)
        preludes = [step for step in (setup, launching.cold and self.cached.clear) if step]
        instruments = tracing, self._graph, bracket, self.watch, self.synchronize, self.cached.clear, None
        manner = launching.batch, launching.each_step, launching.shuffles, launching.hold
        return Witness(RealCalls(contenders, Rig(*instruments, lambda: self.host / 1e6, preludes, *manner)))

    def _graph(self, steps, seen):
        self.captured = nodes = []
        try:
            for step in [*steps] * CAPTURED_CALLS:
                step()
        except RuntimeError as error:
            raise NotCaptured(str(error)) from None
        finally:
            self.captured = None

        def sample():
            self.take()
            for node in nodes:
                node()
            return Sample(self.take().seconds / CAPTURED_CALLS / len(steps), self.clock_mhz, CAPTURED_CALLS, 0.0)

        return nullcontext(sample)
