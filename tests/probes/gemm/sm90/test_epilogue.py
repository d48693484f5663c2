"""What can be shown of the fused epilogue with no card."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, ndtr

from gpuprobe.harness.build.audit import audit
from gpuprobe.harness.build.compile import compile_cubin
from gpuprobe.harness.build.source import KERNELS, unit_of
from gpuprobe.harness.records import Case, Figure, Telemetry
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec import Timed
from gpuprobe.probes.gemm._matrices import Problem
from gpuprobe.probes.gemm.sm90 import gemm
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.reports.render.tables import grids
from tools.lock.libraries import stand_in_libraries
from tools.lock.stand_in import CARDS, StandInGpu

DEFINITIONS = {
    "bias": lambda x: x,
    "bias-gelu": lambda x: x * ndtr(x),
    "bias-gelu-tanh": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "bias-silu": lambda x: x * expit(x),
}
ON_THE_CPU = """
#include <math.h>
#include <stdio.h>
#define __device__
#define __fdividef(a, b) ((a) / (b))
#include "gemm/sm90/activations.cuh"
int main() {
  for (float x; fread(&x, 4, 1, stdin);) {
    const float all[] = {Identity::of(x), Gelu::of(x), GeluTanh::of(x), Silu::of(x)};
    fwrite(all, 4, 4, stdout);
  }
}
"""


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_activations_meet_their_definitions_and_keep_nan():
    Path("activations.cpp").write_text(ON_THE_CPU)
    subprocess.run(["g++", "-std=c++17", f"-I{KERNELS}", "activations.cpp", "-o", "activations"], check=True)
    far = np.geomspace(1e-30, 3e38, 500)
    x = np.concatenate([np.linspace(-20, 20, 40001), far, -far, [np.inf, np.nan]]).astype(np.float32)
    found = np.frombuffer(subprocess.check_output("./activations", input=x.tobytes()), np.float32).reshape(-1, 4)
    for own, definition in zip(found.T, DEFINITIONS.values(), strict=True):
        np.testing.assert_allclose(own, definition(x.astype(float)), rtol=2**-22, atol=1e-6)
    tail = (x > -6) & (x < -1)
    np.testing.assert_allclose(found[tail, 1], DEFINITIONS["bias-gelu"](x[tail].astype(float)), rtol=2e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("design", [Design(128, 256, store="deferred"), Design(64, 8, swapped=True)], ids=str)
def test_the_bias_is_loaded_after_the_wait_and_before_the_multiplies(design):
    [kernel] = design.kernels(Problem("bf16", 512, 512, 512, "bias-gelu"))
    unit = unit_of(kernel, "sm_90a")
    opcodes = [one.opcode for one in audit(kernel, unit, compile_cubin(unit)).function.instructions]
    multiply = next(place for place, opcode in enumerate(opcodes) if opcode.startswith("HGMMA"))
    loads = [place for place, opcode in enumerate(opcodes) if opcode.startswith("LDG")]
    stage_wait = next(place for place, opcode in enumerate(opcodes) if opcode.startswith("SYNCS.PHASECHK"))
    assert opcodes.count("ACQBULK") == 3  # the consumers' wait, an independent launch's last one, and the producer's
    assert opcodes.index("ACQBULK") < loads[0] <= loads[-1] < stage_wait < multiply
    # The read-only kind may be moved above the wait, and in an independent launch the plain kind may hit a stale L1.
    assert {opcodes[place] for place in loads} == {"LDG.E.STRONG.GPU"}


@pytest.mark.parametrize(
    ("epilogue", "code", "nearest"),
    [("bias", 4, None), ("bias-gelu-tanh", 36, None), ("bias-gelu", 36, "bias-gelu-tanh"), ("bias-silu", 4, "bias")],
)
def test_the_rival_fuses_the_same_bias_and_says_where_its_activation_differs(epilogue, code, nearest):
    with stand_in_libraries() as libraries:
        gpu = libraries.gpu = StandInGpu(CARDS[0])
        trial = gemm.trial(gemm.Case(m=24, n=64, k=64, epilogue=epilogue), gpu)
        prepared = gpu.take_calls()
        trial.step[0]()
        [launch] = gpu.take_calls()
        rivals = dict.fromkeys(trial.rivals, Timed(1.0, None, gpu.card, Telemetry()))
        figures = trial.figures(Timed(1.0, None, gpu.card, Telemetry(), rivals))
    settings = [call.split(", ")[1:3] for call in prepared if call.startswith("cublasLtMatmulDescSetAttribute")]
    [bias] = {value[1:] for attribute, value in settings if attribute == "8"}
    assert [value for attribute, value in settings if attribute == "7"] == [f"&{code}"] * 2
    assert f"{{{bias} 0 0 0 0}}" in launch
    assert trial.notes.get("cublas_epilogue") == nearest
    assert ("max_abs" in figures) == (nearest is None)


@pytest.mark.parametrize("kernel", ["overlap", "tuned", "autotuned"])
def test_a_ratio_is_shown_beside_the_epilogue_that_the_rival_had(kernel):
    figures = dict.fromkeys(("tflops", "vs_cublas", "vs_cublaslt"), Figure(1.0))
    case = Case(vars(gemm.Case(kernel, epilogue="bias-silu")), "ok", figures=figures, notes={"cublas_epilogue": "bias"})
    run = SimpleNamespace(info=SimpleNamespace(started=""), description=load_probe("gemm").description, cases=[case])
    [grid] = grids([run])
    assert dict(zip(grid.header, *grid.rows, strict=True))["cublas epilogue"] == "bias"


def test_an_epilogue_on_another_type_is_refused(cli):
    code, _, err = cli("sass", "gemm", "--set", "epilogue=bias", "--set", "dtype=tf32", "--arch", "sm_90a")
    assert code == 2
    assert "an epilogue needs bf16 or f16" in err
