"""Which hardware counters a case gets, and the figures that come of them."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from gpuprobe.harness.cupti.counters import CountersUnavailable
from gpuprobe.harness.cupti.library import CuptiError
from gpuprobe.harness.cupti.metrics import describe
from gpuprobe.harness.errors import UsageError
from gpuprobe.harness.records import Metric, Timing
from gpuprobe.harness.spec import Counter, counter

Values = Mapping[str, float]
Counted = Callable[[Timing], dict[str, float]]  # a case's figures from counters, once its time is known

_SECTOR_BYTES, _WAVEFRONT_BYTES = 32, 128
_LEAST_CHANGE = 0.25  # counters explain a time, and are not judged as finely
_TIMED_NANOSECONDS, _TIMED_CYCLES = "timed nanoseconds", "timed cycles"  # given beside the counters' values
_DURATION = "gpu__time_duration.sum"
_WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{}.sum"
_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{}.sum"
_ASKED_BYTES = "smsp__sass_data_bytes_mem_global_op_{}.sum"
_SECTORS = "l1tex__t_sectors_pipe_lsu_mem_global_op_{}.sum"  # those of cp.async are among the loads'
_REQUESTS = "l1tex__t_requests_pipe_lsu_mem_global_op_{}.sum"
_THREAD_OPS = "smsp__sass_thread_inst_executed_op_{}_pred_on.sum"
# Each chip has some of these, and none has two that overlap.
_TENSOR_INPUTS = (
    *("fp64", "tf32_dst_fp32", "bf16_dst_fp32", "fp16", "fp8", "int8", "fp4_dst_fp32", "fp16_bf16_tf32_dst_fp32"),
    *(f"{one}_dst_{total}" for one in ("fp16", "fp8", "fp4_fp6", "fp4_fp6_fp8") for total in ("fp16", "fp32")),
)
# CUPTI reads PCIe's counters only in a collection of their own, so copies are found in the trace instead.
_UNITS = {
    "dram": "dram__throughput",
    "l2": "lts__throughput",
    "l1": "l1tex__throughput",
    "tensor": "sm__pipe_tensor_cycles_active",
    "fma": "sm__pipe_fma_cycles_active",
    "fp64": "sm__pipe_fp64_cycles_active",
    "alu": "sm__pipe_alu_cycles_active",
    "special": "sm__inst_executed_pipe_xu",
    "issue": "sm__issue_active",
}
_STALLS = {
    "memory": ("long_scoreboard", "lg_throttle"),
    "shared": ("short_scoreboard", "mio_throttle"),
    "arithmetic": ("wait", "math_pipe_throttle"),
    "barrier": ("barrier",),
    "writes": ("drain", "membar"),
}


def _total(weights: Values, unit: float = 1) -> Counter:
    return Counter(tuple(weights), lambda values: sum(values[name] * n for name, n in weights.items()) / unit)


def _accesses(name: str, each: float = 1) -> Counter:
    return _total({name.format(access): each for access in ("ld", "st")})


def _from(derive: Callable[..., float | None], *parts: Counter) -> Counter:
    needs = tuple(name for part in parts for name in part.needs)
    return Counter(needs, lambda values: derive(*(part.derive(values) for part in parts)))


def _gflop(prefix: str) -> Counter:
    return _total({_THREAD_OPS.format(prefix + op): n for op, n in (("add", 1), ("mul", 1), ("fma", 2))}, 1e9)


def _conflict_factor(wavefronts: float, conflicts: float) -> float | None:
    return wavefronts / (wavefronts - conflicts) if wavefronts > conflicts else None


def _sector_use(asked: float, fetched: float) -> float | None:
    """Lanes that read one address may ask for more than is fetched."""
    return min(100.0, 100 * asked / fetched) if fetched and asked else None


def _excess_mb(asked: float, fetched: float, least: float) -> float:
    """A request costs a pass however little it asks for, so lanes that share a word waste nothing."""
    return max(0.0, fetched - max(asked, least)) / 1e6


def _busy(name: str, of_units: str = "avg") -> Counter:
    """The hardware's percentage is of the counted span, which includes the launch and the wait: this is of the time.

    The SMs' clock falls under load, so their units go by cycles.
    """
    share, unit = f"{name}.{of_units}.pct_of_peak_sustained_elapsed", name.partition("__")[0]
    in_sm = unit in ("sm", "l1tex")
    span, timed = (f"{unit}__cycles_elapsed.avg", _TIMED_CYCLES) if in_sm else (_DURATION, _TIMED_NANOSECONDS)
    return Counter((share, span), lambda v: round(v[share] * v[span] / v[timed]) if v[timed] else None)


def _waiting(reasons: Sequence[str]) -> Counter:
    stalled = _total({f"smsp__warps_issue_stalled_{reason}.sum": 100 for reason in reasons})
    return _from(lambda part, whole: round(part / whole) if whole else None, stalled, counter("smsp__warps_active.sum"))


@functools.cache
def usual_counters(arch: str) -> dict[str, tuple[str, Counter]]:
    """With their units: what it takes to say why a kernel is slow, as far as this architecture counts it."""

    def present(name: str, variants: Sequence[str]) -> list[str]:
        return [one for one in map(name.format, variants) if _exists([one], arch)]

    asked = _total(dict.fromkeys(present(_ASKED_BYTES, ("ld", "st", "ldgsts")), 1))  # the last is cp.async
    fetched, least = _accesses(_SECTORS, _SECTOR_BYTES), _accesses(_REQUESTS, _WAVEFRONT_BYTES)
    tensor_ops = present("sm__ops_path_tensor_src_{}.sum", _TENSOR_INPUTS)
    units = _UNITS | {"tensor": "sm__pipe_tensor_cycles_active_v2"} if arch == "sm_89" else _UNITS  # deprecated there
    wanted = {
        "dram_mb": ("MB", counter("dram__bytes.sum", over=1e6)),
        "l2_mb": ("MB", _total({"lts__t_sectors_srcunit_tex.sum": _SECTOR_BYTES}, 1e6)),
        "global_mb": ("MB", _accesses(_SECTORS, _SECTOR_BYTES / 1e6)),
        "excess_mb": ("MB", _from(_excess_mb, asked, fetched, least)),
        "shared_mb": ("MB", _total({"l1tex__data_pipe_lsu_wavefronts_mem_shared.sum": _WAVEFRONT_BYTES}, 1e6)),
        "conflict_mb": ("MB", _accesses(_CONFLICTS, _WAVEFRONT_BYTES / 1e6)),
        "local_mb": ("MB", _accesses("l1tex__t_bytes_pipe_lsu_mem_local_op_{}.sum", 1e-6)),
        "l1_hit_rate": ("%", counter("l1tex__t_sector_hit_rate.pct")),
        "l2_hit_rate": ("%", counter("lts__t_sector_hit_rate.pct")),
        "conflict_factor": ("", _from(_conflict_factor, _accesses(_WAVEFRONTS), _accesses(_CONFLICTS))),
        "sector_use": ("%", _from(_sector_use, asked, fetched)),
        "fp32_gflop": ("GFLOP", _gflop("f")),
        "fp64_gflop": ("GFLOP", _gflop("d")),
        "tensor_gflop": ("GFLOP", _total(dict.fromkeys(tensor_ops, 1), 1e9)),
        **{f"{unit}_busy": ("%", _busy(name)) for unit, name in units.items()},
        **{f"{cause}_wait": ("%", _waiting(reasons)) for cause, reasons in _STALLS.items()},
    }
    return {name: (unit, one) for name, (unit, one) in wanted.items() if _exists(one.needs, arch)}


@functools.cache
def witness_counters(arch: str) -> dict[str, tuple[str, Counter]]:
    """What an explanation needs beyond the usual ones."""

    def percent(part: float, whole: float) -> float | None:
        return 100 * part / whole if whole else None

    def excess_of_stores(sectors: float, asked: float, requests: float) -> float:
        return _excess_mb(asked, sectors * _SECTOR_BYTES, requests * _WAVEFRONT_BYTES)

    stores = _from(excess_of_stores, *(counter(name.format("st")) for name in (_SECTORS, _ASKED_BYTES, _REQUESTS)))
    active = counter("sm__cycles_active.avg", over="sm__cycles_active.max")
    wanted = {
        "excess_by_stores": ("%", _from(percent, stores, usual_counters(arch)["excess_mb"][1])),
        "conflicts_by_stores": ("%", _from(percent, counter(_CONFLICTS.format("st")), _accesses(_CONFLICTS))),
        "atomic_unit": ("%", _busy("lts__d_atomic_input_cycles_active", "max")),
        "shared_atomics": ("%", _busy("l1tex__data_pipe_lsu_wavefronts_mem_shared_op_atom")),
        "active_lanes": ("", counter("smsp__thread_inst_executed.sum", over="smsp__inst_executed.sum")),
        "idle_sms": ("%", _from(lambda share: share and 100 * (1 - share), active)),
    }
    return {name: (unit, one) for name, (unit, one) in wanted.items() if _exists(one.needs, arch)}


class Counting:
    """Collects one run's counters: a trial's own or else the usual ones, and with either those that the user named."""

    def __init__(
        self, named: Sequence[str], arch: str, own_metrics: Sequence[Metric], *, explains: bool = False
    ) -> None:
        """A wrong name is a UsageError with a suggestion. An explanation needs the usual ones in any case."""
        self.explains = explains
        self.refusal = ""  # why there are no counters here, and what would give them
        self._named: dict[str, str] = {}
        self._usual: dict[str, tuple[str, Counter]] = {}
        try:
            self._named = {name: info.unit for name, info in describe(named, arch).items()}
            if explains:
                own = {metric.name for metric in own_metrics}
                needed = usual_counters(arch) | witness_counters(arch)
                self._usual = {name: one for name, one in needed.items() if name not in own}
            elif not any(metric.name in usual_counters(arch) for metric in own_metrics):
                self._usual = usual_counters(arch)
        except CuptiError as error:
            self.refusal = f"no hardware counters: {error}"

    @property
    def metrics(self) -> list[Metric]:
        """Those that it may add to the probe's own."""
        usual = (
            Metric(
                name,
                unit,
                title=re.sub("_(mb|gflop)$", "", name).replace("_", " "),
                decimals=0 if name.endswith(("_busy", "_wait")) else None,
            )
            for name, (unit, _) in self._usual.items()
        )
        named = (Metric(name, unit, title=name) for name, unit in self._named.items())
        return [replace(metric, least_change=_LEAST_CHANGE) for metric in (*usual, *named)]

    def figures(self, declared: Mapping[str, Counter], count: Callable[[Sequence[str]], Values]) -> Counted:
        usual = {name: one for name, (_, one) in self._usual.items()}
        chosen = {**usual, **declared} if self.explains else declared or usual
        counters = {**chosen, **{name: counter(name) for name in self._named}}
        values: Values = {}
        try:
            if counters and not self.refusal:
                values = count([name for one in counters.values() for name in one.needs])
        except CountersUnavailable as error:
            self.refusal = str(error)
        return lambda timing: _derived(
            counters, values, timing.median, timing.median * 1e6 * (timing.sm_clock_mhz or 0)
        )

    @property
    def needs(self) -> list[str]:
        """CUPTI's metrics for a kernel's causes. Its samples show its waits, which spares some passes."""
        wanted = (one for name, (_, one) in self._usual.items() if not name.endswith(("_wait", "_gflop")))
        return [name for one in wanted for name in one.needs]

    def of_launches(self, launches: Sequence[Values]) -> dict[str, float]:
        """The usual figures of a kernel's launches together, over their own counted time."""
        nanoseconds, values = sum(one[_DURATION] for one in launches), defaultdict[str, float](float)
        for one in launches:
            for name, value in one.items():
                values[name] += value * (one[_DURATION] / nanoseconds if ".pct" in name else 1)
        usual = {name: one for name, (_, one) in self._usual.items()}
        return _derived(usual, values, nanoseconds / 1e9, values["sm__cycles_elapsed.avg"])


def _derived(counters: Mapping[str, Counter], values: Values, seconds: float, cycles: float) -> dict[str, float]:
    known = {**values, _TIMED_NANOSECONDS: seconds * 1e9, _TIMED_CYCLES: cycles}
    derived = {name: one.derive(known) for name, one in counters.items() if values.keys() >= set(one.needs)}
    return {name: figure for name, figure in derived.items() if figure is not None}


def _exists(names: Sequence[str], arch: str) -> bool:
    """Not every chip has every counter."""
    with suppress(UsageError):
        return bool(describe(names, arch))
    return False
