"""The check against a model of the butterfly, and the findings both ways."""

import numpy as np
import pytest

from gpuprobe.harness.errors import WrongOutput
from tests.probes.made_up import checked_trial, findings_of

NAME = "warp-reduction"


def model(distances=(16, 8, 4, 2, 1), lost_trips=0):
    def run(kernel, grid, block, inputs, trips, totals, laps):
        x = inputs.copy()
        for _ in range((trips - lost_trips) * kernel.defines["SUMS_PER_TRIP"] // len(inputs)):
            for distance in distances:
                x += x[..., np.arange(32) ^ distance]
            x = (x / 32).astype(x.dtype) + inputs
        totals[:] = x

    return run


@pytest.mark.parametrize(
    "axes", [{"way": "shuffle", "number": "f32", "mode": "throughput"}, {"way": "atomic", "number": "u32"}]
)
def test_the_check_is_exact_and_refuses_half_a_warp_or_a_lost_trip(axes, gpu):
    checked_trial(NAME, gpu, model(), **axes)
    for faulty in (model(distances=(8, 4, 2, 1)), model(lost_trips=1)):
        with pytest.raises(WrongOutput):
            checked_trial(NAME, gpu, faulty, **axes)


def findings(**rates):
    def figures(case):
        return {"cycles": 800 / rates[case.way]} if case.mode == "latency" else {"values_per_clock": rates[case.way]}

    return findings_of(NAME, figures)


def test_the_fastest_way_is_advised():
    found = findings(shuffle=8, redux=16, shared=2, atomic=1)
    assert "use __shfl_xor_sync: it is 4.00x as fast as shared memory" in found["floats"]
    assert "use __reduce_add_sync: it is 2.00x as fast as __shfl_xor_sync" in found["integers"]
    assert "takes 50 cycles, against 100" in found["integers"]
    assert "8.0x as long for f32 and 8.0x as long for u32" in found["atomics"]
    assert "use shared memory" in findings(shuffle=8, redux=4, shared=16, atomic=1)["integers"]


def test_noise_picks_no_winner():
    found = findings(shuffle=8.1, redux=8.2, shared=8, atomic=8)
    assert "no faster" in found["floats"]
    assert "no faster" in found["integers"]
    assert "no slower" in found["atomics"]
