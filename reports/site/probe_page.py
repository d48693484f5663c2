"""One probe's page."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from gpuprobe.harness.records import Description, Run
from gpuprobe.harness.store.database import Store
from gpuprobe.reports.card.dram_reads import USES
from gpuprobe.reports.render import markdown
from gpuprobe.reports.render.markdown import prose, section
from gpuprobe.reports.render.plots import can_plot, plot_png
from gpuprobe.reports.render.tables import card_names, grids, with_defaults
from gpuprobe.reports.render.words import counted
from gpuprobe.reports.run import printing
from gpuprobe.reports.run.characteristics import characteristics, newest
from gpuprobe.reports.run.sweep import is_sweep, sweep_png
from gpuprobe.reports.site.folder import Files
from gpuprobe.reports.site.names import ALL_PROBES, probe_stem

_MOST_COLUMNS = 10  # that a screen of 1,280 pixels holds


def probe_files(runs: Sequence[Run], store: Store) -> Files:
    """`runs` holds one run of the probe for each card model."""
    content, description = characteristics(runs, store=store), newest(runs).description
    stem = probe_stem(content.probe)
    plots = {
        f"plots/{stem}-{position}.png": (plot.title, functools.partial(plot_png, runs, plot))
        for position, plot in enumerate(description.plots, 1)
        if can_plot(runs, plot)
    }
    if is_sweep(runs):
        plots[f"plots/{stem}-sweep.png"] = content.probe, functools.partial(sweep_png, runs)
    names = card_names([run.info.device for run in runs])
    measured = [name for name, run in zip(names, runs, strict=True) if run.info.has_valid_case]
    why_not = f": {prose(description.unproven.rstrip('.'))}" if description.unproven else ""
    problems = [line for line in content.problems if not (description.unproven and line.endswith(description.unproven))]
    page = markdown.paragraphs(
        f"# {markdown.text(content.probe)}",
        prose(description.question),
        f"Measured on: {markdown.text(', '.join(measured))}." if measured else f"**Not measured**{why_not}.",
        _other_code(runs, description),
        section("Findings", printing.findings_list(content.findings, content.diagnosis)),
        f"Three probes give a DRAM read figure. {USES[content.probe]}" if content.probe in USES else "",
        *(f"![{markdown.text(title)}]({name})" for name, (title, _) in plots.items()),
        section("Terms", "\n".join(f"- {markdown.term(*one)}" for one in description.terms.items())),
        section("Results", *map(markdown.table, grids(runs, widest=_MOST_COLUMNS)), markdown.text(content.legend)),
        section("Problems and caveats", markdown.bullets(problems)),
        section("Method", _method(description.method)),
        section("Provenance", markdown.bullets(content.provenance)),
        f"{'Reproduce' if measured else 'Measure it'}: {markdown.code(content.command)}" if content.command else "",
        ALL_PROBES,
    )
    return {f"{stem}.md": page, **{name: draw for name, (_, draw) in plots.items()}}


def _other_code(runs: Sequence[Run], description: Description) -> str:
    """Cards of one target would run the same machine code, had they been measured with one build."""
    builds = defaultdict[object, set[frozenset[str]]](set)
    for case in (with_defaults(one, description) for run in runs for one in run.cases if one.kernels):
        key = frozenset(case.params.items()), case.kernels[0].arch
        builds[key].add(frozenset(kernel.sass_hash for kernel in case.kernels))
    count = sum(len(own) > 1 for own in builds.values())
    cases = counted(count, "case")
    return f"**In {cases} these cards ran different builds**, so a gap between them may be the code's." * bool(count)


def _method(method: str) -> str:
    blocks = []
    for paragraph in method.split("\n\n"):
        lead, *items = re.split(r"(?m)^[-*] ", paragraph)
        blocks += [prose(lead), markdown.prose_bullets(items)]
    return markdown.paragraphs(*blocks)
