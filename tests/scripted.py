"""A scripted stand-in for the GPU: arrays live in NumPy, launches do nothing, and times are told."""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np

from gpuprobe.harness.build.compile import compile_cubin
from gpuprobe.harness.device.card import card_from_static
from gpuprobe.harness.measuring.neighbours import Gaps
from gpuprobe.harness.measuring.sampling import Sample, Samplers
from gpuprobe.harness.records import Profile, Telemetry

BACKEND = "tests.scripted:ScriptedGpu"
STATIC = {
    "device_name": "Scripted GPU",
    "gpu_uuid": "GPU-00000000-0000-0000-0000-000000000001",
    "compute_capability": "9.0",
    "compute_capability_subrev": "a",
    "sm_count": 4,
    "shmem_per_block_optin": 232448,
    "shmem_per_sm": 233472,
    "max_threads_per_sm": 2048,
    "l2_cache_size": 1 << 20,
    "total_global_mem": 1 << 28,
    "memory_clock_rate_khz": 1_000_000,
    "memory_bus_width": 4000,  # so that pin bandwidth is 1,000 GB/s
}


class ScriptedGpu:
    xp = np
    stream = 0
    is_under_mps = False

    def __init__(self, index=0, *, seconds=lambda: 1e-3, clock_mhz=1000.0, throttle=()):
        self.bundle = {"device": {"static": STATIC}, "software": {"driver": "1.0", "cuda_runtime": "13.0"}}
        self.card = card_from_static(STATIC)
        self.rng = np.random.default_rng(0)
        self.seconds, self.clock_mhz, self.throttle = seconds, clock_mhz, throttle
        self.outputs, self.stopwatches, self.kernels = [], [], []

    compile = staticmethod(compile_cubin)

    def drivers_compiler(self):
        return nullcontext(compile_cubin)

    @staticmethod
    def load_driver():
        pass

    @classmethod
    def survey(cls, index):
        return cls().bundle

    def load(self, unit, cubin):
        return cubin

    def case(self, name, kernels):
        self.outputs, self.stopwatches, self.kernels = [], [], kernels
        return nullcontext()

    def upload(self, host):
        return np.array(host)

    download = upload

    def zeros(self, shape, dtype):
        return np.zeros(shape, dtype)

    def output(self, shape, dtype):
        self.outputs.append(np.zeros(shape, dtype))
        return self.outputs[-1]

    def random_words(self, count):
        return self.rng.integers(1 << 32, size=count, dtype=np.uint32)

    def fill(self, array, byte):
        array.view(np.uint8)[...] = byte

    def poison_outputs(self):
        for array in self.outputs:
            self.fill(array, 0xFF)

    def launch(self, kernel, grid, block, *args, **attributes):
        self.machine_code(kernel)
        return lambda: None

    def function(self, kernel):
        return 0

    def machine_code(self, kernel):
        return next(audited for audited in self.kernels if audited.kernel == kernel)

    def synchronize(self):
        pass

    release = keep_order_with_default_stream = synchronize

    on_stream = staticmethod(nullcontext)

    def samplers(self, contenders, setup, timer):
        def sample(steps):
            for step in steps:
                if setup:
                    setup()
                step()
            return Sample(self.seconds(), self.clock_mhz, lost=0.0)

        return nullcontext(Samplers({name: partial(sample, steps) for name, steps in contenders.items()}))

    def witness(self, contenders, setup, timer):
        """One that agrees with everything. tests/harness/test_witness.py has a card that can disagree."""

        def first_calls(as_given, check):
            for name, steps in contenders.items():
                with as_given(name):
                    for step in steps:
                        if setup:
                            setup()
                        step()
            check()

        return SimpleNamespace(
            first_calls=first_calls,
            remarks=[],
            samplers=partial(self.samplers, contenders, setup, timer),
            rejects_graph=lambda timings: False,
            profiles=lambda timings: {name: Profile(timing, 0.0) for name, timing in timings.items()},
        )

    def count(self, steps, setup, timer, metrics):
        return dict.fromkeys(metrics, 4e6)

    def watch(self, seconds):
        return Gaps(seconds)

    def telemetry(self):
        return Telemetry(throttle=self.throttle)


class Addressed(np.ndarray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)


class AddressedGpu(ScriptedGpu):
    """Its arrays tell their addresses, as CuPy's do."""

    def zeros(self, shape, dtype):
        return super().zeros(shape, dtype).view(Addressed)

    def random_words(self, count):
        return super().random_words(count).view(Addressed)

    def output(self, shape, dtype):
        return super().output(shape, dtype).view(Addressed)
