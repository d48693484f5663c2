"""Real machine code and real counters, with samples that are made up, since offsets change with the compiler."""

import functools
import re
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from gpuprobe.harness.build.compile import compile_cubin
from gpuprobe.harness.build.lines import code_of, lines_of
from gpuprobe.harness.build.sass import disassemble_code, disassemble_together
from gpuprobe.harness.build.source import unit_of
from gpuprobe.harness.cupti.pc_sampling import FunctionSamples
from gpuprobe.harness.measuring.counters import Counting
from gpuprobe.harness.measuring.explanation import explanation, with_counters
from gpuprobe.harness.measuring.traced_calls import Call, Work
from gpuprobe.harness.records import Figure
from gpuprobe.harness.spec import Kernel
from tests.reports.counted import WORKLOADS, as_stored_before, raw_values
from tests.scripted import ScriptedGpu

HERE = Path(__file__).parent
ARCH = "sm_90a"


def marked(word, file="kernels.cu"):
    """The number of the line that ends in this comment."""
    lines = (HERE / file).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if re.search(f"(//|#) {word}$", line))


@functools.cache
def cubin(*, lines=True):
    code = compile_cubin(unit_of(Kernel("kernels.cu", "", options=("-lineinfo",) * lines), ARCH, HERE)).code
    disassemble_together([code], ARCH)
    return code


def samples(symbol, *stalls, code=None):
    """Each stall is an opcode's pattern, a reason and a count. It may end in a line's number, to choose by that too.

    A pattern that ends in `+` means the instruction after that one.
    """
    code = code or cubin()
    (function,) = disassemble_code([code_of(code, symbol).machine_code], ARCH)
    found = defaultdict(dict)
    for pattern, reason, count, *line in stalls:
        lines = lines_of(code, symbol, ())[0] if line else {}
        index = next(
            index
            for index, one in enumerate(function.instructions)
            if re.match(pattern.rstrip("+"), one.opcode) and (not line or lines[index].number == line[0])
        )
        found[16 * (index + pattern.endswith("+"))][reason] = count
    return FunctionSamples(symbol, code, found)


def call_of(*symbols, blocks=4096, micros=100):
    return Call(tuple(Work(0, 1000 * micros, 0, 0, one, (blocks, 1, 1), (256, 1, 1)) for one in symbols))


def explained(workload, *sampled, call=None, **figures):
    """`figures` are made up too, for the counters that the H200 was not asked for."""
    case = as_stored_before(workload)
    counting, call = Counting([], "sm_90", [], explains=True), call or call_of(*(one.symbol for one in sampled))
    counted = counting.figures({}, lambda _: raw_values(workload))(case.timing) | figures
    return replace(
        case,
        figures=case.figures | {name: Figure(value) for name, value in counted.items()},
        explanation=with_counters(explanation(call, sampled, ARCH, 132), call, counted, [], counting),
    )


class GatheringGpu(ScriptedGpu):
    """Whatever it is given, it runs `gather`, with the counters of a strided copy on an H200."""

    def __init__(self, index=0):
        timing = WORKLOADS["strides"]["case"]["timing"]
        super().__init__(seconds=lambda: timing["median"], clock_mhz=timing["sm_clock_mhz"])

    def count(self, steps, setup, launching, metrics):
        return raw_values("strides")

    def sample(self, steps, setup, launching, calls, period):
        code = self.kernels[0].cubin.code if self.kernels else cubin()
        return call_of("gather"), [samples("gather", ("FADD", "long_scoreboard", 900), code=code)]
