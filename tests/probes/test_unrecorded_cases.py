"""Cases that wait for a recorded run can be chosen, build, and describe a trial."""

import dataclasses

import msgspec
import pytest

from gpuprobe.harness.build.builder import Builder
from gpuprobe.harness.device.vendor import planning_target
from gpuprobe.harness.errors import BuildError
from gpuprobe.harness.records import Run, axis_text
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.running.plan import plan
from gpuprobe.harness.spec import grid
from tests.probes.unrecorded import UNRECORDED, UNTRIED, unrecorded
from tools.lock.dry_run import dry_run


def settings_for(name, values):
    """Every axis is set, since `--set` would move each default case to these values, and not only the first."""
    cases = grid(load_probe(name).axes, **values)
    listed = {axis: dict.fromkeys(axis_text(vars(case)[axis]) for case in cases) for axis in vars(cases[0])}
    return [f"{axis}={','.join(texts)}" for axis, texts in listed.items()]


@pytest.mark.parametrize("name", UNRECORDED)
def test_a_card_would_run_these_cases_and_no_others(name):
    planned = [plan([name], settings=settings_for(name, values))[0].cases for values in UNRECORDED[name]]
    assert set().union(*planned) == set(unrecorded(name))


@pytest.mark.parametrize("name", UNRECORDED)
def test_none_is_a_default_and_each_that_has_never_run_says_so(name):
    probe = load_probe(name)
    assert not set(unrecorded(name)) & set(probe.spec.cases)
    warned = {term for term, phrase in probe.description.terms.items() if "never run on a card" in phrase}
    for cases, is_warned in ((unrecorded(name), name in UNTRIED), ([*probe.spec.cases, *probe.spec.quick], False)):
        for case in cases:
            assert bool(warned & {f"{axis}={value}" for axis, value in vars(case).items()}) == is_warned, case


@pytest.mark.exhaustive
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_120a"])
def test_their_kernels_pass_their_audits(arch):
    wanted = [(load_probe(name), unrecorded(name)) for name in UNRECORDED]
    with Builder(planning_target(arch)) as builder:
        builder.start_all(wanted)
        obstacles = [one.obstacle for probe, cases in wanted for one in builder.build(probe, cases) if one.obstacle]
    assert [str(one) for one in obstacles if isinstance(one, BuildError) or arch == "sm_90a"] == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", UNRECORDED)
def test_each_gives_figures_on_the_stand_in_card(name):
    probe = load_probe(name)
    probe = dataclasses.replace(probe, spec=dataclasses.replace(probe.spec, cases=unrecorded(name)))
    for axes, facts in dry_run(probe).cases.items():
        figures = {fact.removeprefix("figure ") for fact in facts if fact.startswith("figure ")}
        assert figures, axes
        assert figures <= {metric.name for metric in probe.spec.metrics}


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "values"), [(name, values) for name in UNRECORDED for values in UNRECORDED[name]])
def test_each_passes_its_checks_on_hopper(cli, gpu, name, values):
    if gpu.card.arch != "sm_90a":
        pytest.skip("needs sm_90a")
    code, out, err = cli("run", name, *(f"--set={one}" for one in settings_for(name, values)), "--format", "json")
    assert code == 0, err
    (done,) = msgspec.json.decode(out, type=list[Run])
    assert [(case.params, case.reason) for case in done.cases if case.status != "ok" or not case.verified] == []
