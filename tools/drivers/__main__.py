"""Writes docs/measured/drivers.md: `python -m tools.drivers [DATABASE]`.

A database that `gpuprobe try-driver` wrote first takes the place of the kept runs.
"""

import argparse
from pathlib import Path

from gpuprobe.harness.store.database import Store
from tools.drivers.page import KEPT, PAGE, page
from tools.kept import keep, kept_store

parser = argparse.ArgumentParser(prog="python -m tools.drivers", description=__doc__)
parser.add_argument("database", nargs="?", type=Path, metavar="DATABASE")
if database := parser.parse_args().database:
    measured = Store(database)
    keep([measured.load(info.id) for info in measured.runs() if info.finished], KEPT)
with kept_store(KEPT) as store:
    PAGE.write_text(page(store))
