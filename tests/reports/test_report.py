import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuprobe.cli import render
from gpuprobe.harness.errors import UsageError
from gpuprobe.harness.records import Description, KernelRecord
from gpuprobe.harness.records.readings import KnownProbe
from gpuprobe.harness.store.database import Store
from gpuprobe.reports.site.build import report_of
from tests.builders import make_case, make_db, make_run
from tests.reports.samples import BUNDLE, H100, H200, described, sweep
from tests.reports.test_diagnosis import METRICS, measured

OUT = Path("out")


@pytest.fixture
def report(cli, monkeypatch):
    waiting = KnownProbe(Description("Will it run?", unproven="never run on hardware"), ())
    monkeypatch.setattr(render, "known_probes", lambda store: {"waiting": waiting})

    def run(*runs, flags=()):
        Path("runs.db").unlink(missing_ok=True)
        return cli("report", "--out", OUT, "--db", make_db(Path("runs.db"), *runs), *flags)

    return run


def contents():
    return {path: path.read_bytes() for path in OUT.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arch", "code", "is_said"), [("sm_90a", "a", False), ("sm_90a", "b", True), ("sm_80", "b", False)]
)
def test_a_page_says_when_cards_of_one_target_ran_different_builds(report, arch, code, is_said):
    def run(device, arch, code):
        kernel = KernelRecord("k.cu", "k", arch, (), "NVRTC", "", "", code, 32, {})
        return make_run([replace(make_case({"size": 1}, rate=1.0), kernels=(kernel,))], device=device)

    assert report(run(H200, "sm_90a", "a"), run(H100, arch, code)).code == 0
    assert ("In 1 case these cards ran different builds" in (OUT / "made-up.md").read_text()) == is_said


def test_pages_hold_the_cards_side_by_side_and_every_link_resolves(report):
    shared = "Both agree."
    assert report(sweep(100, findings=["Fast.", shared]), sweep(50, device=H100, findings=["Slow.", shared])).code == 0
    page, index = (OUT / "made-up.md").read_text(), (OUT / "index.md").read_text()
    assert "| 2 | 100.0 (25%) | 200.0 (50%) |" in page
    assert "On the H100:\n\n- Slow.\n- Both agree." in page
    assert "Sweeps `size`." in page
    assert "| [Best rate](made-up.md) | 100.0 (25%) | 200.0 (50%) | GB/s |" in index
    links = [path.parent / to for path in OUT.rglob("*.md") for to in re.findall(r"\]\(([^#)]+)", path.read_text())]
    assert OUT / "plots/made-up-1.png" in links
    assert [link for link in links if not link.is_file()] == []


def test_only_probes_that_ran_get_a_page(report):
    report(described(make_run([make_case({"size": 1}, "unsupported")]), unproven="never run on hardware"))
    assert "**Not measured**: never run on hardware." in (OUT / "made-up.md").read_text()
    assert {path.name for path in OUT.glob("*.md")} == {"index.md", "made-up.md"}


def test_a_report_of_chosen_probes(tmp_path):
    store = Store(make_db(tmp_path / "a.db", sweep(), sweep(probe="other")))
    files = report_of(store, store.runs(), [], ["other"])
    assert "other.md" in files
    assert "made-up" not in "".join([*files, files["index.md"]])
    with pytest.raises(UsageError, match="other"):
        report_of(store, store.runs(), [], ["othre"])


def test_a_users_kernel_is_diagnosed_under_the_shipped_roofs(report):
    run = make_run([measured(100, gb_per_s=4000)], metrics=METRICS, device=H200, bundle=BUNDLE, command="run mine.py")
    report(run)
    assert "- Bound by DRAM" in (OUT / "made-up.md").read_text()
    card = (OUT / "cards/h200.md").read_text()
    assert "ship with gpuprobe" in card
    assert "there is none for made-up" in card


def test_a_full_run_stands_before_a_later_partial_one(report):
    report(sweep(100), sweep(7, started="2027-01-01T00:00:00Z", default_cases=False))
    assert "200.0 (50%)" in (OUT / "index.md").read_text()


def test_open_questions_pick_their_findings_by_id(report):
    findings = {"conversions": "They cost much.", "crossover": "From 64 steps.", "unasked": "Other news."}
    report(make_run(probe="half-fma-relu", findings=findings.values(), finding_ids=findings))
    page = (OUT / "questions.md").read_text()
    assert "ReLU pay?\n\n- From 64 steps.\n\n" in page
    assert "cost?\n\n- They cost much.\n\n" in page
    assert "Other news." not in page


def test_a_run_with_no_ids_answers_its_questions_once(report):
    report(make_run(probe="half-fma-relu", findings=["It pays."]))
    assert (OUT / "questions.md").read_text().count("It pays.") == 1


def test_same_database_same_bytes(report):
    run = sweep()
    report(run)
    first = contents()
    for path in first:
        path.unlink()
    report(run)
    assert contents() == first
    assert "0 files changed" in report(run).err


def test_check_finds_what_is_stale_and_writes_nothing(report):
    run, other = sweep(), make_run(probe="other")
    assert report(run, flags=["--check"]).code == 1
    assert not OUT.exists()
    report(run, other)
    (OUT / "index.md").write_bytes((OUT / "index.md").read_bytes().replace(b"\n", b"\r\n"))
    assert report(run, other, flags=["--check"]).code == 0
    (OUT / "plots/made-up-1.png").unlink()
    before, outcome = contents(), report(sweep(101), flags=["--check"])
    assert outcome.code == 1
    for line in ("made-up.md: out of date", "made-up-1.png: missing", "other.md: no longer generated"):
        assert line in outcome.out
    assert contents() == before


def test_only_its_own_files_are_deleted(report):
    report(sweep())
    kept = {OUT / "notes.md": b"mine", OUT / "copy.md": (OUT / "made-up.md").read_bytes()}
    kept[OUT / "plots/copy.png"] = (OUT / "plots/made-up-1.png").read_bytes()
    for path, content in kept.items():
        path.write_bytes(content)
    report(make_run(probe="other"))
    assert kept.items() <= contents().items()
    assert not {OUT / "made-up.md", OUT / "plots/made-up-1.png"} & set(contents())


@pytest.mark.parametrize("name", ["index.md", "plots/made-up-1.png", "cards"])
def test_a_foreign_file_in_the_way_stops_everything(report, name):
    (OUT / name).parent.mkdir(parents=True)
    (OUT / name).write_text("mine")
    outcome = report(sweep())
    assert (outcome.code, name in outcome.err) == (2, True)
    assert contents() == {OUT / name: b"mine"}


def test_nothing_is_written_through_a_link(report, tmp_path):
    OUT.mkdir()
    (tmp_path / "elsewhere").mkdir()
    (OUT / "plots").symlink_to(tmp_path / "elsewhere")
    assert report(sweep()).code == 2
    assert not list((tmp_path / "elsewhere").iterdir())


def test_stored_text_stays_text_and_inside_the_folder(report, tmp_path):
    text = "../<b>|[x](y) `<i>`"
    awkward = described(make_run(probe=text, device=text, findings=[text]), question=text, method=text)
    assert report(awkward, make_run(probe="index"), make_run(probe="Index")).code == 0
    assert {path.name for path in tmp_path.iterdir()} == {"out", "runs.db"}
    assert len(list(OUT.glob("*.md"))) == 4
    assert "## Probes" in (OUT / "index.md").read_text()
    assert not any(re.search(rb"<[bi]>|\[x\]\(y\)", content) for content in contents().values())
