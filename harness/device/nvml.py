"""What NVML reports. It only ever reads, and a query that fails gives None."""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import pynvml

from gpuprobe.harness.device.clock_policy import ClockSample, infer_policy
from gpuprobe.harness.device.host import slot_of
from gpuprobe.harness.errors import Unsupported
from gpuprobe.harness.records import UNKNOWN_THROTTLE, Telemetry

_SAMPLE_SECONDS = 0.2
_POLL_SECONDS = 0.0005
_IDLE, _SET_BY_USER = 0x01, 0x02
# Bits of NVML's clock event reasons. Bit 0, "idle", is no throttle.
_THROTTLES = {
    _SET_BY_USER: "application-clocks",
    0x04: "power-cap",
    0x08: "hw-slowdown",
    0x10: "sync-boost",
    0x20: "sw-thermal",
    0x40: "hw-thermal",
    0x80: "hw-power-brake",
}


class Tick(NamedTuple):
    """A moment at which the energy counter moved."""

    seconds: float  # by `time.perf_counter`
    joules: float


def ask(function: str, *args: object) -> Any:
    """Drivers and bindings both drop functions between releases."""
    try:
        return getattr(pynvml, function)(*args)
    except (pynvml.NVMLError, AttributeError):
        return None


def driver_release() -> str | None:
    ask("nvmlInit")
    release: str | None = ask("nvmlSystemGetDriverVersion")
    return release


def gpu_count() -> int:
    ask("nvmlInit")
    return int(ask("nvmlDeviceGetCount") or 0)


def sole_uuid() -> str | None:
    """The UUID of this machine's card, if it has just one and that is not split by MIG."""
    handle = ask("nvmlDeviceGetHandleByIndex", 0) if gpu_count() == 1 else None
    if not handle or (ask("nvmlDeviceGetMigMode", handle) or [0])[0]:
        return None
    gpu_uuid: str | None = ask("nvmlDeviceGetUUID", handle)
    return gpu_uuid


class NvmlCard:
    """Found by UUID: CUDA's and NVML's indices differ under CUDA_VISIBLE_DEVICES."""

    def __init__(self, gpu_uuid: str) -> None:
        ask("nvmlInit")
        self._handle, self._slice = ask("nvmlDeviceGetHandleByUUID", gpu_uuid), None
        if not self._handle:
            # CUDA 13 gives a MIG slice's own UUID. Clocks, power and throttling are the whole card's.
            self._slice = ask("nvmlDeviceGetHandleByUUID", gpu_uuid.replace("GPU-", "MIG-"))
            self._handle = self._slice and ask("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", self._slice)

    def telemetry(self) -> Telemetry:
        reasons = self._clock_reasons()
        throttle = tuple(name for bit, name in _THROTTLES.items() if (reasons or 0) & bit)
        return Telemetry(
            clock_mhz=self._get("ClockInfo", pynvml.NVML_CLOCK_SM),
            power_w=_watts(self._get("PowerUsage")),
            temperature_c=self._temperature(),
            throttle=(UNKNOWN_THROTTLE,) if reasons is None else throttle,
        )

    @contextmanager
    def energy_ticks(self) -> Iterator[list[Tick]]:
        """A thread fills the list, so that the card never waits for NVML's answer."""
        if self._slice or (self._get("MigMode") or [0])[0]:
            raise Unsupported("the energy counter is the whole card's, and this is a MIG slice")
        if (start := self._get("TotalEnergyConsumption")) is None:
            raise Unsupported("NVML gives no energy counter for this card")
        ticks, done = list[Tick](), threading.Event()

        def poll(known: int) -> None:
            while not done.wait(_POLL_SECONDS):
                if (millijoules := self._get("TotalEnergyConsumption")) not in (known, None):
                    ticks.append(Tick(time.perf_counter(), millijoules / 1e3))
                    known = millijoules

        poller = threading.Thread(target=poll, args=(start,))
        poller.start()
        try:
            yield ticks
        finally:
            done.set()
            poller.join()

    def dynamic(self, clock_samples: int = 1) -> dict[str, Any]:
        """The bundle's `device.dynamic`."""
        samples = [self._clock_sample(wait=_SAMPLE_SECONDS if turn else 0) for turn in range(clock_samples)]
        max_mhz = self._get("MaxClockInfo", pynvml.NVML_CLOCK_SM)
        now = self.telemetry()
        ecc, mig = self._get("EccMode"), (True,) if self._slice else self._get("MigMode")
        memory = self._get_own("MemoryInfo")
        return {
            "sm_clock_mhz": now.clock_mhz,
            "sm_clock_max_mhz": max_mhz,
            "sm_clock_samples_mhz": [sample.mhz for sample in samples if sample.mhz],
            "clock_policy": infer_policy(samples, max_mhz),
            "memory_clock_mhz": self._get("ClockInfo", pynvml.NVML_CLOCK_MEM),
            "power_w": now.power_w,
            "power_limit_w": _watts(self._get("EnforcedPowerLimit")),
            "power_limit_default_w": _watts(self._get("PowerManagementDefaultLimit")),
            "temperature_c": now.temperature_c,
            **self._heat_limits(),
            "throttle_reasons": None if UNKNOWN_THROTTLE in now.throttle else list(now.throttle),
            "vbios": self._get("VbiosVersion"),
            "ecc_enabled": bool(ecc[0]) if ecc else None,
            "mig_enabled": bool(mig[0]) if mig else None,
            "memory_used_bytes": memory.used if memory else None,
            "compute_processes": self.compute_processes(),
            **self._memory_faults(),
            **self._sram_faults(),
            **self._link_at_rest(),
        }

    def compute_processes(self) -> int | None:
        processes = self._get_own("ComputeRunningProcesses")
        return None if processes is None else len(processes)

    def link_in_use(self) -> dict[str, int | None]:
        """Call it while the card works: an idle link trains down."""
        return {"pcie_generation": self._get("CurrPcieLinkGeneration"), "pcie_width": self._get("CurrPcieLinkWidth")}

    def _link_at_rest(self) -> dict[str, int | None]:
        """With no load, only a reading that is already the maximum says anything."""
        most = {"pcie_generation": self._get("MaxPcieLinkGeneration"), "pcie_width": self._get("MaxPcieLinkWidth")}
        known = {key: value for key, value in self.link_in_use().items() if value and value == most[key]}
        pci = self._get("PciInfo")
        return known | {f"{key}_max": value for key, value in most.items()} | (slot_of(pci.busId) if pci else {})

    def _memory_faults(self) -> dict[str, int | bool | None]:
        """ECC errors count from the driver's loading, so that a card is not blamed for rows it has since replaced."""
        kinds = {
            "ecc_corrected": pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
            "ecc_uncorrected": pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
        }
        rows = self._get("RemappedRows")  # for corrected errors, for uncorrected ones, pending, failed
        banks = self._get("RowRemapperHistogram")  # by how many spare rows they have left
        return {
            **{key: self._get("TotalEccErrors", kind, pynvml.NVML_VOLATILE_ECC) for key, kind in kinds.items()},
            "remapped_rows": rows[0] + rows[1] if rows else None,
            "remap_pending": bool(rows[2]) if rows else None,
            "remap_failed": bool(rows[3]) if rows else None,
            "banks_without_spare_rows": banks.none if banks else None,
        }

    def _sram_faults(self) -> dict[str, int | bool | None]:
        """Over the card's life, so that no reboot clears them. Only newer drivers hold them to NVIDIA's threshold."""
        status = pynvml.c_nvmlEccSramErrorStatus_v1_t()
        if self._get("SramEccErrorStatus", ctypes.byref(status)) is not None:
            count, exceeded = status.aggregateUncParity + status.aggregateUncSecDed, bool(status.bThresholdExceeded)
        else:
            kind = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_AGGREGATE_ECC
            count, exceeded = self._get("MemoryErrorCounter", *kind, pynvml.NVML_MEMORY_LOCATION_SRAM), None
        return {"sram_uncorrected": count, "sram_threshold_exceeded": exceeded}

    def _heat_limits(self) -> dict[str, int | None]:
        """The limits are the highest at which the card is meant to work. Newer cards give only the margin to theirs."""
        limit = self._get("TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX)
        if not limit and (margin := self._get("MarginTemperature")) is not None and (now := self._temperature()):
            limit = now + margin
        fields = self._get("FieldValues", [pynvml.NVML_FI_DEV_MEMORY_TEMP])
        memory = fields[0].value.uiVal if fields and fields[0].nvmlReturn == pynvml.NVML_SUCCESS else None
        memory_limit = self._get("TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX)
        return {
            "temperature_limit_c": limit or None,
            "memory_temperature_c": memory or None,
            "memory_temperature_limit_c": memory_limit or None,
        }

    def _temperature(self) -> int | None:
        celsius: int | None = self._get("Temperature", pynvml.NVML_TEMPERATURE_GPU)
        return celsius

    def _clock_reasons(self) -> int | None:
        """Drivers before 535 have only the second name, which CUDA 14 drops."""
        answers = (self._get(f"CurrentClocks{name}Reasons") for name in ("Event", "Throttle"))
        return next((reasons for reasons in answers if reasons is not None), None)

    def _clock_sample(self, wait: float) -> ClockSample:
        time.sleep(wait)
        if (reasons := self._clock_reasons()) is None:
            reasons = _IDLE  # which claims nothing about the clock
        return ClockSample(
            self._get("ClockInfo", pynvml.NVML_CLOCK_SM), bool(reasons & _IDLE), bool(reasons & _SET_BY_USER)
        )

    def _get(self, what: str, *args: object) -> Any:
        return ask(f"nvmlDeviceGet{what}", self._handle, *args) if self._handle else None

    def _get_own(self, what: str) -> Any:
        """Of the MIG slice if there is one, since the other slices' users take none of its time or memory."""
        return ask(f"nvmlDeviceGet{what}", self._slice) if self._slice else self._get(what)


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else round(milliwatts / 1e3, 1)
