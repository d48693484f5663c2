"""`python -m tests.benchmarks.explain.worker explain|profile CASE...` prints a line of JSON for each case.

A case is a pair's name, that name and `_mended`, or a sound kernel's name.
"""

import faulthandler
import json
import re
import statistics
import sys
import time
import traceback

import torch

from tests.benchmarks.explain.pairs import PAIRS
from tests.benchmarks.explain.problems import SOUND, prepared

FIELDS = ("kind", "kernel", "file", "line", "share")
HUNG_SECONDS = 30


def call_of(case):
    if case in SOUND:
        return SOUND[case]()
    name = case.removesuffix("_mended")
    return prepared(next(pair for pair in PAIRS if pair.name == name), name != case)


def micros_by_events(call):
    """Not gpuprobe's timer, so that the pairs have a witness even where an explanation fails."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(8)]
    torch.cuda._sleep(5_000_000)  # so that the host is ahead
    for event in events:
        call()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(map(torch.cuda.Event.elapsed_time, events[:-1], events[1:])) * 1e3


def explain(call, record):
    from gpuprobe.api import measure

    record["micros"] = micros_by_events(call)
    start = time.perf_counter()
    result = measure(call, name=record["case"], explain=True)
    causes = result.causes
    record["seconds"], record["said"] = time.perf_counter() - start, str(result)
    # An explanation that failed has no cause either, and must not pass for that of a sound kernel.
    if gap := re.search(r".*(not explained|no counters).*", record["said"]):
        raise ValueError(gap[0])
    result.page()  # raises if there is none
    record["causes"] = [{field: getattr(cause, field) for field in FIELDS} for cause in causes]


def profile(call, record):
    """Under ncu. The time leaves out its start-up and its report."""
    torch.cuda.empty_cache()  # ncu saves all that is allocated, to put it back between passes
    with torch.cuda.profiler.profile(), torch.cuda.nvtx.range(f"case.{record['case']}"):
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        record["seconds"] = time.perf_counter() - start


def main(job, *cases):
    for case in cases:
        faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
        record = {"case": case, "is_first": case == cases[0]}
        try:
            call = call_of(case)
            call()
            torch.cuda.synchronize()
            {"explain": explain, "profile": profile}[job](call, record)
        except Exception as error:
            traceback.print_exc(limit=-2)
            record["error"] = f"{type(error).__name__}: {error}"
        torch.cuda.synchronize()  # ends the process if this case has spoiled its context
        print(json.dumps(record, default=str), flush=True)
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main(*sys.argv[1:])
