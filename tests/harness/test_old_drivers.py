"""The "before" side of an upgrade is an old driver, so each call must exist there or say what it needs."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cuda.bindings import driver

import gpuprobe
from gpuprobe.harness.device.driver import NEWER_ATTRIBUTES, OLDEST_CUDA, introduced_in, launch_config

ROOT = Path(gpuprobe.__file__).parent
# Calls that the oldest driver lacks. A case that makes one must be able to do without, or be worth losing there.
NEWER_CALLS = {"cuGraphGetEdges_v2": 12030}
LAST_ATTRIBUTE_OF_OLDEST = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_UNIFIED_FUNCTION_POINTERS

# A driver of CUDA 12.2 whose functions do nothing. The bindings ask for each by the level that brought it.
STAND_IN = r"""
#include <string.h>
static int succeed() { return 0; }
static int invalid_value() { return 1; }
static int unsupported_ptx() { return 222; }
static int version(int* level) { *level = 12020; return 0; }
int cuGetProcAddress_v2(const char* name, void** function, int level, long flags, int* status) {
    *function = level > 12020 ? 0
        : !strcmp(name, "cuDriverGetVersion") ? (void*)version
        : !strcmp(name, "cuDeviceGetAttribute") ? (void*)invalid_value
        : !strcmp(name, "cuModuleLoadData") ? (void*)unsupported_ptx
        : (void*)succeed;
    return 0;
}
"""
SCRIPT = """
from gpuprobe.harness.device.driver import cu
from gpuprobe.harness.errors import GpuprobeError
from gpuprobe.harness.gpu.jit import load_ptx
from gpuprobe.harness.gpu.launch import Launch

attributes = cu.CUdevice_attribute
for step in (
    lambda: Launch(1, 0, 4, 32, [1, 2.0], sizes=(8, 4), shared=1 << 16, cluster=16, overlap=True)(),
    lambda: cu.cuFuncGetParamInfo(1, 0),
    lambda: cu.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK, 0),
    lambda: cu.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0),
    lambda: load_ptx(b"newer PTX"),
):
    try:
        step()
        print("done")
    except GpuprobeError as error:
        print(f"{type(error).__name__}: {error}")
"""


def words_in_the_source():
    """Every attribute and every string, since ctypes takes a function's name as one."""
    for folder, _, files in os.walk(ROOT, followlinks=True):
        for file in (name for name in files if name.endswith(".py")):
            for node in ast.walk(ast.parse(Path(folder, file).read_text())):
                if isinstance(node, ast.Attribute):
                    yield node.attr
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value


@pytest.fixture(scope="module")
def words():
    return set(words_in_the_source())


def test_every_driver_call_is_in_the_oldest_driver_or_is_listed(words):
    calls = {word: introduced_in(word) for word in words if re.fullmatch(r"cu[A-Z][a-z]\w+", word)}
    assert {"cuLaunchKernelEx", "cuCtxCreate_v2", "cuTensorMapEncodeTiled"} <= calls.keys()
    assert {name: level for name, level in calls.items() if not level or level > OLDEST_CUDA} == NEWER_CALLS


def test_every_device_attribute_is_in_the_oldest_driver_or_is_listed(words):
    newer = {one.name for one in driver.CUdevice_attribute if one > LAST_ATTRIBUTE_OF_OLDEST}
    assert {name for name in newer if {name, name.removeprefix("CU_DEVICE_ATTRIBUTE_")} & words} == {*NEWER_ATTRIBUTES}


@pytest.mark.parametrize(
    ("function", "level"),
    [("cuFuncGetParamInfo", 12040), ("cuGraphGetEdges", 10000), ("cuMemAlloc_v2", 3020), ("cuNothing", None)],
)
def test_versions_are_read_from_the_toolkits_header(function, level):
    assert introduced_in(function) == level


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_on_a_stand_in_for_driver_535_launches_work_and_the_rest_says_what_it_needs():
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1", "-xc", "-"]
    subprocess.run(command, input=STAND_IN, text=True, check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(Path.cwd()), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    launch, call, attribute, other, jit = done.stdout.splitlines()
    assert launch == "done"
    assert call == "Unsupported: needs CUDA 12.4 (driver 550) or newer: this driver lacks cuFuncGetParamInfo"
    assert attribute.startswith("Unsupported: needs CUDA 12.8 (driver 570) or newer")
    assert other == "CudaError: cuDeviceGetAttribute: CUDA_ERROR_INVALID_VALUE"
    assert re.fullmatch(r"Unsupported: `--jit driver` needs .* NVRTC .* CUDA 12.2 \(driver 535\).*", jit)


def test_a_launch_configuration_holds_what_it_was_given():
    config = launch_config((6, 3), 32, stream=5, shared=1024, cluster=2, overlap=True)
    assert (config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX, config.blockDimZ) == (6, 3, 1, 32, 1)
    assert (int(config.hStream), config.sharedMemBytes, config.numAttrs) == (5, 1024, 2)
    cluster, overlap = (attribute.value for attribute in config.attrs)
    assert (cluster.clusterDim.x, cluster.clusterDim.z, overlap.programmaticStreamSerializationAllowed) == (2, 1, 1)
    assert launch_config(1, 1).numAttrs == 0
