"""Fixtures for sampler.cpp, a stand-in for CUPTI."""

import ctypes
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from cuda.pathfinder import load_nvidia_dynamic_lib

from gpuprobe.harness.build.compile import include_options
from gpuprobe.harness.cupti import activity, calls, library, pc_sampling
from gpuprobe.harness.gpu import cupy_gpu


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    headers = Path(load_nvidia_dynamic_lib("cupti").abs_path).parents[1] / "include"
    path, source = tmp_path_factory.mktemp("cupti") / "sampler.so", Path(__file__).with_name("sampler.cpp")
    subprocess.run(["g++", "-shared", "-fPIC", f"-I{headers}", *include_options(), source, "-o", path], check=True)
    stand_in = ctypes.CDLL(str(path))
    stand_in.calls_made.restype = ctypes.c_char_p
    return stand_in


@pytest.fixture
def cupti(built, monkeypatch):
    for module in (library, activity):
        monkeypatch.setattr(module, "library", lambda: built)
    monkeypatch.setattr(calls, "_load_companions", lambda: None)
    for module in (activity, pc_sampling, cupy_gpu):
        monkeypatch.setattr(module, "cu", SimpleNamespace(cuCtxGetCurrent=lambda: 1 << 40, cuCtxSynchronize=int))
    built.reset(b"")
    return built
