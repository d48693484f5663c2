"""One case of a user's own. Its steps and its check are put to the test each time; those that ship are locked."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from gpuprobe.harness.errors import Untimeable
from gpuprobe.harness.measuring.backend import Backend
from gpuprobe.harness.measuring.case import checked, contenders_of, counted_figures, judged, verify
from gpuprobe.harness.measuring.counters import Counting
from gpuprobe.harness.measuring.figures import OURS, wall_figures
from gpuprobe.harness.measuring.gpu_timer import GpuTimer
from gpuprobe.harness.measuring.outputs import Changes, Given, Outputs, fails, own_part
from gpuprobe.harness.measuring.real_calls import Untraceable, blaming
from gpuprobe.harness.measuring.sampling import HOST_CLOCK
from gpuprobe.harness.measuring.timers import timer_for
from gpuprobe.harness.measuring.witness import Witness
from gpuprobe.harness.records import Case, Params
from gpuprobe.harness.spec import Trial

_FEWEST_FOR_AN_INTERVAL = 6  # the range of fewer samples holds their median less than 19 times in 20
_LEANS_ON_A_RIVAL = "the check passes only after a rival has written to your arrays: give each its own output"


def measure_users(params: Params, trial: Trial, gpu: Backend, counting: Counting | None = None) -> Case:
    """Raises WrongOutput if either verification fails."""
    with gpu.on_stream():
        try:
            return _UsersCase(trial, gpu).measured(params, counting)
        except Untimeable as reason:
            return Case(params, "invalid", str(reason))


class _UsersCase:
    def __init__(self, trial: Trial, gpu: Backend) -> None:
        self._trial, self._gpu, self._contenders = trial, gpu, contenders_of(trial)
        self._timer = timer_for(trial.timer, gpu, HOST_CLOCK)
        self._outputs: dict[str, Outputs] = {}
        self._changes: Changes = {}
        self._doubt_about_check = ""

    def measured(self, params: Params, counting: Counting | None) -> Case:
        trial, gpu, witness = self._trial, self._gpu, self._first_calls()
        counted, case = counted_figures(trial, gpu, self._timer, counting), None
        while not case:  # twice, if the trace must take over from a graph
            with witness.samplers() if witness else self._timer.samplers(self._contenders, trial.setup) as samplers:
                gpu.poison_outputs()
                sampled = self._timer.sample(samplers)
                if not witness or not witness.rejects_graph(sampled.timings):
                    case = judged(params, trial, gpu, samplers, sampled, counted)
                    self._require_finite()
        if witness and case.status == "ok":
            profiles = witness.profiles(sampled.timings)
            self._require_finite()
            figures, noise = wall_figures(case.figures, profiles)
            case = replace(case, figures=case.figures | figures, noise=case.noise | noise, profiles=profiles)
            case = replace(case, remarks=(*witness.remarks, *case.remarks))
        remarks = filter(None, (self._doubt_about_check, self._outputs[OURS].remark(), *case.remarks))
        return replace(case, verified=case.verified and not self._doubt_about_check, remarks=tuple(remarks))

    def _first_calls(self) -> Witness | None:
        """Only the GPU's timer has a witness."""
        trial, gpu = self._trial, self._gpu
        gpu.poison_outputs()
        with closing(Given({} if trial.setup else self._contenders, gpu)) as given:
            as_given, find_outputs = partial(self._as_given, given), partial(self._find_outputs, given)
            if isinstance(self._timer, GpuTimer):
                self._timer = dataclasses.replace(self._timer, fewest=_FEWEST_FOR_AN_INTERVAL)
                witness = gpu.witness(self._contenders, trial.setup, self._timer.launching)
                with suppress(Untraceable):  # as under Nsight, where a plain launch can still be timed
                    witness.first_calls(as_given, find_outputs)
                    return witness
            for name in self._contenders:
                with as_given(name):
                    self._call(name)
            find_outputs()
        return None

    @contextmanager
    def _as_given(self, given: Given, name: str, restores: bool = True) -> Iterator[bool]:
        """Our first call must pass the check without what a rival wrote."""
        with given.to(name, restores) as were_altered:
            yield were_altered
            if name == OURS and not self._outputs and (check := self._trial.check):
                self._changes = given.changes(OURS)
                if were_altered and fails(own_part(check)):
                    self._doubt_about_check = f"unverified: {_LEANS_ON_A_RIVAL}"

    def _find_outputs(self, given: Given) -> None:
        answer = (verify if given.were_altered else checked)(self._trial, self._gpu)
        self._outputs = {name: Outputs(steps, self._gpu) for name, steps in self._contenders.items()}
        check, again = self._trial.check, partial(self._call, OURS)
        if check and (doubt := self._outputs[OURS].doubt_about(check, answer, self._changes, again)):
            self._doubt_about_check = f"unverified: {doubt}"

    def _call(self, name: str) -> None:
        self._gpu.synchronize()  # a step may use a stream of its own
        for step in self._contenders[name]:
            for each in filter(None, (self._trial.setup, step)):
                each()
        self._gpu.synchronize()

    def _require_finite(self) -> None:
        for name, outputs in self._outputs.items():
            with blaming(name):
                outputs.require_finite()
