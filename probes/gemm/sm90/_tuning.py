"""Ranks the designs for any shape by their estimated time. It times nothing, and knows no list of shapes."""

import functools
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

from gpuprobe.harness.spec import Target, Unsupported
from gpuprobe.probes.gemm._matrices import Problem
from gpuprobe.probes.gemm.sm90._candidates import candidates
from gpuprobe.probes.gemm.sm90._cost_model import columns, cycles, traits
from gpuprobe.probes.gemm.sm90._design import Design
from gpuprobe.probes.gemm.sm90._settings import with_settings

COSTS_FILE = Path(__file__).with_name("_costs.toml")
SHORTLIST, _MOST_OF_A_FAMILY = 24, 2
_DOUBT, _DOUBT_CYCLES = 0.06, 3500  # how far behind the first a design may be estimated and still win


def family(design: Design) -> tuple[object, ...]:
    """The model errs alike on designs with the same mechanisms."""
    summing = design.splits > 1 and design.summing
    return design.swapped, summing, design.teams, design.blocks_an_sm, design.patch_blocks, design.tile_m


def ranked(problem: Problem, target: Target, is_cold: bool) -> list[tuple[Design, float]]:
    """Each candidate with its estimated cycles, the least first."""
    designs, costs = list(candidates(problem, target)), SimpleNamespace(**tomllib.loads(COSTS_FILE.read_text()))
    if not designs:
        raise Unsupported("no design for this shape fits in the card's shared memory")
    table = columns(traits(problem, design, target, is_cold) for design in designs)
    # Rounded, so that no machine's last bit can break a tie its own way.
    early, late = (cycles(SimpleNamespace(**vars(table) | {"is_late": mode}), costs).round(3) for mode in (0, 1))
    both = zip(designs, early.tolist(), late.tolist(), strict=True)
    estimates = [(design.but(early=own <= other), min(own, other)) for design, own, other in both]
    return sorted(estimates, key=lambda pair: pair[1])


def varied(designs: Iterable[Design], count: int, most_of_a_family: int) -> list[Design]:
    """The first few, with no family taking all the places."""
    chosen, seen, sizes = list[Design](), set[Design](), Counter[tuple[object, ...]]()
    for design in designs:
        # Stream-K's limit on parts changes little, so only the best limit stays.
        alike = design.but(splits=2) if design.sums_in("stream") else design
        if alike not in seen and sizes[kin := family(design)] < most_of_a_family:
            chosen.append(design)
            sizes[kin] += 1
        if len(chosen) == count:
            break
        seen.add(alike)
    return chosen


@functools.cache
def shortlist(problem: Problem, target: Target, is_cold: bool = False) -> list[Design]:
    estimates = ranked(problem, target, is_cold)
    reach = (1 + _DOUBT) * estimates[0][1] + _DOUBT_CYCLES
    best = varied((design for design, own in estimates if own <= reach), SHORTLIST, _MOST_OF_A_FAMILY)
    return [with_settings(problem, target, design, is_cold) for design in best]


def tuned(problem: Problem, target: Target) -> Design:
    return shortlist(problem, target)[0]
