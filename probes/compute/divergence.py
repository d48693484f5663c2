"""What does a warp lose when its lanes take different paths, and when does a select beat a branch?

On each trip, each thread of 32 warps on one SM takes one of several paths, which are chains of FMAs. `branch` reaches
the path through a tree of `if` and `else`. `select` works out both of two paths and keeps one result, with no branch.
The same machine code runs with the lanes of each warp on different paths, and with whole warps on different paths, so
that pair differs in divergence alone. Only the FMAs whose result a thread keeps are counted. Cycles are those for which
one warp's trip keeps its scheduler busy.

A branch has paths of at least 8 FMAs, since the compiler turns shorter ones into predicated instructions by itself.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

import gpuprobe.harness.spec as gp

THREADS, FMAS, SCHEDULERS = 1024, 8192, 4
PATHS, LENGTHS, LENGTH = (1, 2, 4, 8, 16, 32), (8, 16, 32, 128), 32
FORMS, SPLITS = ("select", "branch"), ("warps", "lanes")


@dataclass(frozen=True)
class Case:
    """
    form=branch: if and else, so a warp runs the paths that any of its lanes takes
    form=select: every thread works out both paths, and keeps one result
    split=lanes: the lanes of each warp are spread over all the paths
    split=warps: the lanes of a warp agree, and the warps are spread over the paths
    paths: how many paths there are to choose from
    length: the FMAs on each path
    """

    form: Literal["branch", "select"] = "branch"
    split: Literal["lanes", "warps"] = "lanes"
    paths: Literal[1, 2, 4, 8, 16, 32] = 2
    length: int = gp.between(8, 256, default=LENGTH)

    def __post_init__(self) -> None:
        if self.form == "select" and self.paths != 2:
            raise ValueError("a select is between two paths")


BY_PATHS: gp.Where = {"form": "branch", "length": LENGTH}
PROBE = gp.define(Case)
PROBE.cases(split=gp.EVERY, paths=PATHS)
PROBE.cases(split=gp.EVERY, form=gp.EVERY, length=LENGTHS)
PROBE.quick(split=gp.EVERY)
PROBE.metric("flop_per_clock", decimals=1, least_change=0.05)
PROBE.metric("cycles", title="a warp's trip", least_change=0.05)
PROBE.table(f"Branches to paths of {LENGTH} FMAs", rows="paths", columns="split", show="flop_per_clock", where=BY_PATHS)
PROBE.table("Two paths", rows=("split", "length"), columns="form", show="cycles", where={"paths": 2})
PROBE.plot("Useful rate against the number of paths", x="paths", series="split", where=BY_PATHS, log_x=True)
PROBE.plot("Two paths, by their length", x="length", series=("form", "split"), where={"paths": 2}, log_x=True)


@PROBE.kernel
def kernel(case: Case, target: gp.Target) -> gp.Kernel:
    fmas, forks = case.paths * case.length, case.paths - 1 if case.form == "branch" else 0
    # A fork is a branch and a jump past the other side. Without BSYNC, lanes would stay apart from trip to trip.
    loop = {"FFMA*": fmas, "BRA*": 2 * forks + 1, "BSYNC*": gp.SOME if forks else 0}
    sass = gp.Sass(loop | {"*": range(fmas, fmas + 6 * forks + 10)})
    usual = [("branch", paths, LENGTH) for paths in PATHS] + [(form, 2, one) for form in FORMS for one in LENGTHS]
    own = (case.form, case.paths, case.length)
    made = " ".join("PATHS({}, {}, {})".format(*one) for one in dict.fromkeys(usual if own in usual else [own]))
    return gp.Kernel("compute/divergence.cu", "{}_{}_{}".format(*own), sass, {"KERNELS": made})


@PROBE.trial
def trial(case: Case, gpu: gp.CaseGpu) -> gp.Trial:
    trips = FMAS // case.length | 1  # odd, so that a thread's total tells which paths it took
    offsets = np.arange(THREADS, dtype=np.uint32) // (1 if case.split == "lanes" else 32)
    taken = (offsets[:, None] ^ np.arange(1, trips + 1)) % case.paths
    totals, watch = gpu.output(THREADS, np.float32), gp.Stopwatch(gpu, THREADS // 32)

    def figures(timed: gp.Timed) -> gp.Figures:
        trip = watch.cycles_per_block() / trips  # of the SM, for one warp
        rate = gp.Figure(2 * 32 * case.length / trip, gpu.card.rates.fma.get("f32"))
        return {"flop_per_clock": rate, "cycles": SCHEDULERS * trip}

    return gp.Trial(
        gpu.kernel(1, THREADS, gpu.upload(offsets), 1.0, trips, totals, watch.laps),
        check=gp.equals(totals, offsets + case.length * (taken + 1).sum(1)),  # each FMA of path p adds p + 1
        figures=figures,
        timer=gp.Timer(batch=0.0003, deadline=0.03),
    )


@PROBE.finding
def diverging(results: gp.Results) -> str:
    measured = [paths for paths in results.by("cycles", "paths", split="lanes", **BY_PATHS) if paths > 1]
    costly = sorted(paths for paths in measured if results.beats("cycles", split=SPLITS, paths=paths, **BY_PATHS))
    if not costly:
        return f"Lanes that take up to {max(measured)} paths are no slower than lanes that agree." if measured else ""
    few, most = costly[0], costly[-1]
    apart, together = (results.each("cycles", paths=(few, most), split=one, **BY_PATHS) for one in ("lanes", "warps"))
    costs = f"{apart[0]:,.0f} cycles if they differ, and {together[0]:,.0f} if not"
    more = f". With {most} paths it takes {apart[1]:,.0f} and {together[1]:,.0f}" * (most > few)
    return f"Group the work so that a warp's lanes agree. With {few} paths of {LENGTH} FMAs a trip takes {costs}{more}."


def two_paths(results: gp.Results, split: str, usual: str, other: str) -> str:
    """The form that is expected to win against the other, on the shortest paths and the longest."""
    lengths = results.by("cycles", "length", form="select", split=split)
    ends: dict[int, gp.Where] = {
        one: {"length": one, "split": split, "paths": 2} for one in (min(lengths), max(lengths))
    }
    won = [one for one, where in ends.items() if results.beats("cycles", form=(usual, other), **where)]
    speeds = (
        f"{results.speed('cycles', form=(usual, other), **where)} with paths of {one} FMAs"
        for one, where in ends.items()
    )
    scope = "" if len(won) == len(ends) else " for short paths" if min(ends) in won else " for long paths"
    advice = f"use a {usual}{scope}" if won else f"a {usual} gains nothing"
    return f"{advice}: against a {other} it is {', and '.join(speeds)}."


@PROBE.finding
def lanes_differ(results: gp.Results) -> str:
    return f"Where every warp has lanes on both of two paths, {two_paths(results, 'lanes', 'select', 'branch')}"


@PROBE.finding
def lanes_agree(results: gp.Results) -> str:
    return f"Where a warp's lanes agree, {two_paths(results, 'warps', 'branch', 'select')}"
