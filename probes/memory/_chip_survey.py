"""Takes the readings that all the cases of chip-map share."""

import functools
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

import gpuprobe.harness.spec as gp
from gpuprobe.probes._common.clusters import resident_clusters
from gpuprobe.probes._common.load_hints import load_opcode
from gpuprobe.probes._common.random_buffer import far_past_l2
from gpuprobe.probes.memory import _chip_layout as layout
from gpuprobe.probes.memory._chip_layout import PAGE_BYTES, SECTOR_BYTES, Floats, Ints

CHAIN, THREADS, VECTORS = 4, 1024, 4
CLUSTER_SIZES, WAVES, STAY_CYCLES = range(2, 9), 6, (40_000, 120_000)
FITTED_SECTORS, VOTES, FRESH_SECTORS = 512, 3, 1024
MOST_PAGES = 1024  # offsets have 32 bits


def _kernel(entry: str, sass: gp.Sass) -> gp.Kernel:
    defines = {"CHAIN": CHAIN, "THREADS": THREADS, "VECTORS": VECTORS, "PAGE_BYTES": PAGE_BYTES}
    return gp.Kernel("memory/chip_map.cu", entry, sass, defines, needs=("cluster",))


SIGN_IN = _kernel("sign_in", gp.Sass(anywhere={"UCGABAR_WAIT": 1}))
TIME_ATOMICS = _kernel("time_atomics", gp.Sass(loop={"ATOMG.E.OR*": 1 + CHAIN, "CS2R*|S2UR*": 2, "REDUX*|SHFL*": 0}))
TIME_LOADS = _kernel("time_loads", gp.Sass(loop={load_opcode("cg", 4): 1, "LDS*": 1}))
READ_HALVES = _kernel("read_halves", gp.Sass(loop={load_opcode("cg", 16): VECTORS}))


def sum_of_words(gpu: gp.Gpu, memory: gp.Array, offsets: Ints) -> Ints:
    """Of those at these byte offsets, along their last axis and modulo 2**32."""
    return np.asarray(gpu.download(gpu.xp.take(memory, gpu.upload(offsets // 4))).sum(axis=-1, dtype=np.uint32))


class Atomics:
    """A launch in which every SM times atomics on the word at each of these byte offsets."""

    def __init__(self, gpu: gp.Gpu, memory: gp.Array, offsets: Ints) -> None:
        sms, self._gpu = gpu.card.sm_count, gpu
        self._cycles, sums = gpu.output((sms, offsets.size), np.uint32), gpu.output(sms, np.uint32)
        args = gpu.upload(offsets.astype(np.uint32)), offsets.size, gpu.zeros(1, np.uint32), self._cycles, sums
        self.step = gpu.launch(TIME_ATOMICS, sms, 1, memory, *args, shared=gpu.card.shared_per_block)
        self.check = gp.equals(sums, sum_of_words(gpu, memory, offsets.ravel()), "the sum of the words")

    def cycles(self) -> Floats:
        """Of one atomic in the last launch, with a row for each SM."""
        return self._gpu.download(self._cycles).astype(np.float64) / CHAIN

    def measure(self) -> Floats:
        self.step()
        return self.cycles()


@dataclass(frozen=True)
class Chip:
    memory: gp.Array  # random words, with a row for each page
    gpcs: Ints  # of each SM
    gpcs_fit_driver: bool  # whether they hold as many clusters of each size as the driver says that the card does
    pairs_are_tpcs: bool  # whether a wave of clusters of 2 paired each even SM with the next
    sides: layout.Sides
    rule: layout.Rule
    fresh: Ints  # sectors that the rule was not fitted to
    cycles: Floats  # of each SM's atomics on those

    @property
    def fresh_sides(self) -> Ints:
        return self.sides.of_addresses(self.cycles)

    def predicted(self, sides: Ints) -> float:
        """The share of these sides of the fresh sectors that the rule foretold."""
        return float(np.mean(self.rule.side(self.fresh) == sides))


def _sectors(gpu: gp.Gpu, pages: int, count: int) -> Ints:
    """The offsets of random sectors, all different."""
    return gpu.rng.choice(pages * PAGE_BYTES // SECTOR_BYTES, count, replace=False) * SECTOR_BYTES


def _clusters(gpu: gp.Gpu, size: int, count: int) -> Ints:
    """The SMs of each cluster of one launch, with one block on an SM at a time."""
    stays, sms = gpu.rng.integers(*STAY_CYCLES, count).astype(np.uint32), gpu.zeros((count, size), np.uint32)
    gpu.launch(SIGN_IN, count * size, 1, gpu.upload(stays), size, sms, shared=gpu.card.shared_per_block, cluster=size)()
    return gpu.download(sms).astype(np.int64)


@functools.lru_cache(maxsize=1)
def survey(gpu: gp.Gpu) -> Chip:
    pages, page_words = min(far_past_l2(gpu.card) // PAGE_BYTES, MOST_PAGES), PAGE_BYTES // 4
    room = gpu.random_words((pages + 1) * page_words)
    memory = room[-room.data.ptr % PAGE_BYTES // 4 :][: pages * page_words].reshape(pages, -1)

    resident = {}
    for size in CLUSTER_SIZES:
        with suppress(gp.CudaError):  # the driver's answer to a size that the card does not allow
            resident[size] = resident_clusters(gpu, SIGN_IN, size, 1)
    clusters = [_clusters(gpu, size, WAVES * count) for size, count in resident.items() if count]
    if any(sms.max() >= gpu.card.sm_count for sms in clusters):  # which PTX allows, and the timing kernels do not
        raise gp.Unsupported("the card leaves gaps in the numbers of its SMs")
    gpcs = layout.gpcs_of(clusters, gpu.card.sm_count)
    sizes, pairs = np.bincount(gpcs)[1:], _clusters(gpu, 2, gpu.card.sm_count // 2) // 2

    in_page = _sectors(gpu, 1, FITTED_SECTORS)
    voters = _sectors(gpu, 1, pages * VOTES).reshape(pages, VOTES) + PAGE_BYTES * np.arange(pages)[:, None]
    fitted = np.append(in_page, voters)
    cycles = Atomics(gpu, memory, fitted).measure()
    sides = layout.sides_of(cycles)
    sides_in_page, votes = np.split(sides.of_addresses(cycles), [len(in_page)])
    drawn = _sectors(gpu, pages, 2 * FRESH_SECTORS)
    fresh = drawn[~np.isin(drawn, fitted)][:FRESH_SECTORS]
    return Chip(
        memory,
        gpcs,
        gpcs_fit_driver=all((sizes // size).sum() == count for size, count in resident.items() if size > 2),
        pairs_are_tpcs=bool((pairs[:, 0] == pairs[:, 1]).all()),
        sides=sides,
        rule=layout.fitted_rule(layout.fitted_mask(in_page, sides_in_page), voters, votes.reshape(voters.shape)),
        fresh=fresh,
        cycles=Atomics(gpu, memory, fresh).measure(),
    )
