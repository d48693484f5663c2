"""Ranks the designs for any shape by their estimated time. It times nothing, and knows no list of shapes."""

import functools
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

from gpuprobe.harness.spec import Target, Unsupported
from gpuprobe.probes.gemm._burst import LONG_FLOP
from gpuprobe.probes.gemm._matrices import Problem
from gpuprobe.probes.gemm.sm90._candidates import ALONE, SHARING, other_rings, tiles, ways
from gpuprobe.probes.gemm.sm90._cost_model import columns, cycles, traits
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._settings import with_settings

COSTS_FILE = Path(__file__).with_name("_costs.toml")
_SHORTLIST, _SHORTLIST_IF_LONG, _MOST_OF_A_FAMILY = 16, 10, 3
_DOUBT, _DOUBT_CYCLES = 0.06, 3500  # how far behind the first a design may be estimated and still win
_REFINED = 24


@functools.cache
def _costs() -> SimpleNamespace:
    return SimpleNamespace(**tomllib.loads(COSTS_FILE.read_text()))


def ranked(problem: Problem, target: Target, is_cold: bool) -> list[tuple[Design, float]]:
    """Designs with their estimated cycles, the least first. Only the best tiles get clusters, and then other rings."""
    found: list[tuple[Design, float]] = []

    def add(designs: list[Design]) -> list[Design]:
        if designs:
            table = columns(traits(problem, design, target, is_cold) for design in designs)
            # Rounded, so that no machine's last bit can break a tie its own way.
            found.extend(zip(designs, cycles(table, _costs()).round(3).tolist(), strict=True))
            found.sort(key=lambda pair: pair[1])
        return [design for design, _ in found]

    tile_of = {way: tile for tile in tiles(problem, target) for way in ways(problem, target, tile, ALONE)}
    if not tile_of:
        raise Unsupported("no design for this shape fits in the card's shared memory")
    best = list(dict.fromkeys(map(tile_of.__getitem__, add(list(tile_of)))))[:_REFINED]
    order = add([way for tile in best for way in ways(problem, target, tile, SHARING)])
    add([ring for way in varied(order, _REFINED, 4) for ring in other_rings(problem, target, way)])
    return found


def varied(designs: Iterable[Design], count: int, most_of_a_family: int) -> list[Design]:
    """The first few, with no family taking all the places. The model errs alike on designs with the same mechanisms."""
    chosen, sizes = list[Design](), Counter[tuple[object, ...]]()
    for one in designs:
        family = one.splits > 1 and one.summing, one.teams, min(one.patch_blocks, 4), one.tile_m
        if sizes[family] < most_of_a_family and len(chosen) < count:
            chosen.append(one)
            sizes[family] += 1
    return chosen


@functools.cache
def shortlist(problem: Problem, target: Target, is_cold: bool = False, is_sustained: bool = False) -> list[Design]:
    estimates = ranked(problem, target, is_cold)
    reach = (1 + _DOUBT) * estimates[0][1] + _DOUBT_CYCLES
    close = [design for design, own in estimates if own <= reach]
    if is_sustained:  # multicast saves power, which a burst hardly shows
        close = [design for design in close if design.patch_blocks > 1] or close
    best = varied(close, _SHORTLIST if problem.flop < LONG_FLOP else _SHORTLIST_IF_LONG, _MOST_OF_A_FAMILY)
    return [with_settings(problem, target, design, is_cold) for design in best]


def tuned(problem: Problem, target: Target) -> Design:
    return shortlist(problem, target)[0]
