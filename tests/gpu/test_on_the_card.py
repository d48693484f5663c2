import json
from pathlib import Path

import pytest

from gpuprobe.harness.build.compile import compile_cubin
from gpuprobe.harness.build.sass import disassemble
from gpuprobe.harness.device.driver import cu
from gpuprobe.harness.running.catalog import probe_names
from gpuprobe.harness.spec import Kernel, Sass
from tests.gpu.conftest import built

pytestmark = pytest.mark.gpu
HERE = Path(__file__).parent


def test_an_illegal_address_a_crash_and_a_hang_each_cost_one_case(cli):
    code, out, _ = cli("run", HERE / "faults.py", "--deadline", 2, "--format", "json")
    assert code == 1
    reasons = [case.get("reason", "") for case in json.loads(out)[0]["cases"]]
    assert reasons[0] == reasons[4] == ""
    assert "ILLEGAL_ADDRESS" in reasons[1]
    assert "SIGABRT" in reasons[2]
    assert "deadline" in reasons[3]


def test_the_audited_sass_is_what_the_driver_loaded_and_what_build_gives(gpu, tmp_path, monkeypatch):
    import cupy

    loaded = []

    class Watched(cupy.cuda.function.Module):
        def load(self, cubin):
            loaded.append(cubin)
            super().load(cubin)

    monkeypatch.setattr(cupy.cuda.compiler.function, "Module", Watched)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cupy"))
    kernel = Kernel(
        "compute/half2_throughput.cu", "chains", Sass(), {"FORMAT": "F32", "OP": "fma", "CHAINS": 3, "STEPS": 5}
    )
    timed = built(gpu, kernel)
    assert loaded == [timed.cubin.code]
    with gpu.case("", [timed]):
        registers = cu.cuFuncGetAttribute(cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS, gpu.function(kernel))
    assert registers == timed.registers
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "offline"))
    assert disassemble(compile_cubin(timed.unit).code, gpu.card.arch)["chains"].sass_hash == timed.function.sass_hash


def test_cupy_keeps_the_architecture_suffix(gpu, tmp_path, monkeypatch):
    if gpu.card.arch != "sm_90a":
        pytest.skip("needs sm_90a")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert built(gpu, Kernel("capabilities.cu", "feature", Sass(), {"FEATURE_WGMMA": True})).opcodes("HGMMA*")


def test_every_probe_passes_its_quick_cases(cli):
    code, out, err = cli("run", "--all", "--quick", "--format", "json")
    cases = [(run["info"]["probe"], case) for run in json.loads(out) for case in run["cases"]]
    assert [(probe, case["reason"]) for probe, case in cases if case.get("status") in ("failed", "invalid")] == []
    assert {probe for probe, _ in cases} == set(probe_names())
    assert all(case.get("verified", True) for _, case in cases)
    assert code == 0
    assert "is using the card" not in err


def test_the_documented_example_measures(cli):
    code, out, _ = cli("run", HERE.parents[1] / "docs/examples/saxpy.py", "--set", "threads=128")
    assert code == 0
    assert "of pin bandwidth" in out


def test_the_drivers_compiler_and_replayed_cubins_are_named(cli):
    def compiler(*flags):
        code, out, _ = cli("run", "timer-accuracy", "--quick", "--format", "json", *flags)
        assert code == 0
        return json.loads(out)[0]["cases"][0]["kernels"][0]["compiler"]

    assert compiler("--jit", "driver", "--label", "jit", "--all-gpus").startswith("driver")
    assert compiler("--cubins-from", "label=jit").startswith("driver")


def test_the_driver_compiles_as_an_application_gets_it(cli):
    """Compiled as for separate units, the grid barrier gains fences and fails its audit."""
    code, out, _ = cli("run", "sync-cost", "--jit", "driver", "--format", "json")
    assert [case["reason"] for case in json.loads(out)[0]["cases"] if case.get("status") == "failed"] == []
    assert code == 0


def test_doctor_finds_the_card(cli):
    checks = {check["check"]: check["verdict"] for check in json.loads(cli("doctor", "--format", "json").out)}
    assert checks["GPU"] == checks["compiler"] == checks["driver"] == "ok"
