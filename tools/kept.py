"""The runs behind a tool's page. They are not among the recorded runs, so no user's database gets them."""

import lzma
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from gpuprobe.harness.records import Case, Run
from gpuprobe.harness.store.database import Store


def keep(runs: Iterable[Run], file: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        kept = Store(Path(folder, "runs.db"), writable=True)
        kept.add_runs(map(_slim, runs))
        file.write_bytes(lzma.compress(kept.path.read_bytes()))


@contextmanager
def kept_store(file: Path) -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "runs.db")).write_bytes(lzma.decompress(file.read_bytes()))
        yield Store(path)


def _slim(run: Run) -> Run:
    """What a comparison reads: no samples, machine code or host name."""

    def slim(case: Case) -> Case:
        kernels = tuple(replace(kernel, source="", cubin="") for kernel in case.kernels)
        return replace(case, timing=case.timing and replace(case.timing, samples=()), rivals={}, kernels=kernels)

    software = {key: value for key, value in run.bundle["software"].items() if key != "host"}
    bundle = run.bundle | {"software": software}
    return replace(run, info=replace(run.info, host=""), bundle=bundle, cases=tuple(map(slim, run.cases)))
