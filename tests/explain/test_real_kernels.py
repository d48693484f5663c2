"""The rules, on samples and counters from an H200 (driver 580, CUDA 13.0, PyTorch 2.11, Triton 3.6).

The samples are summed by line, operation and order of lanes. `planted` is the model-labelled fault that a kernel was
written to have, with its line's number and text. The rules were tuned on these kernels, so this only holds them still.
"""

import json
from collections import defaultdict

import pytest
from msgspec.structs import replace

from gpuprobe.harness.records import Explanation, Figure, SampledInstruction, SampledKernel
from gpuprobe.reports.run.causes import causes
from gpuprobe.reports.run.cures import Cures
from gpuprobe.reports.run.diagnosis import _busiest, busy_units
from gpuprobe.reports.run.explanation import sentences
from tests.builders import make_case
from tests.docs.pages import ROOT
from tests.explain.made_up import HERE

KERNELS = json.loads((HERE / "h200_kernels.json").read_text())
SLIGHT = {"harris2", "scan", "swapped", "t_gather", "tree"}  # their faults cost about a fifth of the time, or less
# Nsight Compute's counters bear these out.
LEFT_IN_A_TWIN = {"histogram_mended": "atomics", "ranks_mended": "latency"}
IDLE = {"cublas_small", "plain"}
SLOW = {name for name, one in KERNELS.items() if "planted" in one} - SLIGHT


def kernel(name, share=1):
    one = KERNELS[name]
    instructions = [
        SampledInstruction("", "file" * bool(line), line, kind, {why: share * n for why, n in stalls.items()}, orderly)
        for line, kind, orderly, stalls in one["lines"]
    ]
    figures = {name: Figure(value) for name, value in one["figures"].items()}
    branch = ("file", one["branch"]) if one["branch"] else None
    return SampledKernel(name, share, one["blocks"], 132, one["micros"] / 1e6, tuple(instructions), branch, figures)


def told(*kernels):
    case = replace(make_case({}), explanation=Explanation(kernels))
    found = causes(case, defaultdict(str))
    return found, sentences(case, found)[0]


@pytest.mark.parametrize("name", sorted(SLOW))
def test_a_planted_fault_is_the_only_cause_and_has_its_line(name):
    (kind, line, _), ((cause,), _) = KERNELS[name]["planted"], told(kernel(name))
    assert cause.kind == kind
    assert cause.line == line or kind == "too-few-blocks"


@pytest.mark.parametrize("name", sorted(KERNELS.keys() - SLOW - SLIGHT - LEFT_IN_A_TWIN.keys()))
def test_a_sound_kernel_is_told_so_unless_it_leaves_the_card_idle(name):
    assert told(kernel(name))[1].startswith("The card is not kept busy" if name in IDLE else "Sound: ")


@pytest.mark.parametrize("name", sorted(SLIGHT))
def test_a_slight_fault_is_no_cause_but_is_mentioned_and_not_called_sound(name):
    found, said = told(kernel(name))
    assert (found, said.startswith("No cause stands out. ")) == ([], True)
    assert KERNELS[name]["planted"][0] in said


@pytest.mark.parametrize("name", LEFT_IN_A_TWIN)
def test_a_twin_keeps_the_fault_that_is_left_in_it(name):
    assert [one.kind for one in told(kernel(name))[0]] == [LEFT_IN_A_TWIN[name]]


@pytest.mark.parametrize("name", ["matvec", "tile_transpose", "channels_first", "moments", "species", "text_length"])
def test_the_share_is_near_what_the_twin_saves(name):
    saved = 1 - KERNELS[f"{name}_mended"]["micros"] / KERNELS[name]["micros"]
    assert told(kernel(name))[0][0].share == pytest.approx(saved, abs=0.17)


def test_each_kernel_of_a_call_is_judged_by_its_own_counters_for_its_share_of_the_call():
    found, _ = told(kernel("cublas_bf16", 0.3), kernel("gram", 0.4), kernel("total", 0.3))
    assert [(one.kernel, one.kind, round(one.share, 1)) for one in found] == [
        ("gram", "bank-conflicts", 0.3),
        ("total", "atomics", 0.3),
    ]
    found, said = told(kernel("cublas_bf16", 0.85), kernel("total", 0.15))
    assert (found, "atomics (15%" in said) == ([], True)


def test_the_readme_shows_what_these_samples_give():
    slow, readme = kernel("channels_first"), " ".join((ROOT / "README.md").read_text().split())
    case = replace(make_case({}), figures=slow.figures, explanation=Explanation((slow,)))
    (cause,) = sentences(case, causes(case, Cures("NVIDIA H200")))
    assert f"{_busiest(busy_units(case))} {cause.replace('file:', 'kernels.py:')}" in readme
    assert f"{slow.seconds / kernel('channels_first_mended').seconds:.1f} times as fast" in readme
