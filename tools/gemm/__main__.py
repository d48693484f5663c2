"""Judges the Hopper GEMM on shapes that it never saw, and refits its rule. See docs/gemm.md."""

import argparse
from pathlib import Path

from gpuprobe.harness.errors import GpuprobeError
from gpuprobe.harness.store.database import Store
from tools.gemm import fit, goals, page, sweep, table

parser = argparse.ArgumentParser(prog="python -m tools.gemm", description=__doc__)
commands = parser.add_subparsers(dest="command", required=True)
judging = commands.add_parser("table", help=table.__doc__)
sweeping = commands.add_parser("sweep", help=sweep.__doc__)
commands.add_parser("fit", help=fit.__doc__)
paging = commands.add_parser("page", help=page.__doc__)
paging.add_argument("db", nargs="?", type=Path, help="its last table of goals first takes the place of the kept one")
for command in (judging, sweeping):
    command.add_argument("--seed", type=int, required=True)
    command.add_argument("--shapes", type=int, default=60)
judging.add_argument("--cache", choices=("warm", "cold"), default="warm")
judging.add_argument("--db", type=Path, default=Path("gemm-shapes.db"))
judging.add_argument("--goals", action="store_true", help="the table of goals instead")
sweeping.add_argument("--out", type=Path, default=fit.TIMINGS)

if __name__ == "__main__":
    args = parser.parse_args()
    try:
        if args.command == "table" and args.goals:
            goals.measure(goals.Draw(args.seed, args.shapes, args.cache), args.db)
            print(page.table(page.last_runs(Store(args.db))))
        elif args.command == "page":
            page.write(args.db)
        elif args.command == "table":
            print(table.table(table.measured(args.seed, args.shapes, args.cache, args.db)))
        elif args.command == "sweep":
            sweep.sweep(args.seed, args.shapes, args.out)
        else:
            fit.refit()
    except GpuprobeError as error:
        parser.exit(error.exit_code, f"error: {error}\n")
