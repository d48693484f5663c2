"""The `gemm` probe with DeepGEMM as one more rival. It needs PyTorch, so these cases run in this process."""

import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuprobe.harness.build.builder import Builder
from gpuprobe.harness.build.loaded_probe import LoadedProbe
from gpuprobe.harness.errors import one_line
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.worker.job import Setup, open_backend, run_case
from gpuprobe.harness.spec import Gpu, Trial
from gpuprobe.harness.spec.metrics import conventional
from gpuprobe.probes.gemm._matrices import Matrix, output
from gpuprobe.probes.gemm.sm90 import gemm
from tools.gemm.table import store_each

# TF32 is only ever the scales' type.
_TYPES = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "tf32": "float32"}


def is_installed() -> bool:
    return importlib.util.find_spec("deep_gemm") is not None


def _tensor(matrix: Matrix) -> Any:
    torch = importlib.import_module("torch")
    whole = torch.from_dlpack(matrix.storage.view(np.uint8)).view(getattr(torch, _TYPES[matrix.dtype]))
    return whole[: matrix.rows, : matrix.columns]


def _beside(library: Any, trial: Trial, case: gemm.Case, gpu: Gpu) -> Trial:
    """DeepGEMM gets its best: N and K compiled in, and scales that it need not transpose."""
    operands = gemm.operands_of(case, gpu)
    c = output(gpu, operands.problem)
    a, weights, multiply = _tensor(operands.a), [_tensor(one) for one in operands.weights], library.bf16_gemm_nt
    if scales := operands.scales:
        of_weights = _tensor(scales.stored_weights).contiguous()
        a, weights, multiply = (a, _tensor(scales.tokens).T), [(b, of_weights) for b in weights], library.fp8_gemm_nt

    def check() -> None:
        assert trial.check
        trial.check()
        operands.check(c, "DeepGEMM's C")

    steps = [partial(multiply, a, b, _tensor(c), compiled_dims="nk") for b in weights]
    return replace(trial, check=check, rivals={**trial.rivals, "deepgemm": steps})


def rivalled(library: Any) -> LoadedProbe:
    probe = load_probe("gemm")
    added = filter(None, map(conventional, ("vs_deepgemm", "deepgemm_card_joules")))

    def trial(case: gemm.Case, gpu: Gpu) -> Trial:
        return _beside(library, probe.spec.trial(case, gpu), case, gpu)

    return replace(probe, spec=replace(probe.spec, trial=trial, metrics=(*probe.spec.metrics, *added)))


def measure(cases: Sequence[gemm.Case], label: str, db: Path) -> None:
    """Each is BF16, or FP8 with block scales. After a fault, the rest fail too."""
    gpu, probe = open_backend(Setup()), load_probe("gemm")
    with Builder(gpu.card, gpu.compile) as builder:
        built = builder.build(probe, cases)
    try:
        library = importlib.import_module("deep_gemm")  # only now, since PyTorch may bring another NVRTC
        library.set_pdl(True)  # as our launches overlap
        probe = rivalled(library)
    except Exception as error:  # it loads PyTorch, its own library and a toolkit, each with its own ways to fail
        print(f"DeepGEMM is left out: {one_line(error)}", file=sys.stderr)
    measured = (run_case(probe, one, gpu).case for one in built)
    store_each(measured, "gemm-beside-deepgemm", probe.description, gpu.bundle, label, db)
