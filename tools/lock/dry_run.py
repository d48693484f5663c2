"""What each default case of a probe does, as named facts, found with no GPU."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from gpuprobe.harness.build.audit import AuditedKernel
from gpuprobe.harness.build.builder import Builder, BuiltCase
from gpuprobe.harness.build.capabilities import require
from gpuprobe.harness.build.compile import compiler_name
from gpuprobe.harness.build.loaded_probe import LoadedProbe
from gpuprobe.harness.device.card import Card
from gpuprobe.harness.errors import Unsupported
from gpuprobe.harness.measuring import case as measure
from gpuprobe.harness.records import Figure, Metric, Telemetry, axis_text, params_text
from gpuprobe.harness.spec import Counter as HardwareCounter
from gpuprobe.harness.spec import Energy, Kernel, Step, Timed, Trial
from gpuprobe.harness.spec.axes import defaults_of, params_of
from tools.lock.libraries import Libraries, stand_in_libraries
from tools.lock.lock_file import HASH_DIGITS, Facts, Lock
from tools.lock.stand_in import CARDS, StandInGpu, number_text, short_digest

# No round numbers, so that no two formulas agree by chance.
_SECONDS, _CLOCK_HZ = 1.2347e-3, 1.7551e9
_TELEMETRY = Telemetry(clock_mhz=1741, power_w=431.7, temperature_c=53)
_ENERGY = Energy(watts=437.3, idle_watts=141.9, joules=0.3719)
_CALLS_SHOWN = 3
_SERIAL = re.compile(r"(\w+)<(\d+)>")


def dry_run(probe: LoadedProbe, compiled: Sequence[Hashable] | None = None) -> Lock:
    """Compiling takes nearly all of the time. Given `compiled`, only those cases get their machine code."""
    homes = {case: home_card(probe, case) for case in probe.spec.cases}
    built = {case: BuiltCase(case) for case in homes}
    for card in CARDS:
        at_home = [case for case in (homes if compiled is None else compiled) if homes[case] is card]
        with Builder(card) as builder:
            built |= {one.case: one for one in builder.build(probe, at_home, enforce=False)}
    with stand_in_libraries() as libraries, np.errstate(all="ignore"):
        cases = {params_text(params_of(case)): _facts(probe, homes[case], built[case], libraries) for case in homes}
    return Lock(
        revision=probe.spec.revision,
        method_revision=measure.METHOD_REVISION,
        compiler=compiler_name(),
        metrics={one.name: _metric_text(one) for one in probe.description.metrics},
        cases=cases,
        defaults=frozenset(f"{axis}={axis_text(value)}" for axis, value in defaults_of(probe.axes).items()),
    )


def home_card(probe: LoadedProbe, case: Hashable) -> Card | None:
    """The first card that the case's kernels support."""
    for card in CARDS:
        with suppress(Unsupported):
            for kernel in probe.kernels(case, card):
                require(kernel.needs, card.arch)
            return card
    return None


def _facts(probe: LoadedProbe, card: Card | None, built: BuiltCase, libraries: Libraries) -> Facts:
    if card is None:
        return {"arch": "unsupported"}
    # A new card for each case, so that nothing depends on what an earlier case left in a cache.
    gpu = libraries.gpu = StandInGpu(card)
    try:
        if built.obstacle:
            raise built.obstacle
        trial = probe.trial(built.case, gpu)
    except Unsupported:
        # A card with more memory may run it, and then runs this code.
        return {"arch": "unsupported"} | ({"sass": _sass(built.kernels, gpu, _Names())} if built.kernels else {})
    prepared, names = gpu.take_calls(), _Names()
    gpu.start_steps()
    rivals = {f"rival {name}": trial.rivals[name] for name in sorted(trial.rivals)}
    steps = {"step": trial.step, **({"setup": trial.setup} if trial.setup else {}), **rivals}
    work = {role: _summary([names.give(call) for call in _calls(step, gpu)]) for role, step in steps.items()}
    return {
        "arch": card.arch,
        "sass": _sass(built.kernels, gpu, names),
        "prepare": _summary(sorted({names.known(call) for call in prepared} - {"synchronize()"}), shown=1),
        **work,
        "timer": " ".join(f"{name}={axis_text(value)}" for name, value in sorted(vars(trial.timer).items()) if value),
        **{f"figure {name}": _figure_text(one) for name, one in sorted(trial.figures(_timed(trial, card)).items())},
        **{f"figure {name}": _counter_text(one) for name, one in sorted(trial.counters.items())},
    }


class _Names:
    """Numbers buffers and kernels as the timed work meets them, whatever the order in which they were made."""

    def __init__(self) -> None:
        self._names, self._counts = dict[str, str](), Counter[str]()

    def give(self, call: str) -> str:
        for kind, serial in _SERIAL.findall(call):
            if serial not in self._names:
                self._counts[kind] += 1
                self._names[serial] = f"{kind}{self._counts[kind]}"
        return self.known(call)

    def known(self, call: str) -> str:
        return _SERIAL.sub(lambda found: self._names.get(found[2], found[1]), call)


def _calls(step: Step | Sequence[Step], gpu: StandInGpu) -> Iterator[str]:
    for turn, one in enumerate([step] if callable(step) else step):
        if turn:
            yield "next turn"
        own_seconds = one()
        yield from gpu.take_calls()
        if isinstance(own_seconds, float):
            yield f"reports {number_text(own_seconds)} s"


def _summary(calls: Sequence[str], shown: int = _CALLS_SHOWN) -> str:
    """The first few calls in full, and a digest that covers the rest and their order."""
    counts = Counter(calls)
    listed = [call if count == 1 else f"{count} x {call}" for call, count in counts.items()][:shown]
    if len(listed) < len(calls):
        listed.append(f"{len(calls)} calls in all, digest {short_digest(' '.join(calls))}")
    return "; ".join(listed) or "nothing"


def _sass(kernels: Sequence[AuditedKernel], gpu: StandInGpu, names: _Names) -> str:
    """Those of the timed work by their numbers, then those that only make inputs or check outputs."""

    def label(kernel: Kernel) -> str:
        handles = (names.known(gpu.text(handle)) for known, handle in gpu.functions if known == kernel)
        return next((f"{name}:" for name in handles if name != "kernel"), "")

    hashes = {label(one.kernel) + one.function.sass_hash[:HASH_DIGITS] for one in kernels}
    return " ".join(sorted(hashes, key=lambda text: (":" not in text, text))) or "no kernels"


def _timed(trial: Trial, card: Card) -> Timed:
    def timed(seconds: float, clock_hz: float, rivals: dict[str, Timed]) -> Timed:
        low_seconds = seconds * 0.9137 if trial.timer.every_core else None
        energy = _ENERGY if trial.timer.energy else None
        return Timed(seconds, clock_hz, card, _TELEMETRY, rivals, low_seconds, energy, [seconds])

    def rival(name: str) -> Timed:  # its time follows from its name alone, so a new rival moves no other
        return timed(_SECONDS * (0.5 + int(short_digest(name), 16) % 397 / 1000), _CLOCK_HZ * 0.97, {})

    return timed(_SECONDS, _CLOCK_HZ, {name: rival(name) for name in trial.rivals})


def _figure_text(figure: float | Figure) -> str:
    value, ceiling = (figure.value, figure.ceiling) if isinstance(figure, Figure) else (figure, None)
    return number_text(value) + ("" if ceiling is None else f" of {number_text(ceiling)}")


def _metric_text(metric: Metric) -> str:
    return (metric.unit or "no unit") + (f", {metric.better} is better" if metric.better else "")


def _counter_text(counter: HardwareCounter) -> str:
    value = counter.derive({name: 1000.0 + int(short_digest(name), 16) % 9973 for name in counter.needs})
    return f"{'none' if value is None else number_text(value)} from {' '.join(sorted(set(counter.needs)))}"
