"""Draws a card's map: a column for each GPC, a box for each TPC, and in it each SM's latency to each side of L2."""

import csv
from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

_COLOURS = {"0": "#c6dbef", "1": "#fdd0a2", "": "#e0e0e0"}  # by side
_Sm = dict[str, str]


def draw_chip(axes: Axes, text: str, *, narrow: bool) -> None:
    """`text` is the note `map`. GPC 0 stands for the SMs whose GPC is not known."""
    gpcs: dict[int, list[_Sm]] = defaultdict(list)
    for sm in csv.DictReader(text.splitlines()):
        gpcs[int(sm["gpc"])].append(sm)
    order = sorted(gpcs, key=lambda gpc: (not gpc, gpcs[gpc][0].get("side", ""), gpc))
    size, labelled = min(7, (46 if narrow else 80) / max(1, len(order))), set[str]()
    for column, gpc in enumerate(order):
        for row, sm in enumerate(gpcs[gpc]):
            side, cycles = sm.get("side", ""), " / ".join(value for name, value in sm.items() if name.startswith("to_"))
            is_second = row > 0 and gpcs[gpc][row - 1]["tpc"] == sm["tpc"]
            top = row + 0.08 * (not is_second)
            axes.add_patch(Rectangle((column - 0.47, top), 0.94, 0.92, facecolor=_COLOURS.get(side, "white")))
            axes.text(column, top + 0.27, f"SM {sm['sm']}", ha="center", va="center", size=size, weight="bold")
            axes.text(column, top + 0.69, cycles, ha="center", va="center", size=size)
            labelled.add(side)
    for side in sorted(labelled & {"0", "1"}):
        axes.plot([], [], "s", color=_COLOURS[side], markersize=9, label=f"on side {side} of L2")
    target = "L2" if "" in labelled else "side 0 / side 1"
    axes.set(xlim=(-0.5, len(order) - 0.5), ylim=(max(map(len, gpcs.values()), default=1), 0), yticks=[])
    axes.set_xlabel(f"A box is a TPC. Under each SM are the cycles\nof its atomic to {target}.")
    axes.set_xticks(range(len(order)), [f"GPC {gpc}" if gpc else "no large\ncluster" for gpc in order], size=size + 1)
    axes.tick_params(labeltop=True, labelbottom=False, length=0)
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
