from types import SimpleNamespace

import numpy as np
import pynvml
import pytest

from gpuprobe.harness.device import host, nvml
from gpuprobe.harness.device.card import card_from_static
from gpuprobe.harness.gpu.launch import Launch, only_launches, pack
from gpuprobe.harness.running.doctor import examine_card
from gpuprobe.probes._common.bulk_data import in_order
from tests.scripted import STATIC

HEALTHY = {"compute_processes": 0, "throttle_reasons": [], "mig_enabled": False}


def test_ceilings_come_from_the_queried_card():
    card = card_from_static(STATIC | {"memory_clock_rate_khz": 2_619_000, "memory_bus_width": 5120})
    assert card.arch == "sm_90a"
    assert card.dram_gb_per_s == pytest.approx(3352.32)


def test_an_unknown_architecture_has_no_ceilings():
    assert card_from_static(STATIC | {"compute_capability": "99.0"}).rates.l1_bytes is None


def test_nvml_is_asked_by_uuid_and_a_lost_function_is_unknown(monkeypatch):
    def removed(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

    for name in dir(pynvml):
        if name.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(pynvml, name, removed)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", {"GPU-b": "handle of b"}.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", {"handle of b": 123_400}.get)
    monkeypatch.delattr(pynvml, "nvmlDeviceGetTemperature")
    telemetry = nvml.NvmlCard("GPU-b").telemetry()
    assert (telemetry.power_w, telemetry.clock_mhz, telemetry.temperature_c) == (123.4, None, None)


def card_that_answers(monkeypatch, **answers):
    def ask(function, *args):
        answer = ({"HandleByUUID": "handle"} | answers).get(function.removeprefix("nvmlDeviceGet"))
        assert function == "nvmlInit" or hasattr(pynvml, function)
        return answer(*args[1:]) if callable(answer) else answer

    monkeypatch.setattr(nvml, "ask", ask)
    return nvml.NvmlCard("GPU-b")


def test_an_idle_link_that_trained_down_is_not_recorded(monkeypatch):
    card = card_that_answers(
        monkeypatch, CurrPcieLinkGeneration=1, MaxPcieLinkGeneration=5, CurrPcieLinkWidth=16, MaxPcieLinkWidth=16
    )
    link = {key: value for key, value in card.dynamic().items() if key.startswith("pcie")}
    assert link == {"pcie_generation_max": 5, "pcie_width": 16, "pcie_width_max": 16}
    assert card.link_in_use() == {"pcie_generation": 1, "pcie_width": 16}


def test_memory_faults_and_the_default_power_limit_are_recorded_or_unknown(monkeypatch):
    errors = {pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED: 7, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED: 2}
    keys = "ecc_corrected", "ecc_uncorrected", "remapped_rows", "remap_pending", "remap_failed", "power_limit_default_w"
    dynamic = card_that_answers(
        monkeypatch,
        TotalEccErrors=lambda kind, counter: errors[kind] if counter == pynvml.NVML_VOLATILE_ECC else 99,
        RemappedRows=(1, 3, 1, 0),
        PowerManagementDefaultLimit=700_000,
    ).dynamic()
    assert [dynamic[key] for key in keys] == [7, 2, 4, True, False, 700]
    assert {card_that_answers(monkeypatch).dynamic()[key] for key in keys} == {None}


@pytest.mark.parametrize(
    ("answers", "throttle"),
    [
        ({"CurrentClocksEventReasons": 0x40}, ["hw-thermal"]),
        ({"CurrentClocksThrottleReasons": 0x40}, ["hw-thermal"]),  # drivers 525 and 530
        ({"CurrentClocksEventReasons": 0}, []),
        ({}, None),
    ],
)
def test_throttling_is_read_under_either_name_or_is_unknown(monkeypatch, answers, throttle):
    card = card_that_answers(monkeypatch, **answers)
    assert card.dynamic()["throttle_reasons"] == throttle
    assert card.telemetry().throttle == (("unknown",) if throttle is None else tuple(throttle))


def test_lifetime_errors_spare_rows_and_the_heat_limit_are_recorded(monkeypatch):
    def sram(status):
        status._obj.aggregateUncParity, status._obj.aggregateUncSecDed, status._obj.bThresholdExceeded = 5, 1, 1
        return pynvml.NVML_SUCCESS

    def recorded(**answers):
        dynamic = card_that_answers(monkeypatch, **answers).dynamic()
        keys = "sram_uncorrected", "sram_threshold_exceeded", "banks_without_spare_rows", "temperature_limit_c"
        return [dynamic[key] for key in keys]

    newer = {"SramEccErrorStatus": sram, "Temperature": 40, "MarginTemperature": 47}
    assert recorded(**newer, RowRemapperHistogram=SimpleNamespace(none=2)) == [6, True, 2, 87]
    assert recorded(MemoryErrorCounter=3, TemperatureThreshold=85) == [3, None, None, 85]
    assert recorded() == [None] * 4


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "ROOT", tmp_path)
    (tmp_path / "proc").mkdir()
    return tmp_path


def test_the_slot_is_asked_except_in_a_virtual_machine(root):
    port, devices = root / "sys/devices/pci0000:3a/0000:3a:00.0", root / "sys/bus/pci/devices"
    (port / "0000:3b:00.0").mkdir(parents=True)
    devices.mkdir(parents=True)
    (devices / "0000:3b:00.0").symlink_to(port / "0000:3b:00.0")
    for name, text in {"vendor": "0x8086", "max_link_speed": "16.0 GT/s PCIe", "max_link_width": "8"}.items():
        (port / name).write_text(f"{text}\n")
    (root / "proc/cpuinfo").write_text("flags: fpu")
    assert host.slot_of("00000000:3B:00.0") == {"pcie_generation_slot": 4, "pcie_width_slot": 8}
    assert host.slot_of("00000000:4C:00.0") == {}
    (root / "proc/cpuinfo").write_text("flags: fpu hypervisor")
    assert host.slot_of("00000000:3B:00.0") == {}


@pytest.mark.parametrize(("integrated", "free_gib", "gib"), [(True, 118, 59), (True, 20, 10), (False, 20, 120)])
def test_a_card_takes_half_of_the_hosts_free_memory_at_most(root, integrated, free_gib, gib):
    (root / "proc/meminfo").write_text(f"MemTotal: 1 kB\nMemAvailable:   {free_gib << 20} kB\n")
    static = STATIC | {"integrated": integrated, "total_global_mem": 120 << 30}
    assert host.card_at_hand(static).memory_bytes == gib << 30


@pytest.mark.parametrize(
    ("static", "dynamic", "complaints"),
    [
        ({}, {}, []),
        ({}, {"compute_processes": 2}, [("sharing", "warning")]),
        ({}, {"throttle_reasons": ["hw-thermal"]}, [("throttling", "warning")]),
        ({}, {"throttle_reasons": None}, [("throttling", "warning")]),
        ({"compute_capability": "7.5"}, {}, [("GPU", "fault")]),
    ],
)
def test_doctor_names_what_is_wrong(static, dynamic, complaints):
    checks = examine_card(STATIC | static, HEALTHY | dynamic)
    assert [(check.name, check.verdict) for check in checks if check.verdict != "ok"] == complaints


def test_numbers_are_packed_at_the_size_of_the_kernels_parameter():
    assert [value.dtype.str for value in pack([1, -1, 0.5, np.float16(1)], [8, 4, 4, 2])] == [
        "<u8",
        "<i4",
        "<f4",
        "<f2",
    ]
    with pytest.raises(TypeError, match="argument 0 has 8 bytes, but the kernel takes 4"):
        pack([np.int64(1)], [4])
    with pytest.raises(OverflowError):
        pack([1 << 32], [4])


def test_a_step_goes_untraced_only_if_all_its_parts_are_launches():
    launch = object.__new__(Launch)
    steps = launch, in_order([launch, in_order([launch])]), in_order([launch, in_order([print])]), lambda: launch()
    assert list(map(only_launches, steps)) == [True, True, False, False]
