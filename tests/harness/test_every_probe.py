"""What holds for every probe that ships."""

import tomllib
from pathlib import Path

import pytest

from gpuprobe.harness.build.builder import Builder
from gpuprobe.harness.device.vendor import known_archs, planning_target
from gpuprobe.harness.errors import BuildError
from gpuprobe.harness.records import Case
from gpuprobe.harness.running.catalog import load_probe, probe_names
from gpuprobe.harness.spec.axes import params_of, parse_value
from tests.probes.sample import sample
from tools.lock.dry_run import home_card
from tools.lock.stand_in import CARDS

ROOT = Path(__file__).parents[2]
AUDIT = "test_every_kernel_passes_its_audit"
# These nearly repeat sm_100a and sm_120a, so tests/cards audits only a sample for them.
SAMPLED_ARCHS = ("sm_103a", "sm_121a")


def every_case(probe):
    return [*probe.spec.cases, *probe.spec.quick]


@pytest.fixture(scope="module")
def builder(request, arch):
    """Already at work on all the probes that this session audits for the target."""
    audits = (item.callspec.params for item in request.session.items if item.name.startswith(AUDIT))
    probes = [load_probe(params["name"]) for params in audits if params["arch"] == arch]
    with Builder(planning_target(arch)) as builder:
        builder.start_all([(probe, every_case(probe)) for probe in probes])
        yield builder


def assert_audited(built):
    assert [(one.case, str(one.obstacle)) for one in built if isinstance(one.obstacle, BuildError)] == []
    # Kernels that only make inputs or references are not timed, and need declare nothing.
    for case in built:
        assert not case.kernels or any(one.kernel.sass.loop or one.kernel.sass.anywhere for one in case.kernels)


@pytest.mark.xdist_group("every probe")
@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.arch)
def test_a_kernel_of_each_source_file_passes_its_audit(card):
    probes = map(load_probe, probe_names())
    wanted = [(probe, [case for case in sample(probe.name) if home_card(probe, case) is card]) for probe in probes]
    with Builder(card) as builder:
        builder.start_all(wanted)
        built = [one for probe, cases in wanted for one in builder.build(probe, cases)]
    assert_audited(built)
    assert {one.obstacle for one in built} == {None}


@pytest.mark.exhaustive
@pytest.mark.xdist_group("every probe")
@pytest.mark.parametrize("arch", [arch for arch in known_archs() if arch not in SAMPLED_ARCHS], scope="module")
@pytest.mark.parametrize("name", probe_names())
def test_every_kernel_passes_its_audit(name, arch, builder):
    probe = load_probe(name)
    built = builder.build(probe, every_case(probe))
    assert_audited(built)
    if arch == ("sm_100a" if probe.spec.unproven else "sm_90a"):
        assert any(one.obstacle is None for one in built)


@pytest.mark.parametrize("name", probe_names())
def test_the_layout_names_real_axes_metrics_and_cases(name):
    probe = load_probe(name)
    description, cases = probe.description, [Case(params_of(case)) for case in probe.spec.cases]
    metrics = {metric.name for metric in description.metrics}
    assert description.question.endswith("?")
    assert description.method
    assert probe.spec.findings
    for axis, _, value in (term.partition("=") for term in description.terms):
        assert not value or parse_value(probe.axes, axis, value) is not None
    assert len(set(probe.spec.cases)) == len(cases)
    for part in (*description.tables, *description.plots, *description.headlines):
        # The one case that faults on purpose is no default, since the driver would log it on every sign-off.
        assert any(case.matches(part.where) for case in cases) or "odd-address" in part.where.values(), part.title
    for table in description.tables:
        assert {*table.rows, *table.columns} <= set(description.axes)
    for plot in description.plots:
        assert {plot.x, *plot.series} <= set(description.axes)
        assert {plot.y, plot.baseline or plot.y} <= metrics
    assert {headline.metric for headline in description.headlines} <= metrics


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {
        path.parent.relative_to(ROOT)
        for top in ("gpuprobe", "harness", "kernels", "probes", "reports")
        for path in (ROOT / top).rglob("*.py")
    }
    parts = (folder.parts if folder.parts[0] == "gpuprobe" else ("gpuprobe", *folder.parts) for folder in folders)
    assert sorted(listed) == sorted({".".join(one) for one in parts})
