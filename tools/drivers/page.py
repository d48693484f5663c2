"""The page on what changed between drivers."""

import statistics
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from gpuprobe.harness.records import Build, RunInfo, params_text
from gpuprobe.harness.store.database import Store
from gpuprobe.harness.store.selector import Selector
from gpuprobe.reports.compare.comparison import Selection, compare
from gpuprobe.reports.compare.outcome import MOVED, Change, Comparison
from gpuprobe.reports.compare.set_ups import release_order
from gpuprobe.reports.compare.summary import in_words, opening
from gpuprobe.reports.render import markdown
from gpuprobe.reports.render.tables import Grid

KEPT = Path(__file__).with_name("runs.db.xz")
PAGE = Path(__file__).parents[2] / "docs" / "measured" / "drivers.md"
_VERDICTS = {"regression": "worse", "improvement": "better", "changed": "changed"}


def comparisons(store: Store, build: Build = "nvrtc") -> dict[str, Comparison]:
    """Of the host calls, or with "driver-jit" of the kernels, by the driver that was tried, oldest first."""

    def side(label: str) -> Selection:
        return Selection(label, store, _runs(store, label, build))

    labels = {one.driver: one.label for one in store.runs() if one.label.startswith("tried-") and one.build == build}
    return {
        driver: compare(side(labels[driver].replace("tried", "installed")), side(labels[driver]))
        for driver in sorted(labels, key=release_order)
    }


def _runs(store: Store, label: str, build: Build) -> list[RunInfo]:
    return [one for one in store.runs(Selector({"label": label})) if one.build == build]


def page(store: Store) -> str:
    found = comparisons(store)
    base = list(found.values())[-1].base
    return (
        markdown.paragraphs(
            "<!-- python -m tools.drivers generates this page and overwrites any edits -->",
            f"# Driver {base.drivers[0]} against {' and '.join(found)}",
            f"[`gpuprobe try-driver`](../driver-upgrades.md) measured these on the {base.devices[0]}. Every driver "
            f"ran on kernel module {base.drivers[0]}, so what a newer kernel module and its firmware change is not "
            "shown.",
            markdown.table(_moved(found, base.drivers[0])),
            "A change in brackets is an estimate, which may be noise.",
            *(markdown.section(driver, *_host_calls(store, one)) for driver, one in found.items()),
            *(
                markdown.section(f"Kernels through the compiler of {driver}", *_kernels(store, one))
                for driver, one in comparisons(store, "driver-jit").items()
            ),
            "[All probes](index.md#probes)",
        )
        + "\n"
    )


def _moved(found: Mapping[str, Comparison], installed: str) -> Grid:
    """Each figure that moved under any driver. A host call's median is left to its `host_us`, where that moved too."""
    by_driver = [
        {(one.probe, params_text(one.params), one.metric): one for one in own.figures} for own in found.values()
    ]
    moved = {key: one for own in by_driver for key, one in own.items() if one.verdict in MOVED}
    rows = [
        [in_words(one.probe, one.params), " ".join(key), f"{one.base:.3g} {one.unit}"]
        + [_cell(own[key]) if key in own else "" for own in by_driver]
        for key, one in sorted(moved.items(), key=lambda item: -item[1].loss)
        if one.metric != "host_median_us" or (*key[:2], "host_us") not in moved
    ]
    return Grid("", ["what", "figure", f"under {installed}", *found], rows, label_columns=2)


def _cell(change: Change) -> str:
    text = f"{change.change:+z.1%}"
    return f"{text}, {_VERDICTS[change.verdict]}" if change.verdict in MOVED else f"({text})"


def _host_calls(store: Store, found: Comparison) -> list[str]:
    pairs = Counter(one.probe for one in _runs(store, found.new.selector, "nvrtc"))
    sees = statistics.median(one.detectable or 0 for one in found.changes if one.metric == "host_us")
    measured = (
        f"{', '.join(pairs)} ran in {max(pairs.values())} pairs on {found.new.dates[1]}. Their median `host_us` would "
        f"show a change of {sees:.1%}."
    )
    return [measured, *map(markdown.text, opening(found))]


def _kernels(store: Store, found: Comparison) -> list[str]:
    pairs = Counter(one.probe for one in _runs(store, found.new.selector, "driver-jit"))
    probes, moved = len({one.probe for one in found.changes}), sum(one.verdict in MOVED for one in found.changes)
    measured = (
        f"The quick cases of {probes} kernel probes ran in {max(pairs.values())} pairs on {found.new.dates[1]}. "
        f"Their machine code differs in {found.recompiled_cases} cases, and {moved or 'none'} of their "
        f"{len(found.changes)} figures moved."
    )
    return [measured, *map(markdown.text, opening(found))]
