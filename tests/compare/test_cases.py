"""Files on which an earlier `compare` gave a wrong or a weak answer."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

from gpuprobe.harness.store import locate

CASES = Path(__file__).with_name("cases")


def imported(cli, name):
    Path("case.csv").write_bytes(gzip.decompress((CASES / f"{name}.csv.gz").read_bytes()))
    assert cli("import", "case.csv").code == 0


def compared(cli, *args):
    outcome = cli("compare", *args, "--format", "json")
    return outcome.code, json.loads(outcome.out)


def real_runs():
    """`run --all --repeat 5`, twice, on one H100. The host's CPU happened to run faster the second time."""
    return pd.read_csv(CASES / "h100-same-setup-twice.csv.gz", dtype=str, keep_default_na=False).astype(
        {"value": float}
    )


def test_a_loss_of_exactly_the_least_change_is_found(cli):
    imported(cli, "one-percent-loss")
    code, found = compared(cli, "label=a", "label=b")
    (change,) = (one for one in found["changes"] if one["params"] == {"stride": 32})
    assert (code, change["verdict"], change["detectable"]) == (1, "regression", 0.01)


def test_a_card_with_slow_arithmetic_fails_against_one_reference_run(cli, tmp_path, monkeypatch):
    runs = real_runs()
    runs[runs["started"] == runs.groupby("probe")["started"].transform("min")].to_csv("reference.csv", index=False)
    cli("import", "reference.csv", "--db", "reference.db")
    monkeypatch.setattr(locate, "RECORDED", tmp_path / "reference.db")
    imported(cli, "fma-30-percent-slow")
    code, found = compared(cli, "reference", "label=fma30")
    lost = {one["params"].get("variant"): one["change"] for one in found["changes"] if one["verdict"] == "regression"}
    assert (code, lost["f32"]) == (1, pytest.approx(-0.3, abs=0.01))


def test_a_step_before_the_upgrade_is_dated_and_not_the_drivers(cli):
    imported(cli, "step-on-day-15")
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
    runs = real_runs()
    slower = runs[(runs["label"] == "after") & (runs["probe"] == "launch-overhead")].assign(label="slower")
    slower["run"] = "slower-" + slower["run"]
    slower.loc[slower["metric"] == "host_us", "value"] *= 1.15
    pd.concat([runs, slower]).to_csv("case.csv", index=False)
    cli("import", "case.csv")

    code, found = compared(cli, "label=before", "label=after")
    verdicts = pd.Series([one["verdict"] for one in found["changes"]]).value_counts()
    assert (code, set(verdicts.index)) == (0, {"unchanged", "insensitive"})
    assert verdicts["insensitive"] < 340
    code, found = compared(cli, "label=before", "label=slower", "--probe", "launch-overhead")
    assert (code, found["changes"][0]["change"]) == (1, pytest.approx(0.15, abs=0.04))


def test_a_whole_sign_off_passes_with_under_8_percent_insensitive_and_really_slowed_launches_are_found(cli):
    """`slow` ran under tests/benchmarks/slow_launches, which makes launches 15% slower."""
    imported(cli, "h100-with-slow-launches")
    code, found = compared(cli, "label=before", "label=after")
    changes = pd.DataFrame(found["changes"])
    assert (code, set(changes["verdict"])) == (0, {"unchanged", "insensitive"})
    assert (changes["verdict"] == "insensitive").mean() <= 0.08
    assert changes.loc[changes["metric"] == "host_us", "detectable"].median() == pytest.approx(0.103, abs=0.001)
    code, found = compared(cli, "label=before", "label=slow", "--probe", "launch-overhead")
    lost = {one["params"]["op"]: one["interval"] for one in found["changes"] if one["verdict"] == "regression"}
    assert (code, lost.keys()) == (1, {"launch", "cluster", "dependent"})
    assert all(low < 0.15 < high for low, high in lost.values())
