"""`run`."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuprobe.cli.common import (
    All,
    Db,
    Format,
    FormatOption,
    Jit,
    JitOption,
    Label,
    Probes,
    Quick,
    Repeat,
    Settings,
    note,
    print_runs,
    store_to_read,
    store_to_write,
)
from gpuprobe.harness.errors import NoGpu, NotEnoughData, UsageError

if TYPE_CHECKING:
    from gpuprobe.harness.build.given import GivenCubins
    from gpuprobe.harness.records import Run
    from gpuprobe.harness.running.plan import Request
    from gpuprobe.harness.running.worker.runner import Runner
    from gpuprobe.harness.store.database import Store

commands = typer.Typer()
_MORE = " `gpuprobe show PROBE` prints the full tables, as --tables would have."


@commands.command()
def run(
    probes: Probes = None,
    everything: All = False,
    settings: Settings = None,
    quick: Quick = False,
    exclude: Annotated[list[str] | None, typer.Option(metavar="PROBE", help="Leave this probe out.")] = None,
    repeat: Repeat = 1,
    label: Label = "",
    device: Annotated[int, typer.Option(min=0, help="The GPU's CUDA index.")] = 0,
    all_gpus: Annotated[bool, typer.Option("--all-gpus", help="Every GPU of this machine, in turn.")] = False,
    jit: JitOption = Jit.nvrtc,
    cubins_from: Annotated[
        str,
        typer.Option(metavar="SELECTOR|DIR", help="Replay the cubins of stored runs, or of `build --out`."),
    ] = "",
    deadline: Annotated[float, typer.Option(min=0.1, max=86400, help="Seconds before a case counts as hung.")] = 60,
    counters: Annotated[
        bool, typer.Option("--counters", help="Also read hardware counters, in an untimed pass.")
    ] = False,
    counter: Annotated[
        list[str] | None, typer.Option(metavar="METRIC", help="Read this CUPTI metric too. Implies --counters.")
    ] = None,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Name the lines that cost time."),
    ] = False,
    tables: Annotated[bool, typer.Option("--tables", help="Print the full tables, even for several probes.")] = False,
    or_recorded: Annotated[
        bool, typer.Option("--or-recorded", help="With no GPU: compile, audit and show the recorded runs.")
    ] = False,
    output: FormatOption = Format.table,
    db: Db = None,
) -> None:
    """Measure probes and store the runs. One probe prints its tables; several print their headlines and findings."""
    from gpuprobe.harness.records import Build
    from gpuprobe.harness.running.plan import plan
    from gpuprobe.harness.running.worker.job import Setup
    from gpuprobe.harness.running.worker.process import ask_worker
    from gpuprobe.harness.running.worker.runner import Runner

    requests = plan(probes or [], everything=everything, settings=settings or [], quick=quick, excluded=exclude or [])
    brief = output is Format.table and len(requests) > 1 and not tables
    if cubins_from and jit is Jit.driver:
        raise UsageError("--cubins-from replays machine code, so --jit driver has nothing to compile")
    store = store_to_write(db)
    given = _given_cubins(cubins_from, db) if cubins_from else {}
    build: Build = "replayed" if cubins_from else "driver-jit" if jit is Jit.driver else "nvrtc"
    try:
        devices = range(ask_worker("gpuprobe.harness.device.static:device_count")) if all_gpus else [device]
        setup = Setup(
            build=build, given=given, counters=counter or ([] if counters or explain else None), explain=explain
        )
        warn_once = functools.cache(lambda message: note(f"warning: {message}."))
        runners = [Runner(store, replace(setup, device=index), label, deadline, warn_once) for index in devices]
        runs = _measure(runners, requests * repeat, output, brief)
    except NoGpu as reason:
        if not or_recorded or _has_gpu():
            raise
        _show_recorded(requests, reason, output, brief)
        return
    note(f"Stored {len(runs)} run{'s' * (len(runs) != 1)} in {store.path}.{_MORE * brief}")
    if explain:
        _write_explanations(runs, store)
    if any(case.status in ("failed", "invalid") for one in runs for case in one.cases):
        raise typer.Exit(1)
    unsupported = [one for one in runs if all(case.status == "unsupported" for case in one.cases)]
    if unsupported and not everything:
        raise NoGpu(f"{unsupported[0].info.probe} is unsupported here: {unsupported[0].cases[0].reason}")


def _measure(runners: Sequence["Runner"], requests: Sequence["Request"], output: Format, brief: bool) -> list["Run"]:
    """Prints each run as it ends, but JSON only as one whole."""
    from gpuprobe.cli.progress import CaseProgress

    runs = []
    with CaseProgress(len(runners) * sum(len(request.cases) for request in requests)) as progress:
        for runner in runners:
            for finished in runner.run(requests, progress.advance):
                runs.append(finished)
                with progress.paused(finished.info.probe, len(finished.cases)):
                    if output is not Format.json:
                        _print([finished], output, brief, runner.store)
    if output is Format.json:
        print_runs(runs, output)
    return runs


def _print(runs: Sequence["Run"], output: Format, brief: bool, store: "Store") -> None:
    from gpuprobe.reports.run import printing

    if not brief:
        print_runs(runs, output, store)
        return
    for one in runs:
        printing.print_brief(one, store)


def _write_explanations(runs: Sequence["Run"], store: "Store") -> None:
    from gpuprobe.reports.run.explanation import page

    for one in runs:
        if not any(case.explanation for case in one.cases):
            note(f"No case of {one.info.probe} was explained.")
            continue
        path = store.path.with_name(f"explained-{one.info.id[:8]}.html")
        path.write_text(page(one, store), encoding="utf-8")
        note(f"The source of {one.info.probe}, with its time and causes, is in {path}.")


def _has_gpu() -> bool:
    """A card that is there but unusable must be mended, not covered up with recorded runs."""
    from gpuprobe.harness.device.nvml import gpu_count

    return gpu_count() > 0


def _show_recorded(requests: Sequence["Request"], reason: NoGpu, output: Format, brief: bool) -> None:
    from gpuprobe.cli.kernels import audit_for_recorded_cards
    from gpuprobe.harness.store.database import Store
    from gpuprobe.harness.store.locate import RECORDED
    from gpuprobe.harness.store.selector import preferred

    note(f"No GPU: {reason}.")
    audit_for_recorded_cards(requests)
    recorded = Store(RECORDED)
    infos = [info for request in requests for info in preferred(recorded.runs(probe=request.probe.name))]
    _print([recorded.load(info.id) for info in infos], output, brief, recorded)
    shown = "The results above were recorded on the cards and dates they name." if infos else "No run is recorded."
    note(f"Nothing was measured on this machine, and nothing was stored. {shown}")


def _given_cubins(source: str, db: Path | None) -> "GivenCubins":
    from gpuprobe.harness.build.compile import Cubin
    from gpuprobe.harness.build.given import read_cubins
    from gpuprobe.harness.build.source import unit_key
    from gpuprobe.harness.store.selector import Selector

    if Path(source).is_dir() or "=" not in source:
        return read_cubins(Path(source))
    store = store_to_read(db)
    runs = (store.load(info.id) for info in store.runs(Selector.parse(source)))
    kernels = (one for run in runs for case in run.cases for one in case.kernels if one.cubin)
    newest = {unit_key(one.source, one.options): one for one in kernels}
    if not newest:
        raise NotEnoughData(f"no stored run with cubins matches {source}")
    return {key: Cubin(store.blob(kernel.cubin), kernel.compiler) for key, kernel in newest.items()}
