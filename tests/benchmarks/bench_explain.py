"""Explanations of planted faults, held against mended twins and Nsight Compute.

EXPLAIN_PAIRS=tuning leaves out the pairs that are set aside, and scores the others. Tune on nothing else.
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.benchmarks.explain.judge import ALL_METRICS, read_counters, verdict
from tests.benchmarks.explain.pairs import PAIRS, SET_ASIDE

pytestmark = pytest.mark.gpu
ROOT = Path(__file__).parents[2]
WORKER = (sys.executable, "-m", "tests.benchmarks.explain.worker")
NCU = "ncu --clock-control none --profile-from-start off --nvtx --csv --page raw --print-units base"
COUNTERS = ("--cache-control", "none", "--metrics", ",".join(ALL_METRICS.values()))  # caches as in a loop of calls
MOST_PROCESSES = 4
LEAST_GAIN = 1.2
MOST_SECONDS = 2


def described(cause):
    return f"{cause['kind']} {Path(cause['file'] or '').name}:{cause['line']} ({cause['share']:.2f})"


def show(record):
    print(
        f"{record['case']:24}",
        *(f"{record[key]:8.2f} {key}" for key in ("micros", "seconds") if key in record),
        record.get("error") or ", ".join(map(described, record.get("causes", ()))),
        flush=True,
    )


def run(title, cases, *ncu_options):
    """Each case's record, and ncu's output. A case that kills its process fails, and a new process takes the rest."""
    print(f"\n{title}:", flush=True)
    records, logs, start = {}, [], time.perf_counter()
    for attempt in range(MOST_PROCESSES):
        if not (left := [case for case in cases if case not in records]):
            break
        log = Path(f"{title}-{attempt}.csv").resolve()
        under_ncu = [*NCU.split(), *ncu_options, "--log-file", log, *WORKER, "profile"]
        command = [*(under_ncu if ncu_options else [*WORKER, "explain"]), *left]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
            for record in (json.loads(line) for line in process.stdout if line.startswith('{"case"')):
                records[left.pop(0)] = record
                show(record)
        if left:
            records[left[0]] = {"case": left[0], "error": f"its process ended with code {process.returncode}"}
            show(records[left[0]])
        logs.append(log.read_text() if log.exists() else "")
    Path(f"{title}.json").write_text(json.dumps(records))
    complaints = (line for log in logs for line in log.splitlines() if line.startswith(("==ERROR", "==WARNING")))
    print(*dict.fromkeys(complaints), f"{title} took {time.perf_counter() - start:.0f} s in all", sep="\n")
    return {case: records.get(case, {}) for case in cases}, logs


def judged_pairs(pairs, explained):
    """The names of those whose twin is faster, and of those whose first cause is right."""
    faster, right = set(), set()
    for pair in pairs:
        slow, mended = explained[pair.name], explained[f"{pair.name}_mended"]
        gain, first = slow.get("micros", 0) / mended.get("micros", float("inf")), slow.get("causes", [])[:1]
        is_right = any(map(pair.is_blamed_by, first))
        for names, holds in ((faster, gain >= LEAST_GAIN), (right, is_right)):
            names.update([pair.name] * holds)
        print(
            f"{pair.name:16} {'aside' * (pair.name in SET_ASIDE):5} {pair.kind:17} {pair.file.name}:{pair.line:<4}",
            f"twin {gain:5.1f}x ",
            "right" if is_right else f"WRONG: {', '.join(map(described, first)) or 'no cause'}",
        )
    return faster, right


def unfounded_causes(cases, explained, counters):
    """The verdict on each cause that the counters do not bear out. A case with no explanation is unjudged."""
    verdicts = ["unjudged" for case in cases if "causes" not in explained[case]]
    for case in cases:
        for cause in explained[case].get("causes", ()):
            if (answer := verdict(cause["kind"], counters.get(case, []))) != "true":
                print(f"{answer}: {described(cause)} on {case}, by {counters.get(case)}")
                verdicts.append(answer)
    return verdicts


def later_seconds(records):
    return {case: one["seconds"] for case, one in records.items() if "seconds" in one and not one["is_first"]}


def table(sound):
    """Rows of a figure, what was found, the goal, and whether it is met, each as soon as it is known."""
    is_tuning = os.environ.get("EXPLAIN_PAIRS") == "tuning"
    pairs = [pair for pair in PAIRS if not (is_tuning and pair.name in SET_ASIDE)]
    scored = {pair.name for pair in pairs} if is_tuning else SET_ASIDE
    faultless = [*(f"{pair.name}_mended" for pair in pairs), *sound]
    cases = [*(pair.name + ending for pair in pairs for ending in ("", "_mended")), *sound]

    explained, _ = run("explanations", cases)
    faster, right = judged_pairs(pairs, explained)
    yield (
        f"Twins at least {LEAST_GAIN} times as fast",
        f"{len(faster)} of {len(pairs)}",
        "all",
        len(faster) == len(pairs),
    )
    hits, which = len(right & faster & scored), "for tuning" if is_tuning else "set aside"
    figure = f"First cause right in kind and line, on the pairs {which}"
    yield figure, f"{hits} of {len(scored)}", "9 in 10", 10 * hits >= 9 * len(scored)
    ours = later_seconds(explained)
    longest, median = max(ours.values(), default=math.inf), statistics.median(ours.values() or [math.inf])
    found = f"{median:.2f} s, and {longest:.2f} s at most"
    yield "One explanation, after the first", found, f"{MOST_SECONDS} s", longest <= MOST_SECONDS

    in_full, logs = run("ncu-full", [*cases[:2], pairs[-1].name, "cublas_bf16"], "--set", "full")
    profiled = {case for log in logs for case in read_counters(log)}
    both = [(ours[case], theirs) for case, theirs in later_seconds(in_full).items() if case in profiled & ours.keys()]
    found, is_less = ", ".join(f"{own:.2f} / {theirs:.2f} s" for own, theirs in both), [a < b for a, b in both]
    yield (
        "An explanation / `ncu --set full` on that kernel, after the first",
        found,
        "less",
        bool(both) and all(is_less),
    )

    accused = [case for case in faultless if explained[case].get("causes")]  # the others have nothing to judge
    _, logs = run("ncu-counters", [*(pair.name for pair in pairs), *accused], *COUNTERS)
    counters = {case: kernels for log in logs for case, kernels in read_counters(log).items()}
    unseen = [pair.name for pair in pairs if verdict(pair.kind, counters.get(pair.name, [])) != "true"]
    found = f"{len(pairs) - len(unseen)} of {len(pairs)}" + "".join(f", not {name}" for name in unseen)
    yield "Planted faults that the counters show", found, "all", not unseen
    unfounded = unfounded_causes(faultless, explained, counters)
    found = f"{unfounded.count('false')}, and {unfounded.count('unjudged')} unjudged"
    yield f"False causes on {len(faultless)} mended and sound kernels", found, "none", not unfounded


@pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute")
def test_explanations_are_right_and_quick(capsys):
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    from tests.benchmarks.explain.problems import SOUND

    with capsys.disabled():
        lines, missed = [], []
        for figure, found, goal, is_met in table(SOUND):
            lines.append(f"| {figure} | {found} | {goal}{'' if is_met else ': MISSED'} |")
            missed += [figure] * (not is_met)
            print(lines[-1], flush=True)
        print(f"\nThe records and ncu's raw pages are in {Path.cwd()}\n\n| figure | found | goal |\n|---|---|---|")
        print(*lines, sep="\n")
    assert missed == []
