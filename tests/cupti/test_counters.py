"""What can be shown of the counters with no GPU: layouts, names, and the order of calls to a stand-in."""

import ctypes
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from cuda.pathfinder import load_nvidia_dynamic_lib

from gpuprobe.harness.build.compile import compiler_name, include_options
from gpuprobe.harness.cupti import activity, calls, counters, library, metrics, modules, pc_sampling
from gpuprobe.harness.cupti.counters import Counters, CountersUnavailable
from gpuprobe.harness.cupti.metrics import _CHIPS, describe, new_host
from gpuprobe.harness.errors import UsageError
from gpuprobe.harness.measuring.counters import Counting, usual_counters, witness_counters
from gpuprobe.harness.measuring.explanation import BLOCKS
from gpuprobe.reports.run.causes import WITNESSES
from tests.probes.sample import mostly_exhaustive

HEADERS = (
    "cupti_version.h",
    "cupti_target.h",
    "cupti_profiler_target.h",
    "cupti_profiler_host.h",
    "cupti_range_profiler.h",
    "cupti_pcsampling.h",
    "cupti_callbacks.h",
)
READ, HITS = "dram__bytes_read.sum", "lts__t_sector_hit_rate.pct"
MANUAL = (Path(__file__).parents[2] / "docs/your-kernels.md").read_text()
DOCUMENTED = set(re.findall(r"`(\w+_(?:mb|rate|factor|use|gflop|busy|wait))`", MANUAL))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_structures_match_the_headers():
    cupti = Path(load_nvidia_dynamic_lib("cupti").abs_path).parents[1] / "include"
    declarations = "".join((cupti / header).read_text() for header in HEADERS)
    facts = [
        f"CUPTI_PROFILER_TYPE_RANGE_PROFILER == {calls.RANGE_PROFILER}",
        f"CUPTI_METRIC_TYPE_COUNTER == {calls.COUNTER}",
        f"CUPTI_METRIC_TYPE_RATIO == {calls.RATIO}",
        f"CUPTI_METRIC_TYPE_THROUGHPUT == {calls.THROUGHPUT}",
        f"CUPTI_AutoRange == {calls.AUTO_RANGE}",
        f"CUPTI_UserRange == {calls.USER_RANGE}",
        f"CUPTI_UserReplay == {calls.USER_REPLAY}",
        f"CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS == {pc_sampling.CONTINUOUS}",
        f"CUPTI_STALL_REASON_STRING_SIZE == {pc_sampling.LONGEST_REASON}",
        f"CUPTI_CB_DOMAIN_RESOURCE == {modules.RESOURCES}",
        f"CUPTI_CBID_RESOURCE_MODULE_LOADED == {modules.MODULE_LOADED}",
        f"CUPTI_CBID_RESOURCE_MODULE_PROFILED == {modules.MODULE_PROFILED}",
        f"CUpti_GetCubinCrcParamsSize == {ctypes.sizeof(pc_sampling.Crc)}",
    ]
    settings = {
        "SAMPLING_PERIOD": pc_sampling.PERIOD,
        "STALL_REASON": pc_sampling.REASONS,
        "HARDWARE_BUFFER_SIZE": pc_sampling.CARDS_BUFFER,
        "COLLECTION_MODE": pc_sampling.MODE,
        "ENABLE_START_STOP_CONTROL": pc_sampling.START_STOP,
        "SAMPLING_DATA_BUFFER": pc_sampling.DATA_BUFFER,
    }
    facts += [f"CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_{name} == {value}" for name, value in settings.items()]

    def members(name, layout, fields):
        for member, _ in fields:
            field, member = getattr(layout, member), member.replace("structSize", "size" if "PCSa" in name else member)
            yield f"offsetof({name}, {member}) == {field.offset} && sizeof({name}::{member}) == {field.size}"

    sampling = (getattr(pc_sampling, own) for own in ("Stall", "Place", "Data", "Setting", "Crc"))
    for layout in (*sampling, modules.Module, modules.Resource):
        facts.append(f"sizeof({layout.__name__}) == {ctypes.sizeof(layout)}")
        facts += members(layout.__name__, layout, layout._fields_)
    for function in calls.MEMBERS:
        name = re.search(rf"CUPTIAPI {function}\((\w+)", declarations)[1]
        layout = calls.structure(function)
        facts.append(f"sizeof({name}) <= {ctypes.sizeof(layout)}")
        size = f"{name}Size" if "PCSampling" in name else f"{name}_STRUCT_SIZE"
        facts.append(f"{size} == {calls.declared_size(function)} || CUPTI_API_VERSION >= 130100")
        facts += members(name, layout, layout._fields_[:-1])
    source = [f"#include <{header}>" for header in HEADERS] + [f"static_assert({fact});" for fact in facts]
    command = ["g++", "-std=c++17", "-fsyntax-only", f"-I{cupti}", *include_options(), "-xc++", "-"]
    done = subprocess.run(command, input="\n".join(source), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_cupti_that_would_crash_without_a_driver_is_not_called(monkeypatch):
    def load(path):
        if path == "libcuda.so.1":
            raise OSError
        return SimpleNamespace(cuptiProfilerHostGetSinglePassSets=None)

    monkeypatch.setattr(library, "ctypes", SimpleNamespace(CDLL=load))
    with pytest.raises(library.CuptiError, match="need an NVIDIA driver"):
        library.library.__wrapped__()


def test_names_come_with_their_units():
    found = describe([READ, HITS, READ + ".per_second", "CTC.TriageCompute.ctc__rx_bytes.sum"], "sm_90a")
    assert [info.unit for info in found.values()] == ["byte", "percent", "byte/second", "byte"]
    assert "DRAM" in found[READ].description


@pytest.mark.exhaustive
@pytest.mark.parametrize("capability", _CHIPS)
def test_each_chip_has_the_usual_counters_and_can_read_them_together(capability):
    usual = usual_counters(f"sm_{capability}")
    shares_the_hosts_memory = capability in ("87", "110", "121")
    assert DOCUMENTED ^ usual.keys() == ({"dram_mb", "dram_busy"} if shares_the_hosts_memory else set())
    names = sorted({name for _, one in usual.values() for name in one.needs})
    counters._Configuration(names, new_host(_CHIPS[capability]))  # refuses some sets of names that all exist
    witnesses = witness_counters(f"sm_{capability}")
    assert tuple(witnesses) == WITNESSES
    names = sorted({name for _, one in (usual | witnesses).values() for name in one.needs})
    counters._Configuration(names, new_host(_CHIPS[capability]))
    apart = {*Counting([], f"sm_{capability}", [], explains=True).needs, BLOCKS}
    counters._Configuration(sorted(apart), new_host(_CHIPS[capability]))


@pytest.mark.parametrize("capability", mostly_exhaustive(_CHIPS, quick=["90"]))
def test_tensor_operations_of_every_type_are_counted(capability):
    if capability in ("103", "121") and compiler_name().startswith("NVRTC 12.8"):
        pytest.skip("CUDA 12.8 is older than this chip")
    offered = metrics._catalogue(_CHIPS[capability])._types
    types = {
        name for name in offered if re.fullmatch(r"sm__ops_path_tensor_src_(?!int[14]|.*(sparsity|realtime)).*", name)
    }
    assert {name.removesuffix(".sum") for name in usual_counters(f"sm_{capability}")["tensor_gflop"][1].needs} == types


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("dram__bytes_read", READ),
        ("dram_bytes_read.sum", READ),
        ("dram__bytes_raed.sum", READ),
        ("DRAM__BYTES_READ.SUM", READ),
        (f" {READ}", READ),
        ("dram__bytes_read.sum.per_sec", READ + ".per_second"),
        ("lts__t_sector_hit_rate", HITS),
        ("lts__t_sector_hit_rate.sum", HITS),
        ("sm__throughput", "sm__throughput.avg.pct_of_peak_sustained_elapsed"),
    ],
)
def test_a_wrong_name_gets_a_suggestion(given, meant):
    with pytest.raises(UsageError, match=re.escape(f"unknown counter {given!r} on GH100: did you mean {meant!r}?")):
        describe([given], "sm_90")


@pytest.mark.parametrize("given", ["", "?", "x" * 100_000, "a\0b"], ids=["empty", "mark", "long", "nul"])
def test_a_name_like_no_other_gets_an_example(given):
    with pytest.raises(UsageError, match="such as 'dram__bytes_read"):
        describe([given], "GH100")


class Card:
    """Stands in for the functions that need a GPU. Those of the host are CUPTI's own, but for the evaluation."""

    def __init__(self, monkeypatch):
        self.log, self.failures, self.passes, self.values = [], {}, 2, [4096.0, 50.0]
        self._real = library.call
        monkeypatch.setattr(library, "call", self._call)
        driver = SimpleNamespace(cuCtxGetCurrent=lambda: 1, cuCtxGetDevice=lambda: 0, cuCtxSynchronize=lambda: None)
        monkeypatch.setattr(counters, "cu", driver)
        monkeypatch.setattr(activity, "cu", driver)
        monkeypatch.setattr(activity, "call", lambda function, *_: self.log.append(function))

    def _call(self, function, reference):
        params, step = reference._obj, re.sub("cupti(RangeProfiler|Profiler|Device)", "", function)
        self.log.append(step)
        if step in self.failures:
            raise library.CuptiError(f"{function}: failed", self.failures[step])
        if step == "HostEvaluateToGpuValues":
            for index in range(params.numMetrics):
                params.pMetricValues[index] = self.values[index]
        elif step.startswith("Host"):
            if step == "HostInitialize":
                params.pCounterAvailabilityImage = None
            self._real(function, reference)
        elif step == "GetChipName":
            params.pChipName = b"GH100"
        elif step == "Stop":
            params.isAllPassSubmitted = self.log.count("Stop") % self.passes == 0
        elif step == "GetCounterDataInfo":
            params.numTotalRanges = 1


@pytest.fixture
def card(monkeypatch):
    return Card(monkeypatch)


def test_each_pass_prepares_outside_the_range_and_a_set_is_configured_once(card):
    reader = Counters()
    assert reader.collect([HITS, READ], lambda: None) == {READ: 4096.0, HITS: 50.0}
    card.log.clear()
    reader.collect([READ, HITS, READ], lambda: card.log.append("run"), lambda: card.log.append("before"))
    assert [step for step in card.log if not step.startswith("HostGet")] == [  # but for looking the names up
        "cuptiActivityRegisterCallbacks",
        "Initialize",
        *("Enable", "GetCounterDataSize", "CounterDataImageInitialize", "SetConfig"),
        *("Start", "before", "PushRange", "run", "PopRange", "Stop") * 2,
        *("DecodeData", "GetCounterDataInfo", "HostEvaluateToGpuValues", "Disable"),
        "cuptiFinalize",
    ]


def test_kernels_are_counted_apart_with_no_range_of_ours_and_without_what_prepares_them(card):
    run, before = (partial(card.log.append, word) for word in ("run", "before"))
    assert Counters().collect_each([READ], run, before, 5) == [{READ: 4096.0}]
    start = card.log.index("before")
    assert card.log[start : start + 9] == [*("before", "Start", "run", "Stop") * 2, "DecodeData"]


def test_a_metric_with_no_value_is_left_out(card):
    card.values = [0.0, float("nan")]
    assert Counters().collect([READ, HITS], lambda: None) == {READ: 0.0}


def test_work_that_raises_leaves_the_profiler_off_and_its_error_whole(card):
    card.failures["PopRange"] = 999
    with pytest.raises(ZeroDivisionError):
        Counters().collect([READ], lambda: 1 / 0)
    assert card.log[-4:] == ["PopRange", "Stop", "Disable", "cuptiFinalize"]


def test_a_wrong_name_starts_nothing(card):
    with pytest.raises(UsageError, match="did you mean"):
        Counters().collect(["dram__bytes_read"], lambda: None)
    assert "Enable" not in card.log


@pytest.mark.parametrize("status", [35, 999])
@pytest.mark.parametrize("step", ["Initialize", "GetCounterAvailability", "Enable", "SetConfig", "Start"])
def test_a_refusal_says_how_to_grant_the_privilege(card, step, status):
    card.failures[step] = status
    with pytest.raises(CountersUnavailable, match=r"^no hardware counters: .*RestrictProfilingToAdminUsers=0$"):
        Counters().collect([READ], lambda: None)
    assert ("Disable" in card.log) == (step in ("SetConfig", "Start"))
