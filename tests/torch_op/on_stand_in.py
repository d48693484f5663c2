"""What test_launch.py runs in a process whose libcuda is driver.c. The bindings and the compiler are the real ones."""

import ctypes
import functools
import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from gpuprobe import _linear_launch
from gpuprobe._linear_launch import Rows, design_for, prepared
from gpuprobe.harness.build.compile import NoToolchain
from gpuprobe.harness.device.driver import CudaError, cu
from gpuprobe.harness.gpu.launch import Launch
from gpuprobe.probes.gemm._matrices import Matrix, Problem
from gpuprobe.probes.gemm.sm90._launch import OurGemm
from gpuprobe.probes.gemm.sm90._structs import PLAN
from tools.lock.memory import Memory

FIELDS = ("context", "stream", "blocks", "threads", "shared", "cluster", "overlap")
SMALL, ADDRESSES = Problem("bf16", 3, 4096, 4096, "bias"), (0x1000, 0x2000, 0x3000, 0x4000)
_CAPTURES = itertools.count(10)


def driver():
    return ctypes.CDLL("libcuda.so.1")


def variable(name):
    return ctypes.c_int.in_dll(driver(), name)


def taken_launch():
    last = driver().last_launch
    last.restype = ctypes.c_void_p
    header, arguments = np.split(np.frombuffer(ctypes.string_at(last(), 8 * len(FIELDS) + 4096), "u8"), [len(FIELDS)])
    ctypes.memset(last(), 0, header.nbytes + arguments.nbytes)
    return dict(zip(FIELDS, header.tolist(), strict=True), arguments=arguments.tolist())


def launch_of(problem, device=0, padding=0):
    pitch = problem.k + padding
    return prepared(device, problem, *(Rows(0x7000, (rows, pitch), pitch) for rows in (problem.m, problem.n)))


def both_launches(problem, padding):
    """The op's, which has had other addresses before, and the probe's of the same design."""
    launch, memory, device = launch_of(problem, padding=padding), Memory(), _linear_launch._device(0)
    design, (m, n, k) = design_for(problem, device.card), (problem.m, problem.n, problem.k)
    layouts = (m, k, padding), (n, k, padding), (1, n, 0), (m, n, 0)
    a, b, bias, c = (
        Matrix(memory.array("any", (rows, columns + more), "u2"), problem.dtype, rows, columns)
        for rows, columns, more in layouts
    )
    function, sizes = device.load(*design.kernels(problem))
    (ctypes.c_int * 16).in_dll(driver(), "sizes")[: len(sizes)] = sizes
    launch(*ADDRESSES, 1)
    launch(a.address, b.address, bias.address * problem.is_fused, c.address, 77)
    ours = taken_launch()
    gpu = SimpleNamespace(
        card=device.card,
        function=device.function,
        zeros=lambda *_: 0,
        launch=lambda _, grid, block, *args, **rest: Launch(function, 77, grid, block, args, sizes=sizes, **rest),
    )
    operands = SimpleNamespace(problem=problem, a=a, weights=[b], weights_apart=lambda: [b], sizes=[m], scales=None)
    operands.bias = bias if problem.is_fused else None
    with device.entered():
        OurGemm(gpu, design, operands, c).steps[0]()
    return design, ours, taken_launch()


def modules_loaded_by(problem, counts):
    before = variable("modules_loaded").value
    for count in counts:
        launch_of(replace(problem, m=count))(*ADDRESSES, 0)
    return variable("modules_loaded").value - before


def modules_loaded_in_a_capture():
    variable("capturing").value = 1
    try:
        return modules_loaded_by(replace(SMALL, dtype="f16"), [5]), driver().thread_state()
    finally:
        variable("capturing").value = 0


def independent_launches(*calls):
    """Each call is a problem and its addresses, "other" for another's kernel, or a capture's id with 0 for none."""
    variable("capturing").value, found, made = next(_CAPTURES), [], functools.cache(launch_of)
    for call in calls:
        if call == "other":
            ctypes.c_uint64.in_dll(driver(), "last_node").value += 1
        elif isinstance(call, int):
            variable("capturing").value = call
        else:
            launch, sizes = made(call[0]), _linear_launch._built(0, replace(call[0], m=8)).sizes
            (ctypes.c_int * 16).in_dll(driver(), "sizes")[: len(sizes)] = sizes
            launch(*call[1:], 77)
            plan = np.array(taken_launch()["arguments"], "u8").view("u1")[sum(sizes[:3]) : sum(sizes)].view(PLAN)
            found.append(bool(plan["is_independent"][0]))
    variable("capturing").value = 0
    return found


def launch_in_a_new_thread(device, current):
    """The card that it ran on, and whether the thread's state is as it was."""

    def context(index):
        return int(cu.cuDevicePrimaryCtxRetain(index))

    def run():
        if current is not None:
            cu.cuCtxPushCurrent(context(current))
        before = driver().thread_state(), int(cu.cuCtxGetCurrent())
        launch_of(SMALL, device)(*ADDRESSES, 0)
        return taken_launch()["context"] - context(0), before == (driver().thread_state(), int(cu.cuCtxGetCurrent()))

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def failed_launch():
    variable("launch_status").value = cu.CUresult.CUDA_ERROR_LAUNCH_FAILED
    with pytest.raises(CudaError) as error:
        launch_of(SMALL)(*ADDRESSES, 0)
    variable("launch_status").value = 0
    return str(error.value), driver().thread_state()


def without_a_compiler():
    refusal = patch.object(_linear_launch, "compile_cubin", side_effect=NoToolchain("NVRTC is not installed"))
    with refusal, warnings.catch_warnings(record=True, action="always") as caught:
        launches = [launch_of(replace(SMALL, m=count, epilogue="bias-silu")) for count in (1, 2)]
    return launches, [str(one.message) for one in caught], driver().thread_state()
