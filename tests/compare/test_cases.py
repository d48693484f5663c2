"""Files on which an earlier rule gave a wrong or a weak answer. Their faults were planted in real runs."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from gpuprobe.harness.store import locate
from gpuprobe.harness.store.database import Store
from tests.compare.real import CASES, unpacked

SIDES = "label=before", "label=after"
CARD_3 = "GPU-00000003-0000-0000-0000-000000000000"


def compared(cli, *args):
    outcome = cli("compare", *args, "--format", "json")
    return outcome.code, json.loads(outcome.out)


def opening(outcome):
    return outcome.out.partition("\n\n")[0]


@pytest.mark.parametrize(
    ("name", "code", "said"),
    [
        ("all-five-slower", 1, "reading DRAM (8 cases, up to 22.2% slower)"),
        ("one-wild-base-run", 1, "Got worse: writing DRAM ("),
        ("label-reused", 1, "NEW leaves out 5 runs under CUDA 13.0"),
        ("card-not-upgraded", 3, "No verdict on GPU-3: not upgraded: still on driver 580."),
        ("one-card-of-eight", 3, f"on {CARD_3}"),
        ("wrong-output-after-a-timeout", 1, "Newly fails: reading DRAM (3 cases, wrong output"),
    ],
)
def test_a_planted_fault_is_no_pass_and_is_named_first(cli, name, code, said):
    unpacked(name)
    outcome = cli("compare", *SIDES)
    assert outcome.code == code
    assert said in opening(outcome)


def test_confirmed_losses_below_their_least_change_are_named_in_the_verdict(cli):
    unpacked("only-the-medians-slower")
    outcome = cli("compare", *SIDES, "--out", "out")
    box = Path("out/sign-off.html").read_text().partition('id="verdict"')[2].partition("</section>")[0]
    for text in opening(outcome), box, Path("out/sign-off.md").read_text().replace("\\", "").partition("BASE")[0]:
        named = text.partition("by less than the least change: ")[2].partition("\n")[0]
        assert (
            len(
                re.findall(
                    r"launching a (kernel|cluster|dependent kernel) \((1[89]|20)\.\d% slower in host_median_us", named
                )
            )
            == 3
        )
    moved = [one for one in json.loads(Path("out/sign-off.json").read_text())["changes"] if one["moved"]]
    assert (outcome.code, [one["verdict"] for one in moved]) == (0, ["unchanged"] * 3)


@pytest.mark.parametrize(
    ("name", "standing", "cards"), [("outlier-halved-4-of-5", "worse", 1), ("wrong-output-on-most-cards", "fails", 7)]
)
def test_sick_cards_are_outliers(cli, name, standing, cards):
    unpacked(name)
    outcome = cli("fleet", "outliers", "--format", "json")
    found = {one["gpu_uuid"]: one["deviations"][0]["standing"] for one in json.loads(outcome.out)["outliers"]}
    assert (outcome.code, list(found.values())) == (1, [standing] * cards)
    assert found.keys() & {"GPU-3", CARD_3}


@pytest.mark.parametrize(
    ("name", "kind", "said"),
    [
        ("history-intermittent", "intermittent", "intermittent of -50.0%"),
        ("wrong-output-for-a-month", "failure", "wrong output: 3 of 1024 differ, in 30 of 30 runs"),
    ],
)
def test_history_dates_what_began_with_the_31st_run(cli, name, kind, said):
    unpacked(name)
    started = sorted(run["started"] for run in json.loads(cli("runs", "--format", "json").out))
    (history,) = json.loads(cli("history", "memory-bandwidth", "--format", "json").out)
    assert {(step["kind"], step["started"]) for step in history["steps"]} == {(kind, started[30])}
    assert said in cli("history", "memory-bandwidth", "--out", "out").out


def test_a_sound_card_passes_against_the_reference_with_its_energy_shown(cli):
    """These runs are of an earlier GEMM, which really was slower on small products."""
    store = Store(unpacked("h200-whole-suite"))
    worse = {
        (one["probe"], one["metric"])
        for one in compared(cli, "reference", "label=before")[1]["changes"]
        if one["verdict"] == "regression"
    }
    assert worse == {("gemm-tail", "tuned_tflops")}
    others = [f"--probe={name}" for name in {run.probe for run in store.runs()} - {"gemm-tail"}]
    code, found = compared(cli, "reference", "label=before", *others)
    energy = {one["verdict"] for one in found["changes"] if one["unit"].startswith("pJ")}
    assert (code, energy - {"changed"}) == (0, {"unchanged"})


def test_another_driver_is_told_in_words(cli):
    unpacked("h200-whole-suite")
    outcome = cli("compare", *SIDES, "--probe", "driver-api")
    assert re.match(r"Got worse: loading a module \([45]\d\.\d% slower", outcome.out.splitlines()[1])
    assert re.search(r"regression +loading a", outcome.out)


def test_runs_that_stored_the_kernel_modules_release_still_name_the_driver(cli):
    unpacked("580-and-595")
    code, found = compared(cli, "label=old", "label=new")
    worse = [one for one in found["changes"] if one["verdict"] == "regression"]
    assert (code, {one["cause"] for one in worse}) == (1, {"driver"})
    assert {"call": "module-load", "kib": 0} in [one["params"] for one in worse]
    assert "driver 580.178.04 -> 595 on kernel module 580.178.04" in worse[0]["evidence"]
    assert any("firmware" in limit for limit in found["limits"])
    assert "its firmware would change is not shown" in opening(
        cli("compare", "label=old", "label=new", "--probe=mma-sync")
    )


@pytest.mark.exhaustive
def test_two_sound_cards_pass_against_each_other_and_the_reader_is_told_what_that_hides(cli):
    """As when a cloud machine comes back from its reboot with another card."""
    probes = "cache-hint", "tma-ptx", "wgmma-ptx"
    for name in "h100-same-setup-twice", "h100-with-slow-launches":
        runs = pd.read_csv(CASES / f"{name}.csv.gz", dtype=str, keep_default_na=False)
        runs[(runs["label"] == "before") & runs["probe"].isin(probes)].assign(label=name).to_csv(
            "case.csv", index=False
        )
        cli("import", "case.csv")
    outcome = cli("compare", "label=h100-same-setup-twice", "label=h100-with-slow-launches")
    assert (outcome.code, "on other cards than BASE" in opening(outcome)) == (0, True)


def test_a_loss_of_exactly_the_least_change_is_found(cli):
    unpacked("one-percent-loss")
    code, found = compared(cli, "label=a", "label=b")
    (change,) = (one for one in found["changes"] if one["params"] == {"stride": 32})
    assert (code, change["verdict"], change["detectable"]) == (1, "regression", 0.01)


def test_a_card_with_slow_arithmetic_fails_against_one_reference_run(cli, tmp_path, monkeypatch):
    runs = pd.read_csv(CASES / "h100-same-setup-twice.csv.gz", dtype=str, keep_default_na=False)
    runs[runs["started"] == runs.groupby("probe")["started"].transform("min")].to_csv("reference.csv", index=False)
    cli("import", "reference.csv", "--db", "reference.db")
    unpacked("fma-30-percent-slow")
    monkeypatch.setattr(locate, "RECORDED", tmp_path / "reference.db")
    code, found = compared(cli, "reference", "label=fma30")
    lost = {one["params"].get("variant"): one["change"] for one in found["changes"] if one["verdict"] == "regression"}
    assert (code, lost["f32"]) == (1, pytest.approx(-0.3, abs=0.01))


def test_a_step_before_the_upgrade_is_dated_and_not_the_drivers(cli):
    unpacked("step-on-day-15")
    (history,) = json.loads(cli("history", "bw", "--format", "json").out)
    (step,) = history["steps"]
    assert (step["kind"], step["date"], step["also_changed"]) == ("step", "2026-01-15", [])
    assert step["change"] == pytest.approx(-0.05, abs=0.002)
    assert "step of -5.0%" in cli("history", "bw").out
    (change,) = compared(cli, "driver=570", "driver=580")[1]["changes"]
    assert (change["cause"], change["evidence"]) == (
        "unknown",
        "a step of -5.0% on 2026-01-15, before the driver changed",
    )


def test_the_same_set_up_twice_passes_and_slower_launches_do_not(cli):
    """The host's CPU happened to run a tenth faster the second time."""
    unpacked("h100-same-setup-twice")
    code, found = compared(cli, *SIDES)
    verdicts = pd.Series([one["verdict"] for one in found["changes"]]).value_counts()
    assert (code, set(verdicts.index)) == (0, {"unchanged", "insensitive"})
    assert verdicts["insensitive"] < 340
    runs = pd.read_csv(CASES / "h100-same-setup-twice.csv.gz", dtype=str, keep_default_na=False)
    slower = runs[(runs["label"] == "after") & (runs["probe"] == "launch-overhead")].astype({"value": float})
    slower.loc[slower["metric"] == "host_us", "value"] *= 1.15
    slower.assign(label="slower", run="slower-" + slower["run"]).to_csv("case.csv", index=False)
    cli("import", "case.csv")
    code, found = compared(cli, "label=before", "label=slower", "--probe", "launch-overhead")
    lost = pd.Series([one["change"] for one in found["changes"] if one["verdict"] == "regression"])
    assert (code, lost.median()) == (1, pytest.approx(0.15, abs=0.04))


def test_a_whole_sign_off_passes_with_under_8_percent_insensitive_and_really_slowed_launches_are_found(cli):
    """`slow` ran under tests/benchmarks/slow_launches, which makes launches 15% slower."""
    unpacked("h100-with-slow-launches")
    code, found = compared(cli, *SIDES)
    changes = pd.DataFrame(found["changes"])
    assert (code, set(changes["verdict"])) == (0, {"unchanged", "insensitive"})
    assert (changes["verdict"] == "insensitive").mean() <= 0.08
    assert changes.loc[changes["metric"] == "host_us", "detectable"].median() <= 0.104
    code, found = compared(cli, "label=before", "label=slow", "--probe", "launch-overhead")
    lost = {one["params"]["op"]: one["change"] for one in found["changes"] if one["verdict"] == "regression"}
    assert (code, lost.keys()) == (1, {"launch", "cluster", "dependent"})
    assert all(0.15 < change < 0.2 for change in lost.values())
