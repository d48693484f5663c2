"""One configuration of kernels/gemm/sm90/gemm.cu: what to compile, and how its shared memory is laid out."""

import math
from collections.abc import Container
from dataclasses import dataclass, fields, replace
from typing import Literal, NamedTuple, get_args, get_origin

from gpuprobe.harness.spec import SOME, Kernel, Sass, Target
from gpuprobe.probes._common.tensor_map import ROW_ALIGNMENT
from gpuprobe.probes._common.wgmma import Wgmma
from gpuprobe.probes.gemm._matrices import ELEMENT_BYTES, ELEMENTS, SCALE_BLOCK, Dtype, Problem, ceil_div, round_up
from gpuprobe.probes.gemm._tiling import Tiling
from gpuprobe.probes.gemm.sm90._structs import PLAN, SCALE_MAPS, output_struct

Scheduler = Literal["single", "static", "atomic", "clc"]
# Where the parts of a split K are added up: in a second kernel, in a cluster's shared memory, or in one block whose
# tile is folded (see folds.cuh).
Summing = Literal["kernel", "cluster", "block"]

LARGEST_CLUSTER = 8
# Each build holds these against the headers in kernels/gemm/. A piece is the bytes of K in a row of shared memory.
PIECE_BYTES, MOST_STAGES, LOADED_SCALE_BLOCKS = 128, 32, 8
WARP_ROWS, WGMMA_ROWS, SWIZZLE_ROWS = 16, 64, 8
_CONTROL_BYTES, _SWIZZLED_BYTES, _CHUNK_BYTES = 1024, 1024, WARP_ROWS * 128
_HOPPER_SHARED_BYTES = 227 << 10
_LONG_RING = 6  # stages; one more is worth nothing
_DEEP_K_BYTES = 2048  # from here on, one more stage in a short ring is worth a slower store
_PRODUCER_REGISTERS = 24
_REGISTERS_A_LANE = 512  # of one of an SM's four schedulers, which holds one warp of each warpgroup
_REGISTERS_BESIDE_SUMS, _REGISTERS_BESIDE_WGMMA, _REGISTERS_OF_AN_ACTIVATION = 40, 26, 4
_WIDEST_FP8_MULTIPLY, _MOST_BOX_ROWS = 176, 256
_STORE_START_BYTES = 32  # starting a store costs about as much as this many bytes of each row
_NO_LIMIT = 2**31 - 1
_ACTIVATIONS = {"bias-gelu": "Gelu", "bias-gelu-tanh": "GeluTanh", "bias-silu": "Silu"}


def _fusion(problem: Problem) -> dict[str, bool | int | str]:
    return {"FUSED": problem.is_fused, "ACTIVATION": _ACTIVATIONS.get(problem.epilogue, "Identity")}


class Layout(NamedTuple):
    """Shared memory, in bytes: the barriers, each consumer warp's staging for its sums, and the ring."""

    warp_staging: int
    staging_end: int
    ring_at: int  # a cluster's parts may lie over the ring, and then each block waits for the others to leave it
    scale_bytes: int  # at the start of each stage
    stage_bytes: int
    overhang: int  # the math reads a whole tile of the last stage

    def size(self, stages: int) -> int:
        return max(self.ring_at + stages * self.stage_bytes + self.overhang, self.staging_end)

    def stages_in(self, room: int) -> int:
        return (room - self.ring_at - self.overhang) // self.stage_bytes if self.staging_end <= room else 0


@dataclass(frozen=True)
class Design:
    tile_m: int = 128
    tile_n: int = 128
    depth: int = 1  # the pieces of K in a stage
    stages: int = MOST_STAGES  # at most; shared memory and K may allow fewer
    specialised: bool = True  # a warp of its own issues the loads
    scheduler: Scheduler = "static"
    cluster_m: int = 1  # tiles one below another, which share B
    cluster_n: int = 1  # tiles side by side, which share A
    store: Literal["direct", "staged", "deferred"] = "staged"
    band: int = 1
    pulled_in: bool = False  # edge tiles overlap their neighbours, since TMA is slow to fill rows with zeros
    splits: int = 1  # parts of K
    summing: Summing = "kernel"
    swapped: bool = False  # computes C transposed, so that few rows of A are the narrow side of a wgmma
    teams: int = 1  # 2 is ping-pong: the teams take alternate tiles
    overlap: bool = False  # programmatic dependent launch
    early: bool = True  # lets the next launch start while this one runs; if not, its blocks keep their usual SMs
    turns_back: bool = False  # a block's every other tile takes K backwards, and starts on rows that L2 still has
    streams_weights: bool = False  # L2 evicts B first, and so keeps A and C
    prefetched: int = 0  # if it streams: the steps of B that L2 is asked for while the launch before ends
    even_waves: bool = False  # launches no more blocks than fill the same number of waves
    math: Literal["wgmma", "mma-sync"] = "wgmma"
    # On the device: each tile row's depth, and then each tile is timed; or the rows of each group.
    table: Literal["none", "depths", "groups"] = "none"

    def __post_init__(self) -> None:
        """Refuses what would hang or be wrong on any shape. kernels/gemm/sm90/rules.cuh has what depends on that."""
        for name, allowed in _ALLOWED.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"a design's {name} cannot be {getattr(self, name)!r}")
        is_dynamic, is_alone = self.scheduler in ("atomic", "clc"), self.patch_blocks == 1
        faults = {
            f"a cluster has at most {LARGEST_CLUSTER} blocks": self.cluster > LARGEST_CLUSTER,
            "a table is read before the wait for the previous launch, so it cannot overlap": self.overlap
            and self.table != "none",
            "with no producer warp, a block takes one tile alone": not self.specialised
            and (self.scheduler != "single" or self.cluster > 1 or self.turns_back),
            "ping-pong, a sum in a cluster or a block, and a dynamic scheduler exclude each other": (
                (self.teams > 1) + (self.stack * self.folds > 1) + is_dynamic > 1
            ),
            "the atomic scheduler serves single blocks": self.scheduler == "atomic" and not is_alone,
            "groups need the static scheduler": self.table == "groups" and self.scheduler != "static",
            "a table goes with whole, unswapped tiles of single blocks": self.table != "none"
            and (self.splits > 1 or self.swapped or self.turns_back or not is_alone),
            "only TMA stores the parts for a second kernel, which are not swapped": self.sums_in("kernel")
            and (self.store == "direct" or self.swapped),
            "tiles that turn back are whole, and only TMA clips them where they overlap": self.turns_back
            and (self.store == "direct" or self.splits > 1),
            "only TMA stores a swapped tile, or a cluster's sum": self.store == "direct"
            and (self.stack > 1 or (self.swapped and self.folds == 1)),
            "a cluster sums one block of rows a warpgroup": self.stack > 1 and self.row_blocks > 1,
            "a folded tile is swapped, 64 high, alone and stored directly, with up to 8 folds": self.folds > 1
            and not (self.swapped and self.tile_m == 64 and is_alone and self.store == "direct" and self.folds <= 8),
        }
        for rule, is_broken in faults.items():
            if is_broken:
                raise ValueError(f"{self}: {rule}")

    def __str__(self) -> str:
        parts = {
            f"{self.tile_m}x{self.tile_n}": True,
            "swapped": self.swapped,
            f"cluster {self.cluster_m}x{self.cluster_n}": self.patch_blocks > 1,
            f"split {self.splits}" + f" in a {self.summing}" * (self.summing != "kernel"): self.splits > 1,
            f"depth {self.depth}": self.depth > 1,
            "ping-pong": self.teams > 1,
            "streamed weights": self.streams_weights,
            "late": self.overlap and not self.early,
        }
        return " ".join(part for part, applies in parts.items() if applies)

    def but(self, **changes: object) -> "Design":
        """As `dataclasses.replace`, but unchecked and far quicker. Ranking one shape makes thousands of designs."""
        changed = object.__new__(Design)
        changed.__dict__.update(self.__dict__, **changes)
        return changed

    def sums_in(self, place: Summing) -> bool:
        return self.splits > 1 and self.summing == place

    @property
    def patch_blocks(self) -> int:
        return self.cluster_m * self.cluster_n

    @property
    def stack(self) -> int:
        """The parts of K in a cluster."""
        return self.splits if self.summing == "cluster" else 1

    @property
    def folds(self) -> int:
        return self.splits if self.summing == "block" else 1

    @property
    def cluster(self) -> int:
        return self.patch_blocks * self.stack

    @property
    def is_resident(self) -> bool:
        """The grid is what the card runs at once, and not a cluster for each index."""
        return self.scheduler in ("static", "atomic") and self.stack == 1

    @property
    def neighbours_share_a(self) -> bool:
        """Neighbouring SMs' requests for the same rows are merged, unless they are multicast.

        So neighbours share the operand that is not multicast, or else the larger one.
        """
        return (self.cluster_m, self.tile_m) >= (self.cluster_n, self.tile_n)

    @property
    def is_large(self) -> bool:
        """A step takes the tensor cores a thousand cycles or more."""
        return self.tile_m * self.tile_n >= 128 * 256

    @property
    def row_blocks(self) -> int:
        """The blocks of 64 rows that each warpgroup takes. Four warpgroups would have too few registers."""
        return 2 if self.tile_m == 4 * WGMMA_ROWS else 1

    @property
    def b_slices(self) -> int:
        """The loads that fill a stage's B."""
        return max(self.cluster_m, ceil_div(self.tile_n, _MOST_BOX_ROWS))

    @property
    def consumer_warps(self) -> int:
        return self.teams * self.tile_m // WARP_ROWS // self.row_blocks

    @property
    def storing_warps(self) -> int:
        """Those that fill one TMA store. A cluster's sums are collected warp by warp, so there each stores alone."""
        return WGMMA_ROWS // WARP_ROWS if self.swapped and self.stack == 1 else 1

    @property
    def stored_n(self) -> int:
        """The columns that a warp stores. The blocks of a stack share out a tile's."""
        return min(self.tile_n, round_up(ceil_div(self.tile_n, self.stack), 8 if self.swapped else 16))

    @property
    def output_maps(self) -> int:
        """Tiles that sum in different orders must not both write an element."""
        return 4 if self.turns_back else 1

    def multiply_width(self, dtype: Dtype) -> int:
        """A wide tile is taken in halves. FP8 needs a second set of sums, so it gets there sooner."""
        widest = _WIDEST_FP8_MULTIPLY if dtype == "e4m3" else 256
        return self.tile_n // 2 if self.tile_n > widest else self.tile_n

    def needed_registers(self, problem: Problem) -> int:
        held = self.tile_n // 4 if self.store == "deferred" else 0
        if problem.is_fused:
            held += (self.row_blocks if self.swapped else ceil_div(self.tile_n, 64)) + _REGISTERS_OF_AN_ACTIVATION
        fresh = self.multiply_width(problem.dtype) // 2 if problem.dtype == "e4m3" else 0
        fresh += 4 * fresh // self.scale_run if problem.is_scaled else 0
        return self.row_blocks * self.tile_n // 2 + held + fresh + _REGISTERS_BESIDE_SUMS

    @property
    def even_registers(self) -> int:
        """Of each thread, as the block is launched."""
        return min(248, _REGISTERS_A_LANE // (self.consumer_warps // 4 + 1) // 8 * 8)

    @property
    def most_registers(self) -> int:
        """Of a consumer, once a whole producer warpgroup has given up what it can."""
        groups = self.consumer_warps // 4
        return min(248, (self.even_registers * (groups + 1) - _PRODUCER_REGISTERS) // groups // 8 * 8)

    def fits_registers(self, problem: Problem) -> bool:
        """ptxas wants a wgmma to fit in the registers that a thread is launched with."""
        width = self.multiply_width(problem.dtype)
        launches = width // 2 + _REGISTERS_BESIDE_WGMMA <= self.even_registers
        return launches and width % 8 == 0 and self.needed_registers(problem) <= self.most_registers

    def moves_registers(self, problem: Problem) -> bool:
        return self.specialised and self.needed_registers(problem) > self.even_registers

    def threads(self, problem: Problem) -> int:
        return 32 * (self.consumer_warps + (4 if self.moves_registers(problem) else self.specialised))

    @property
    def scale_run(self) -> int:
        """`Factors::RUN` in block_scales.cuh."""
        return 8 if self.swapped else math.gcd(self.multiply_width("e4m3"), SCALE_BLOCK)

    @property
    def tile_tokens(self) -> int:
        return self.tile_n if self.swapped else self.tile_m

    def chunk_bytes(self, element_bytes: int, warp_staging: int) -> int:
        """Of each row of a tile, in one TMA store."""
        row = self.stored_n * element_bytes
        if self.swapped and WARP_ROWS * row <= warp_staging:
            return row
        sizes = [size for size in (128, 64, 32) if size <= row]
        return min(sizes, key=lambda size: ceil_div(row, size) * (size + _STORE_START_BYTES))

    def sides(self, problem: Problem) -> tuple[int, int]:
        """The rows and columns that the tiles cover."""
        return (problem.n, problem.m) if self.swapped else (problem.m, problem.n)

    def tiling(self, problem: Problem) -> Tiling:
        (m, n), folds = self.sides(problem), self.folds
        rows, columns = ceil_div(m, self.tile_m // folds * self.cluster_m), ceil_div(n, self.tile_n * self.cluster_n)
        steps = ceil_div(problem.k_bytes, PIECE_BYTES * self.depth * folds)
        return Tiling(rows, columns, self.band, steps, self.splits // folds, self.band > 1 and self.neighbours_share_a)

    def whole_clusters(self, tiling: Tiling, slots: int) -> int:
        """The clusters that share out whole patches."""
        waves = ceil_div(tiling.patches, slots)
        return ceil_div(tiling.patches, waves) if self.even_waves else min(tiling.patches, slots)

    def a_rows(self, problem: Problem) -> int:
        """The rows of A in a stage. Holding no more than A has leaves room for more stages."""
        return self.tile_m if self.folds > 1 else min(self.tile_m, round_up(self.sides(problem)[0], SWIZZLE_ROWS))

    def loaded_rows(self, problem: Problem) -> tuple[int, int]:
        """The rows of A and of B in one load, for each fold. The slices of an operand are all one size."""
        m, n = self.sides(problem)
        if self.folds > 1:
            return self.tile_m // self.folds, n
        a_rows = self.a_rows(problem) // self.cluster_n if self.cluster_n > 1 else min(self.tile_m, m)
        return a_rows, self.tile_n // self.b_slices if self.b_slices > 1 else min(self.tile_n, n)

    def has_edge_tiles(self, problem: Problem) -> bool:
        """Whether `pulled_in` makes a difference."""
        sides = zip(self.sides(problem), (self.tile_m // self.folds, self.tile_n), strict=True)
        return any(side > tile and side % tile for side, tile in sides)

    def last_corner(self, problem: Problem) -> tuple[int, int]:
        """The furthest row and column at which a tile starts. A TMA store starts on a multiple of 16 bytes."""
        if not self.pulled_in:
            return _NO_LIMIT, _NO_LIMIT
        m, n = self.sides(replace(problem, n=round_up(problem.n, ROW_ALIGNMENT // problem.output_bytes)))
        # TMA loads four tokens' scales at a time, and the weights of a warp or a run lie in one block.
        units = ((WARP_ROWS, 4) if self.swapped else (4, self.scale_run)) if problem.is_scaled else (1, 1)
        row, column = max(0, m - self.tile_m // self.folds), max(0, n - self.tile_n)
        return round_up(row, units[0]), round_up(column, units[1])

    def layout(self, problem: Problem) -> Layout:
        """Only the size of a stage depends on M, so one build serves any number of tokens."""
        scales = round_up(128 + 4 * self.depth * self.tile_tokens, _SWIZZLED_BYTES) * problem.is_scaled
        full_stage = scales + self.depth * (self.tile_m + self.tile_n) * PIECE_BYTES
        warps, missing = self.consumer_warps, (self.tile_m - self.a_rows(problem)) * PIECE_BYTES

        def stages_beside(staging: int) -> int:
            return min(_LONG_RING, (_HOPPER_SHARED_BYTES - _CONTROL_BYTES - warps * staging) // full_stage)

        if self.stack > 1:
            staging = self.stack * WARP_ROWS * self.stored_n * 4
        elif self.store == "direct":
            staging = (self.folds > 1) * self.tile_n * (self.tile_m + 4)
        else:
            is_lean = problem.k_bytes >= _DEEP_K_BYTES and stages_beside(_CHUNK_BYTES) > stages_beside(2 * _CHUNK_BYTES)
            row_bytes = self.tile_n * (4 if self.splits > 1 else problem.output_bytes)
            staging = _CHUNK_BYTES * (1 if is_lean or WARP_ROWS * row_bytes <= _CHUNK_BYTES else 2)
        end = _CONTROL_BYTES + round_up(warps * staging, _SWIZZLED_BYTES)
        ring_at = _CONTROL_BYTES if self.stack > 1 and stages_beside(staging) < stages_beside(0) else end
        return Layout(staging, end, ring_at, scales, full_stage - self.depth * missing, missing)

    def stage_count(self, problem: Problem, target: Target) -> int:
        """0 if the design does not fit in shared memory."""
        tiling = self.tiling(problem)
        waves = ceil_div(tiling.patches * self.patch_blocks, target.sm_count)
        useful = max(2, waves * ceil_div(tiling.steps, tiling.splits))
        return min(self.stages, useful, self.layout(problem).stages_in(target.shared_per_block))

    def loaded_bytes(self, problem: Problem) -> int:
        """What a stage's barrier waits for."""
        (a_rows, b_rows), scales = self.loaded_rows(problem), 4 * (self.tile_tokens + LOADED_SCALE_BLOCKS)
        rows = self.folds * (a_rows * self.cluster_n + b_rows * self.b_slices)
        return self.depth * (rows * PIECE_BYTES + scales * problem.is_scaled)

    def can_fold(self, problem: Problem) -> bool:
        return (
            problem.element_bytes == 2 and not problem.k_bytes % PIECE_BYTES and self.folds * problem.m <= self.tile_n
        )

    def _assertions(self) -> str:
        sizes = {
            "Pipeline::MOST_STAGES": MOST_STAGES,
            "PIECE_BYTES": PIECE_BYTES,
            "StageScales::LOADED_BLOCKS": LOADED_SCALE_BLOCKS,
            "sizeof(ScaleMaps)": SCALE_MAPS.itemsize,
            "sizeof(Plan)": PLAN.itemsize,
            "sizeof(Output)": output_struct(self.output_maps).itemsize,
        }
        return "".join(
            f'static_assert({own} == {size}, "the host has another {own}");\n' for own, size in sizes.items()
        )

    def kernels(self, problem: Problem) -> list[Kernel]:
        """The GEMM, then the kernel that sums its parts if it has one."""
        self.__post_init__()  # it may come from `but`
        if self.folds > 1 and not self.can_fold(problem):
            raise ValueError(
                f"{self}: folds need a 16-bit type, whole pieces of K, and a column for each token in each"
            )
        if not self.sums_in("kernel"):
            return [self._gemm(problem, problem.output, ragged=problem.is_ragged)]
        sass, defines = Sass(loop={"LDG.E.128*": SOME}), {"OUTPUT": ELEMENTS[problem.output], **_fusion(problem)}
        summing = Kernel("gemm/sm90/sum_splits.cu", "sum_splits", sass, defines, ("dependent-launch",))
        return [self._gemm(problem, "tf32", ragged=False), summing]

    def _gemm(self, problem: Problem, output: Dtype, *, ragged: bool) -> Kernel:
        dtype, layout, grouped = problem.dtype, self.layout(problem), self.table == "groups"
        defines: dict[str, bool | int | str] = {
            "TILE_M": self.tile_m,
            "TILE_N": self.tile_n,
            "DEPTH": self.depth,
            "CLUSTER_M": self.cluster_m,
            "CLUSTER_N": self.cluster_n,
            "THREADS": self.threads(problem),
            "TEAMS": self.teams,
            "CONSUMER_REGISTERS": self.most_registers if self.moves_registers(problem) else 0,
            "INPUT_BYTES": ELEMENT_BYTES[dtype],
            "OUTPUT": ELEMENTS[output],
            "RAGGED": ragged,
            "SCALED": problem.is_scaled,
            **_fusion(replace(problem, epilogue="none") if self.sums_in("kernel") else problem),
            "SWAPPED": self.swapped,
            "PIPELINED": self.stages > 1 and dtype != "e4m3",
            "SPECIALISED": self.specialised,
            "SCHEDULER": "SingleScheduler" if self.stack > 1 else f"{self.scheduler.title()}Scheduler",
            "WORK": "GroupedWork" if grouped else "TiledWork",
            "IN_PARTS": self.sums_in("kernel"),
            "STACK": self.stack,
            "FOLDS": self.folds,
            "STORED_N": self.stored_n,
            "EPILOGUE": "GroupedEpilogue" if grouped else f"{self.store.title()}Epilogue",
            "STAGED": self.store != "direct",
            "OUTPUT_MAPS": self.output_maps,
            "STAGING_AT": _CONTROL_BYTES,
            "RING_AT": layout.ring_at,
            "SCALE_BYTES": layout.scale_bytes,
            "WARP_STAGING_BYTES": layout.warp_staging,
            "CHUNK_BYTES": self.chunk_bytes(ELEMENT_BYTES[output], layout.warp_staging),
            "TRACED": self.table == "depths",
            "PARTS_APART": self.stack > 1 and layout.ring_at == layout.staging_end,
            "TURNS_BACK": self.turns_back,
            "STREAMS": self.streams_weights,
            "ROW_BLOCKS": self.row_blocks,
            "STORING_WARPS": self.storing_warps,
            # On short steps it gains nothing.
            "GROUP_RELEASE": self.patch_blocks > 1 and self.is_large and not problem.is_scaled,
        }
        parts, needs, headers = (
            [f"sm90/{self.math.replace('-', '_')}_math"],
            ["tma"],
            {"host_sizes.cuh": self._assertions()},
        )
        anywhere: dict[str, int | range] = {
            "UTMALDG*": SOME,
            "UTMALDG*MULTICAST*": SOME if self.patch_blocks > 1 else 0,
            "UTMASTG*": 0 if self.store == "direct" else SOME,
        }
        if self.math == "wgmma":
            wgmma = Wgmma(dtype, self.multiply_width(dtype))
            headers["wgmma_instruction.cuh"] = wgmma.source()
            needs.insert(0, "wgmma")
            # One wait for four multiplies shows that the compiler has not serialised them.
            turns = self.depth * self.tile_n // wgmma.n
            loop = {wgmma.opcode: 4 * turns * self.row_blocks, "WARPGROUP.DEPBAR*": turns if dtype == "e4m3" else 1}
        else:
            loop = {"HMMA.16816.F32.BF16": self.tile_n // 2}
        if self.scheduler == "clc":
            parts.append("clc_scheduler")
            needs.insert(0, "clc")
            anywhere["UGETNEXTWORKID*"] = SOME
        headers["chosen_parts.cuh"] = "".join(f'#include "gemm/{part}.cuh"\n' for part in parts)
        return Kernel("gemm/sm90/gemm.cu", "gemm", Sass(loop, anywhere), defines, tuple(needs), headers=headers)


_ALLOWED: dict[str, Container[object]] = {
    **{field.name: get_args(field.type) for field in fields(Design) if get_origin(field.type) is Literal},
    "tile_m": range(WGMMA_ROWS, 4 * WGMMA_ROWS + 1, WGMMA_ROWS),
    "tile_n": range(8, 385, 8),
    "stages": range(1, MOST_STAGES + 1),
    **dict.fromkeys(("cluster_m", "cluster_n", "depth"), (1, 2, 4)),
    "teams": (1, 2),
    **dict.fromkeys(("band", "splits"), range(1, _NO_LIMIT)),
}
