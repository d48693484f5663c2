"""The installed driver against itself, ten times. Run this file alone, with --basetemp=DIR.

Each try adds its row to DIR/drivers/against-itself.csv as it ends, and leaves its database beside that.
"""

import csv
import ctypes
import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpuprobe.harness.running.two_drivers import PAIRED_LEAST_CHANGE
from gpuprobe.harness.store.database import Store

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("drivers", numbered=False)


def installed_folder():
    ctypes.CDLL("libcuda.so.1")  # which does not start CUDA
    return re.search(r"(/\S+)/libcuda\.so", Path("/proc/self/maps").read_text())[1]


def tried(database, *options):
    command = [sys.executable, "-m", "gpuprobe", "try-driver", installed_folder(), "--format=json", f"--db={database}"]
    started = time.perf_counter()
    found = json.loads(subprocess.run([*command, *options], stdout=subprocess.PIPE).stdout)
    seconds, first = time.perf_counter() - started, Store(database).runs()[0]
    alarms = [one for one in found["changes"] if one["verdict"] not in ("unchanged", "insensitive")]
    on_host = [one["detectable"] for one in found["changes"] if one["metric"] == "host_us"]
    return {
        "started": first.started[:19],
        "device": first.device,
        "driver": first.driver,
        "seconds": round(seconds),
        "result": found["result"],
        "figures": len(found["changes"]),
        "host_us_sees": round(statistics.median(one or 1 for one in on_host), 3),
        "alarms": "; ".join(f"{one['verdict']} {one['probe']} {one['params']} {one['metric']}" for one in alarms),
    }


@pytest.mark.parametrize("number", range(10))
def test_the_installed_driver_passes_against_itself(folder, number):
    row = tried(folder / f"{number}.db")
    with (folder / "against-itself.csv").open("a", newline="") as record:
        csv.writer(record).writerows([row.values()] if record.tell() else [row.keys(), row.values()])
    assert (row["result"], row["host_us_sees"] <= PAIRED_LEAST_CHANGE) == ("pass", True), row
