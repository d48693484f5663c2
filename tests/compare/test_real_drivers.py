"""Real runs of `try-driver` on an H200: driver 580 against 590 and 595."""

import re
from pathlib import Path

import pytest

from tools.drivers import page
from tools.kept import kept_store


@pytest.fixture(scope="module")
def store():
    with kept_store(page.KEPT) as kept:
        yield kept


@pytest.fixture(scope="module")
def under_595(store):
    found = page.comparisons(store)["595.45.04"].changes
    return {(*one.params.values(), one.metric): one for one in found}


def test_the_launches_and_the_module_load_are_the_drivers_doing(under_595):
    launch, load = under_595["launch", "call", 1, "host_us"], under_595["module-load", 0, "host_us"]
    assert [(one.verdict, one.cause) for one in (launch, load)] == [("improvement", "driver"), ("regression", "driver")]
    assert launch.change == pytest.approx(-0.149, abs=0.02)  # as a program in C++ found it


def test_pointer_queries_are_judged_as_a_loop_in_c_finds_them(under_595):
    """It finds +5% on device memory, where ctypes reads +35%, and +129% on ordinary host memory."""
    assert under_595["pointer-attribute", 0, "host_us"].verdict in ("unchanged", "insensitive")
    assert under_595["pointer-pageable", 0, "host_us"].verdict == "regression"


def test_the_page_and_the_readme_say_what_the_runs_do(store):
    text = page.PAGE.read_text()
    assert text == page.page(store), "run `python -m tools.drivers`"
    quoted = re.findall(r"^(\w.*?)  +(\S+%, \w+)$", (Path(__file__).parents[2] / "README.md").read_text(), re.MULTILINE)
    assert len(quoted) == 5
    for what, change in quoted:
        assert re.search(rf"^\| {what} .*{re.escape(change)} \|$", text, re.MULTILINE)
