"""An untimed pass that finds which instructions a case's time goes to."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuprobe.harness.build.audit import AuditedKernel
from gpuprobe.harness.build.blame import blamed, operation
from gpuprobe.harness.build.lanes import lanes_of, parting_branch
from gpuprobe.harness.build.lines import Line, code_of, if_above, lines_of, with_callers
from gpuprobe.harness.build.names import demangled
from gpuprobe.harness.build.sass import disassemble_code
from gpuprobe.harness.cupti.library import CuptiError
from gpuprobe.harness.cupti.pc_sampling import FunctionSamples
from gpuprobe.harness.errors import GpuprobeError, one_line
from gpuprobe.harness.measuring.backend import Backend
from gpuprobe.harness.measuring.case import as_steps
from gpuprobe.harness.measuring.counters import Counting, Values
from gpuprobe.harness.measuring.host_timer import HostTimer
from gpuprobe.harness.measuring.real_calls import Untraceable
from gpuprobe.harness.measuring.sampling import HOST_CLOCK
from gpuprobe.harness.measuring.timers import timer_for
from gpuprobe.harness.measuring.traced_calls import Call
from gpuprobe.harness.records import Case, Explanation, Figure, SampledInstruction, SampledKernel, digest
from gpuprobe.harness.spec import Trial

KEEP_SAMPLES = "GPUPROBE_KEEP_SAMPLES"  # names a folder for raw samples and their cubins
_SAMPLED_SECONDS, _MOST_CALLS = 0.005, 200
_PERIOD, _LONGEST_AT_PERIOD = 11, 0.02  # a longer call is sampled less often
_LEAST_SHARE = 0.1  # of a call's time, for a kernel to be disassembled
_ALONE = 0.9  # of a call's time, for the call's counters to be a kernel's own
_MOST_COUNTED_LAUNCHES, _AS_LONG = 256, 0.8
BLOCKS = "sm__ctas_launched.sum"
_FEWEST_SAMPLES = 200  # which give a share to within 0.07


def explained(
    case: Case, trial: Trial, gpu: Backend, counting: Counting | None, built: Sequence[AuditedKernel] = ()
) -> Case:
    """After the timing, which it therefore cannot disturb. If it fails, the case stands, and says why."""
    if not counting or not counting.explains or counting.refusal or not case.timing or case.status != "ok":
        return case
    if isinstance(timer := timer_for(trial.timer, gpu, HOST_CLOCK), HostTimer):
        return replace(case, remarks=(*case.remarks, "not explained: it times the host, and not a kernel"))
    calls = min(_MOST_CALLS, math.ceil(_SAMPLED_SECONDS / case.timing.median))
    period = _PERIOD + max(0, math.ceil(math.log2(case.timing.median / _LONGEST_AT_PERIOD)))
    work, card = (as_steps(trial.step), trial.setup, timer.launching), gpu.card
    with gpu.on_stream(), ThreadPoolExecutor(1) as pool:
        try:
            call, samples = gpu.sample(*work, calls, period)
            examining = pool.submit(
                explanation, call, samples, card.arch, card.sm_count, built
            )  # which takes as long as counting does
        except (CuptiError, Untraceable) as error:
            examining, problem = None, error
        figures = counting.figures(trial.counters, partial(gpu.count, *work))(case.timing)
        case = replace(case, figures=case.figures | _as_figures(figures))
        if counting.refusal:
            return case
        if not examining:
            return _not_explained(case, problem)
        try:
            launches = gpu.count_each(*work, [*counting.needs, BLOCKS], most) if (most := _to_count(call)) else []
            _keep(case=case, work=call.work, samples=samples, launches=launches, arch=card.arch)
            found = with_counters(examining.result(), call, figures, launches, counting)
            return replace(case, explanation=found)
        except (GpuprobeError, OSError) as error:
            return _not_explained(case, error)


def _not_explained(case: Case, error: Exception) -> Case:
    return replace(case, remarks=(*case.remarks, f"not explained: {one_line(error)}"))


def _keep(**raw: object) -> None:
    if folder := os.environ.get(KEEP_SAMPLES):
        packed = msgspec.msgpack.encode(raw)
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{digest(packed)}.msgpack").write_bytes(packed)


def _to_count(call: Call) -> int:
    """How many launches to count apart. Each costs up to 20 ms, so it ends once every kernel has had a long one."""
    if any(one.in_graph for one in call.kernels):
        return 0
    needed = 0
    for name in (name for name, share in _shares(call).items() if _LEAST_SHARE <= share < _ALONE):
        lengths = {at: one.end - one.start for at, one in enumerate(call.kernels, 1) if demangled(one.kind) == name}
        long = _AS_LONG * max(lengths.values())
        needed = max(needed, next(at for at, length in lengths.items() if length >= long))
    return min(needed, _MOST_COUNTED_LAUNCHES)


def with_counters(
    found: Explanation, call: Call, of_call: Values, launches: Sequence[Values], counting: Counting
) -> Explanation:
    """Gives each kernel the figures of counters that cover it alone."""
    counted, gaps, shares = defaultdict(list), list(found.gaps), _shares(call)
    for launch, values in zip(call.kernels, launches, strict=False):
        if values.get(BLOCKS) == math.prod(launch.grid):  # on several streams, the two orders may differ
            counted[demangled(launch.kind)].append(values)

    def figures(name: str) -> Values:
        if shares[name] >= _ALONE:
            return of_call
        if counted[name]:
            return counting.of_launches(counted[name])
        why = "CUPTI cannot count it apart from the rest of the call"
        gaps.append((name, why + " while a CUDA graph is in use" * any(one.in_graph for one in call.kernels)))
        return {}

    kernels = tuple(replace(one, figures=_as_figures(figures(one.name))) for one in found.kernels)
    return replace(found, kernels=kernels, gaps=tuple(gaps))


def _as_figures(values: Mapping[str, float]) -> dict[str, Figure]:
    return {name: Figure(float(value)) for name, value in values.items()}


def _shares(call: Call) -> dict[str, float]:
    """Of the call's time, by the kernel's name."""
    whole, shares = sum(one.end - one.start for one in call.work) or 1, defaultdict[str, float](float)
    for one in call.kernels:
        shares[demangled(one.kind)] += (one.end - one.start) / whole
    return shares


def explanation(
    call: Call, samples: Sequence[FunctionSamples], arch: str, sm_count: int, built: Sequence[AuditedKernel] = ()
) -> Explanation:
    """`call` is a trace of the step alone. Samples of any other kernel, such as the set-up's, are left out."""
    of_symbol = Counter[str]()
    for one in samples:
        of_symbol[demangled(one.symbol)] += _count(one)
    chosen, gaps = [], []
    for name, share in _shares(call).items():
        launches = [one for one in call.kernels if demangled(one.kind) == name]
        if share >= _LEAST_SHARE and of_symbol[name] < _FEWEST_SAMPLES:
            gaps.append((name, f"it got only {of_symbol[name]} samples"))
            continue
        # Triton gives one name to all the variants of a kernel.
        for one in (one for one in samples if demangled(one.symbol) == name and _count(one)):
            if (own := share * _count(one) / of_symbol[name]) >= _LEAST_SHARE:
                if cut := code_of(one.cubin, one.symbol):
                    chosen.append((own, one, cut.machine_code, launches))
                else:
                    gaps.append((name, "CUPTI did not show its machine code"))
    chosen.sort(key=lambda one: -one[0])
    with ThreadPoolExecutor() as pool:  # nvdisasm is slow to start
        located = [pool.submit(lines_of, one.cubin, one.symbol, built) for _, one, _, _ in chosen]
        functions = disassemble_code([code for _, _, code, _ in chosen], arch)
    kernels, sources = [], dict[str, str]()
    for (share, one, code, launches), function, finding in zip(chosen, functions, located, strict=True):
        stalls, lanes, (lines, texts) = blamed(function, code, one.stalls), lanes_of(function), finding.result()
        counts = [sum(own.values()) for own in stalls]
        lines, total = with_callers(function, lines, counts), _count(one)
        instructions = tuple(
            SampledInstruction(
                f"{its.predicate} {its.opcode} {its.operands}".strip(),
                *lines.get(index, ("", 0)),
                operation(its.opcode),
                {reason: share * count / total for reason, count in stalls[index].items()},
                index in lanes.orderly,
            )
            for index, its in enumerate(function.instructions)
        )
        branch = None
        if (parts_at := parting_branch(function, lanes.parting, counts)) is not None:
            branch = lines.get(parts_at, Line())
            branch = if_above(branch, texts) if parts_at in lanes.joined else branch
        blocks = max(math.prod(launch.grid) for launch in launches)
        seconds = sum(launch.end - launch.start for launch in launches) / len(launches) / 1e9
        kernels.append(SampledKernel(demangled(one.symbol), share, blocks, sm_count, seconds, instructions, branch))
        sources |= {file: texts[file] for file in {line.file for line in lines.values()} if texts.get(file)}
    return Explanation(tuple(kernels), sources, tuple(gaps))


def _count(samples: FunctionSamples) -> int:
    return sum(sum(reasons.values()) for reasons in samples.stalls.values())
