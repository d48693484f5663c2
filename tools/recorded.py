"""Renews the recorded runs: `python -m tools.recorded [DATABASE...]`.

It adds the databases' runs and drops those that they outdate. Every finding is worked out afresh from its run's cases,
so rewording one, or a probe's method or tables, needs no GPU.
"""

import argparse
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuprobe.harness.records import KernelRecord, Run, params_text
from gpuprobe.harness.running.catalog import load_probe, probe_names
from gpuprobe.harness.store.database import Store
from gpuprobe.harness.store.locate import OUTDATED, RECORDED


def is_uncounted_twin(run: Run, other: Run) -> bool:
    """Whether `other` ran the same cases and machine code, and has more figures, as it does with `--counters`."""
    if run.info.probe != other.info.probe:
        return False
    declared = {metric.name for metric in run.description.metrics}  # not those that the probe has since dropped

    def work(one: Run) -> tuple[object, ...]:
        code = {params_text(case.params): {kernel.sass_hash for kernel in case.kernels} for case in one.cases}
        return one.info.device, one.info.full, one.info.revision, one.info.method_revision, code

    def metrics(one: Run) -> set[str]:
        return {name for case in one.cases for name in case.figures} & declared

    return metrics(run) < metrics(other) and work(run) == work(other)


def current(runs: Sequence[Run]) -> list[Run]:
    """Each probe's newest full run on each card model, and the newest run of each case that is no default."""
    kept: list[Run] = []
    covered: dict[tuple[str, str], set[str]] = {}
    richest = [run for run in runs if not any(is_uncounted_twin(run, other) for other in runs)]
    for run in sorted(richest, key=lambda run: (run.info.full, run.info.started), reverse=True):
        key, cases = (run.info.probe, run.info.device), {params_text(case.params) for case in run.cases}
        is_newest_full = run.info.full and key not in covered
        adds_other_cases = not run.info.full and key in covered and cases.isdisjoint(covered[key])
        if is_newest_full or adds_other_cases:
            covered.setdefault(key, set()).update(cases)
            kept.append(run)
    return sorted(kept, key=lambda run: run.info.started)


def as_recorded(run: Run) -> Run:
    """With today's findings, wording and layout, and without its host's name.

    Machine code and its sources would be most of the file. Only each file's first source stays, for wikis to publish.
    """
    valid = (kernel for case in run.cases if case.status == "ok" for kernel in case.kernels)
    published = {kernel.file: kernel.source for kernel in reversed(list(valid))}.values()

    def slim(kernel: KernelRecord) -> KernelRecord:
        return replace(kernel, cubin="", source=kernel.source if kernel.source in published else "")

    probe = load_probe(run.info.probe)
    defaults = probe.description.defaults
    findings = probe.findings_by_id([replace(case, params=defaults | case.params) for case in run.cases])
    return replace(
        run,
        info=replace(run.info, host=""),
        description=probe.description.widened(run.description.axes, run.description.metrics),
        bundle=run.bundle | {"software": {key: one for key, one in run.bundle["software"].items() if key != "host"}},
        cases=tuple(replace(case, kernels=tuple(map(slim, case.kernels))) for case in run.cases),
        findings=tuple(findings.values()),
        finding_ids=tuple(findings),
    )


def renew(recorded: Path, measured: Iterable[Path]) -> bool:
    """Whether the file changed. Each version stays in git for good, so it is left alone if nothing would."""
    stores = [Store(path) for path in (recorded, *measured)]
    origins = {
        info.id: store
        for store in stores
        for info in store.runs()
        if info.finished and info.build == "nvrtc" and info.probe in probe_names()
    }
    runs = [as_recorded(run) for run in current([store.load(run_id) for run_id, store in origins.items()])]
    if runs == [stores[0].load(info.id) for info in stores[0].runs()]:
        return False
    with tempfile.TemporaryDirectory(dir=recorded.parent) as folder:
        renewed = Store(Path(folder, recorded.name), writable=True)
        with renewed.writing() as writer:
            for run in runs:
                writer.add(run, origins[run.info.id].blob)
        dropped = {info.id[:8] for info in stores[0].runs()} - {run.info.id[:8] for run in runs}
        # A sync may replace a wiki's figures of these.
        with recorded.with_suffix(OUTDATED.suffix).open("a") as outdated:
            outdated.write(" ".join(sorted(dropped)) + "\n" * bool(dropped))
        renewed.path.replace(recorded)
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tools.recorded", description=__doc__)
    parser.add_argument("databases", nargs="*", type=Path, metavar="DATABASE")
    print("Renewed the recorded runs." if renew(RECORDED, parser.parse_args().databases) else "Nothing changed.")
