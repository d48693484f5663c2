"""chip-map must find the layout that a simulated chip was given, and no sides where it has none."""

import io
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from gpuprobe.harness.errors import Unsupported, WrongOutput
from gpuprobe.harness.measuring.case import measure, verify
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec.axes import params_of
from gpuprobe.probes.memory._chip_layout import fitted_mask, sides_of
from gpuprobe.probes.memory._chip_survey import survey
from gpuprobe.reports.render.chip import draw_chip
from tests.probes.made_up import findings_of
from tests.probes.memory.simulated_chip import SimulatedChip

PROBE = load_probe("chip-map")
UNEVEN = [(4, 1), (8, 0), (8, 1), (8, 0), (8, 1), (8, 0), (9, 1), (9, 0)]
SMALL = [(3, 0), (5, 1), (7, 0)]


@pytest.fixture
def chip(driver):
    def made(*args, **settings):
        gpu = SimulatedChip(*args, **settings)
        driver.cuOccupancyMaxActiveClusters.side_effect = gpu.resident_clusters
        return gpu

    yield made
    survey.cache_clear()


@pytest.fixture(autouse=True)
def plain_launch_config(monkeypatch):
    def config(grid, block, **attributes):
        return SimpleNamespace(gridDimX=grid)

    monkeypatch.setattr("gpuprobe.probes._common.clusters.launch_config", config)


def measured(gpu, **axes):
    case = PROBE.axes(**axes)
    return measure(params_of(case), PROBE.trial(case, gpu), gpu)


def test_an_uneven_noisy_chip_is_mapped(chip):
    gpu = chip(UNEVEN, loose=4, noise=15, stalls=0.002)
    case, found = measured(gpu), survey(gpu)
    assert found.gpcs.tolist() == np.where(gpu.is_loose, 0, gpu.sm_gpcs + 1).tolist()
    assert found.sides.of_sms.tolist() == (1 - gpu.sm_sides).tolist()
    figures = {name: figure.value for name, figure in case.figures.items()}
    assert figures.pop("far_side") - figures.pop("near_side") == pytest.approx(180, abs=10)
    assert figures == {"gpcs": 8, "tpcs": 66, "sides": 2, "predicted": 100}
    said = PROBE.findings_by_id([case])
    assert "8 GPCs have 8, 16, 16, 16, 16, 16, 18 and 18 SMs, and 8 more" in said["gpcs"]
    assert said["gpcs"].endswith("clusters of 4 can fill 120 of the 132 SMs.")
    assert "mask 0xb3000" in said["address_rule"]
    assert "runs of 4,096 bytes" in said["address_rule"]


def test_the_map_has_each_sms_place_and_it_is_nearer_to_its_own_side(chip):
    gpu = chip(SMALL, loose=1)
    sms = pd.read_csv(io.StringIO(measured(gpu).notes["map"]), index_col="sm")
    assert sms.loc[[22, 23], ["tpc", "gpc", "side"]].to_numpy().tolist() == [[11, 2, 1]] * 2
    assert sms["gpc"].tolist()[-3:] == [3, 0, 0]
    crossing = (sms["to_side_1"] - sms["to_side_0"]) * (1 - 2 * sms["side"])
    assert crossing.to_numpy() == pytest.approx(180, abs=20)


@pytest.mark.parametrize(("crossing", "latencies"), [(180, r"\d+ / \d+"), (0, r"\d+")])
def test_the_picture_has_every_sm_with_its_latencies_in_its_gpcs_column(chip, crossing, latencies):
    gpu, axes = chip(SMALL, loose=1, crossing=crossing), Figure().subplots()
    draw_chip(axes, measured(gpu).notes["map"], narrow=False)
    heads = [label.get_text() for label in axes.get_xticklabels()]
    found = {text.get_text(): heads[text.get_position()[0]] for text in axes.texts[::2]}
    gpcs = np.where(gpu.is_loose, 0, gpu.sm_gpcs + 1)
    assert found == {f"SM {sm}": f"GPC {gpc}" if gpc else "no large\ncluster" for sm, gpc in enumerate(gpcs)}
    assert all(re.fullmatch(latencies, text.get_text()) for text in axes.texts[1::2])


@pytest.mark.parametrize("mask", [0xB3000, 0x1A5100, 0x40060])
def test_reads_go_to_the_side_that_their_case_names_at_any_granularity(chip, mask):
    gpu = chip([(3, 1), (5, 0), (4, 1)], mask=mask)
    assert survey(gpu).rule.mask == mask
    for part in ("dram-load", "l2-stream"):
        for reads, far_share in (("near", 0), ("mixed", 0.5), ("far", 1)):
            verify(PROBE.trial(PROBE.axes(part, reads), gpu), gpu)
            assert gpu.far_share == far_share


@pytest.mark.parametrize(
    ("settings", "finding", "words"),
    [
        ({"crossing": 0}, "sides", "no two sides"),
        ({"unruly": 0.03}, "address_rule", "No parity of address bits"),
        ({"unruly": 0.5}, "address_rule", "No parity of address bits"),
        ({"mask": 0}, "address_rule", "side, take a bit that you measure"),
    ],
)
def test_without_sides_or_a_rule_it_says_so_and_times_no_near_reads(chip, settings, finding, words):
    gpu = chip(SMALL, **settings)
    cases = [measured(gpu)]
    assert words in PROBE.findings_by_id(cases)[finding]
    assert ("side_0" in cases[0].notes["map"]) == ("predicted" in cases[0].figures) == (finding != "sides")
    for part in ("dram-load", "l2-stream"):
        with pytest.raises(Unsupported):
            measured(gpu, part=part, reads="mixed")


def test_gpcs_and_tpcs_are_not_counted_against_their_witnesses(chip, driver):
    gpu = chip(SMALL)
    driver.cuOccupancyMaxActiveClusters.side_effect = lambda *args: gpu.resident_clusters(*args) + 1
    in_gpcs = gpu.groups
    gpu.groups = lambda size: [np.roll(sms, 1) for sms in in_gpcs(max(size, 3))]
    case = measured(gpu)
    assert not {"gpcs", "tpcs"} & case.figures.keys()
    assert "do not rely" in PROBE.findings_by_id([case])["gpcs"]


def test_gaps_in_the_numbers_of_the_sms_are_unsupported(chip):
    gpu = chip(SMALL)
    in_gpcs = gpu.groups
    gpu.groups = lambda size: [2 * sms for sms in in_gpcs(size)]
    with pytest.raises(Unsupported, match="gaps"):
        measured(gpu)


@pytest.mark.parametrize("part", ["chip", "dram-load", "l2-stream"])
def test_a_launch_that_does_nothing_fails(chip, part):
    gpu = chip(SMALL)
    survey(gpu)
    gpu.launch = lambda *args, **attributes: lambda: None
    with pytest.raises(WrongOutput):
        verify(PROBE.trial(PROBE.axes(part), gpu), gpu)


def random_chip(seed, **settings):
    """With its latencies to 512 sectors of the first page."""
    chance = np.random.default_rng(seed)
    gpcs = [(chance.integers(3, 10), place % 2) for place in range(chance.integers(2, 9))]
    gpu = SimulatedChip(gpcs, mask=int(chance.integers(1, 1 << 16)) * 32, seed=seed, **settings)
    offsets, cycles = chance.choice(1 << 16, 512, replace=False) * 32, np.zeros((gpu.card.sm_count, 512))
    memory = SimpleNamespace(data=SimpleNamespace(ptr=0), ravel=lambda: np.zeros(1 << 19, np.uint32))
    gpu.time_atomics(memory, offsets, 512, None, cycles, np.zeros(len(cycles)))
    return gpu, offsets, cycles / 4


def test_random_chips_give_their_sides_and_masks():
    for seed in range(20):
        gpu, offsets, cycles = random_chip(seed, noise=10, unruly=0.05)
        sides = sides_of(cycles)
        assert sides.are_real
        assert sides.of_sms.tolist() == gpu.sm_sides.tolist()
        assert fitted_mask(offsets, sides.of_addresses(cycles)) == gpu.mask


@pytest.mark.parametrize(("distance", "noise"), [(0, 0), (0, 30), (60, 5), (150, 1)])
def test_distance_and_noise_alone_make_no_sides(distance, noise):
    chips = (random_chip(seed, crossing=0, distance=distance, noise=noise) for seed in range(15))
    assert not any(sides_of(cycles).are_real for _, _, cycles in chips)


@pytest.mark.parametrize(
    ("rate", "energy", "words"),
    [
        (1.01, 0.88, "is then as fast, for 12% less energy"),
        (1.3, 1, "saves no energy, and a stream from DRAM is then 1.30x as fast"),
        (1.01, 0.97, "saves no energy, and a stream from DRAM is then as fast"),
    ],
)
def test_near_reads_are_advised_only_for_a_gain_past_the_noise(rate, energy, words):
    def figures(case):
        gains = (rate, energy) if case.reads == "near" else (1, 1)
        return {"gb_per_s": 3000 * gains[0], "pj_per_byte": 100 * gains[1], "watts": 500}

    assert words in findings_of("chip-map", figures)["near_dram"]
