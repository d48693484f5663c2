"""The runs that ship are real, whole, and of the probes as they stand."""

import re
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

from gpuprobe.harness.records import params_text
from gpuprobe.harness.running.catalog import load_probe, probe_names
from gpuprobe.harness.spec.axes import params_of
from gpuprobe.harness.store.database import Store
from gpuprobe.harness.store.locate import RECORDED
from gpuprobe.harness.store.selector import preferred
from tools import recorded
from tools.lock import lock_file

ADVICE = "measure it again: see docs/database.md"


@pytest.mark.parametrize("name", probe_names())
def test_each_probe_has_a_current_run_on_some_card_and_only_sound_ones(name):
    store, probe, lock = Store(RECORDED), load_probe(name), lock_file.read(lock_file.lock_path(name))
    runs = [store.load(info.id) for info in preferred(store.runs(probe=name)) if info.full]
    for run in runs:
        assert (run.info.revision, run.info.method_revision) == (lock.revision, lock.method_revision), ADVICE
        assert not [finding for finding in run.findings if "broken" in finding]
        assert {case.status for case in run.cases} <= {"ok", "unsupported"}
        assert run == recorded.as_recorded(run), "a finding has been reworded: run `make recorded`"
        assert not re.search(rb"/(home|root|tmp|usr|work)/", msgspec.json.encode(run))

    def is_current(run):
        # A run from before an axis was added has that axis at its default.
        cases = {params_text(params_of(probe.axes(**case.params))): case for case in run.cases}
        return cases.keys() == lock.cases.keys() and all(
            {kernel.sass_hash[: lock_file.HASH_DIGITS] for kernel in case.kernels} == lock.sass_hashes(axes)
            for axes, case in cases.items()
            if case.status == "ok"
        )

    assert any(map(is_current, runs)), f"no full run has the locked cases and machine code; {ADVICE}"


def test_every_probe_has_a_run_to_fall_back_on():
    assert {info.probe for info in preferred(Store(RECORDED).runs())} >= set(probe_names())


def test_renewing_takes_newer_runs_and_works_their_findings_out_afresh():
    shipped = Store(RECORDED)
    *_, full = (shipped.load(info.id) for info in shipped.runs(probe="smem-transpose"))

    def later(name, **changes):
        return msgspec.structs.replace(
            full,
            info=msgspec.structs.replace(full.info, id=name, started="2100", **changes),
            findings=(),
            finding_ids=(),
        )

    Store(old := Path("old.db"), writable=True).add_runs([full], shipped.blob)
    assert not recorded.renew(old, [])
    measured = [later("new"), later("chosen", default_cases=False), later("jit", build="driver-jit")]
    Store(new := Path("new.db"), writable=True).add_runs(measured, shipped.blob)
    assert recorded.renew(old, [new])
    assert [info.id for info in Store(old).runs()] == ["new"]
    assert Store(old).load("new").findings == full.findings != ()
    assert Path("old.txt").read_text().split() == [full.info.id[:8]]


def test_a_run_without_counters_outdates_one_with_them_only_if_its_work_has_changed():
    store, replace = Store(RECORDED), msgspec.structs.replace
    counted = store.load(store.runs(probe="coalescing")[-1].id)
    cases = tuple(replace(case, figures={"gb_per_s": case.figures["gb_per_s"]}) for case in counted.cases)
    plain = replace(counted, info=replace(counted.info, started="2100"), cases=cases)
    assert recorded.current([counted, plain]) == [counted]
    for changed in (replace(plain, cases=cases[1:]), replace(plain, info=replace(plain.info, revision=99))):
        assert recorded.current([counted, changed]) == [changed]


def test_recorded_runs_can_be_imported_but_have_no_cubin_to_replay(cli):
    assert cli("import", RECORDED).code == 0
    code, _, err = cli("run", "smem-transpose", "--cubins-from", "device=H200")
    assert (code, "no stored run with cubins" in err) == (3, True)


def test_make_starts_the_users_database_from_the_recorded_runs_and_never_overwrites_it():
    root = Path(__file__).parents[2]
    shutil.copy(root / "Makefile", ".")
    Path("gpuprobe").symlink_to(root / "gpuprobe")
    subprocess.run(["make", "probe", "PYTHON=true"], check=True)
    assert Path("results.db").read_bytes() == RECORDED.read_bytes()
    Path("results.db").write_text("mine")
    subprocess.run(["make", "--always-make", "probe", "PYTHON=true"], check=True)
    assert Path("results.db").read_text() == "mine"
