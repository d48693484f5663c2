"""What the driver compiles, as the stand-in for CUPTI shows it."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gpuprobe.harness.errors import BuildError, NoGpu
from gpuprobe.harness.gpu import jit
from gpuprobe.harness.gpu.cupy_gpu import CupyGpu

pytestmark = [pytest.mark.exhaustive, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]


def drivers_compiler():
    return object.__new__(CupyGpu).drivers_compiler()


def test_each_compiling_thread_gets_the_cubin_of_its_own_ptx(cupti, monkeypatch):
    numbers, together, unloaded = itertools.count(), threading.Barrier(4), []

    def load(ptx):
        cupti.load_module(next(numbers), b"cubin of " + ptx)
        together.wait()
        return ptx

    def compiled(ptx):
        cupti.load_module(next(numbers), b"another module")
        return jit.load_ptx(ptx)

    monkeypatch.setattr(jit, "cu", SimpleNamespace(cuModuleLoadData=load, cuModuleUnload=unloaded.append))
    texts = [b"a", b"b", b"c", b"d"]
    with drivers_compiler(), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compiled, texts)) == [b"cubin of " + ptx for ptx in texts]
    assert sorted(unloaded) == texts
    assert cupti.calls_made().decode() == "attach subscribe listen unsubscribe detach "


def test_code_that_cupti_does_not_show_is_not_run(cupti, monkeypatch):
    monkeypatch.setattr(jit, "cu", SimpleNamespace(cuModuleLoadData=len, cuModuleUnload=int))
    with drivers_compiler(), pytest.raises(BuildError, match="the audit cannot see the code"):
        jit.load_ptx(b"PTX")


def test_a_cupti_that_another_tool_holds_is_named_and_left_detached(cupti):
    cupti.reset(b"subscribe")
    with pytest.raises(NoGpu, match=r"only CUPTI can show .*cuptiSubscribe: refused"), drivers_compiler():
        pass
    assert cupti.calls_made().decode() == "attach subscribe detach "
