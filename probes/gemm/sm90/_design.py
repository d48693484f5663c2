"""One configuration of kernels/gemm/sm90/gemm.cu: what to compile, and how its shared memory is laid out."""

from collections.abc import Container
from dataclasses import dataclass, fields, replace
from typing import Literal, get_args, get_origin

from gpuprobe.harness.spec import SOME, Kernel, Sass, Target
from gpuprobe.probes._common.tensor_map import ROW_ALIGNMENT
from gpuprobe.probes._common.wgmma import Wgmma
from gpuprobe.probes.gemm._matrices import ELEMENT_BYTES, ELEMENTS, SCALE_BLOCK, Dtype, Problem, ceil_div, round_up
from gpuprobe.probes.gemm._tiling import Tiling
from gpuprobe.probes.gemm.sm90._structs import PLAN, SCALE_MAPS, output_struct

Scheduler = Literal["single", "static", "atomic", "clc"]
# Where the parts of a split K are added up: in a second kernel, in the shared memory of a cluster, or through L2 by the
# block that has a tile's last part. The third is stream-K, and splits only the tiles of a last wave that is not full.
Summing = Literal["kernel", "cluster", "stream"]

LARGEST_CLUSTER = 8
# Each build holds these against the headers in kernels/gemm/.
STAGE_ROW_BYTES, MOST_STAGES, CONTROL_BYTES = 128, 32, 1024
WARP_ROWS, WGMMA_ROWS, SWIZZLE_ROWS = 16, 64, 8
LOADED_SCALE_BLOCKS = 8
_PRODUCER_REGISTERS = 24
_REGISTERS_A_LANE = 512  # of one of an SM's four schedulers, which holds one warp of each warpgroup
_REGISTERS_BESIDE_SUMS, _REGISTERS_BESIDE_WGMMA, _REGISTERS_OF_AN_ACTIVATION = 40, 26, 4
_WIDEST_FP8_MULTIPLY, _MOST_BOX_ROWS = 176, 256
_SYSTEM_SHARED_BYTES = 1024  # of each block
_STORE_START_BYTES = 32  # starting a store costs about as much as this many bytes of each row
_NO_LIMIT = 2**31 - 1
_ACTIVATIONS = {"bias": "Identity", "bias-gelu": "Gelu", "bias-gelu-tanh": "GeluTanh", "bias-silu": "Silu"}


def may_stream(problem: Problem) -> bool:
    """Whether a few tokens meet large weights. Only then is a kernel built with the settings for streaming them."""
    return problem.m <= 1024 and problem.n * problem.k_bytes >= 16 << 20


def _fusion(problem: Problem) -> dict[str, bool | int | str]:
    return {"FUSED": problem.is_fused, "ACTIVATION": _ACTIVATIONS.get(problem.epilogue, "")}


@dataclass(frozen=True)
class Design:
    tile_m: int = 128
    tile_n: int = 128
    stages: int = MOST_STAGES  # at most; shared memory and K may allow fewer
    specialised: bool = True  # a warp of its own issues the loads
    scheduler: Scheduler = "static"
    cluster_m: int = 1  # tiles one below another, which share B
    cluster_n: int = 1  # tiles side by side, which share A
    store: Literal["direct", "staged", "deferred"] = "staged"
    staging: int = 4096  # bytes that each warp stores through: 2048 or 4096
    band: int = 1
    pulled_in: bool = False  # edge tiles overlap their neighbours, since TMA is slow to fill rows with zeros
    splits: int = 1  # parts of K; the most parts, for stream-K
    summing: Summing = "kernel"
    swapped: bool = False  # computes C transposed, so that few rows of A are the narrow side of a wgmma
    teams: int = 1  # 2 is ping-pong: the teams take alternate tiles
    blocks_an_sm: int = 1
    overlap: bool = False  # programmatic dependent launch
    early: bool = True  # lets the next launch start at once; if not, that one's blocks keep their usual SMs
    turns_back: bool = False  # a block's every other tile takes K backwards, and starts on rows that L2 still has
    parts_apart: bool = False  # a cluster's parts have room of their own, so no block waits for another's ring
    streams_weights: bool = False  # if `may_stream`: L2 evicts B first, and so keeps A and C
    in_pairs: bool = False  # if `may_stream`: two steps are loaded at a time, which DRAM can serve faster
    even_waves: bool = False  # launches no more blocks than fill the same number of waves
    math: Literal["wgmma", "mma-sync"] = "wgmma"
    # On the device: each tile row's depth, and then each tile is timed; or the rows of each group.
    table: Literal["none", "depths", "groups"] = "none"

    def __post_init__(self) -> None:
        """Refuses what would hang or be wrong on any shape. kernels/gemm/sm90/rules.cuh has what depends on that."""
        for name, allowed in _ALLOWED.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"a design's {name} cannot be {getattr(self, name)!r}")
        stacked, streamed = self.sums_in("cluster"), self.sums_in("stream")
        is_dynamic, is_alone = self.scheduler in ("atomic", "clc"), self.patch_blocks == 1
        faults = {
            f"a cluster has at most {LARGEST_CLUSTER} blocks": self.cluster > LARGEST_CLUSTER,
            "a table is read before the wait for the previous launch, so it cannot overlap": self.overlap
            and self.table != "none",
            "with no producer warp, a block takes one tile alone and cannot overlap": not self.specialised
            and (self.scheduler != "single" or self.cluster > 1 or self.overlap or self.turns_back),
            "ping-pong, a cluster's sum, stream-K and a dynamic scheduler exclude each other": (
                (self.teams > 1) + stacked + streamed + is_dynamic > 1
            ),
            "the atomic scheduler serves single blocks": self.scheduler == "atomic" and not is_alone,
            "stream-K and groups need the static scheduler": (streamed or self.table == "groups")
            and self.scheduler != "static",
            "a table goes with whole, unswapped tiles of single blocks": self.table != "none"
            and (self.splits > 1 or self.swapped or self.turns_back or not is_alone),
            "only TMA stores can be swapped, or clipped where tiles overlap": self.store == "direct"
            and (self.swapped or self.clips_overlaps),
            "parts apart need a sum in a cluster": self.parts_apart and not stacked,
            "a cluster sums one block of rows a warpgroup": stacked and self.row_blocks > 1,
        }
        for rule, is_broken in faults.items():
            if is_broken:
                raise ValueError(f"{self}: {rule}")

    def __str__(self) -> str:
        split = {"kernel": "split {}", "cluster": "split {} in a cluster", "stream": "stream-K {}"}[self.summing]
        parts = {
            f"{self.tile_m}x{self.tile_n}": True,
            "swapped": self.swapped,
            f"cluster {self.cluster_m}x{self.cluster_n}": self.patch_blocks > 1,
            split.format(self.splits): self.splits > 1,
            "ping-pong": self.teams > 1,
            "two an SM": self.blocks_an_sm > 1,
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
    def cluster(self) -> int:
        return self.patch_blocks * (self.splits if self.summing == "cluster" else 1)

    @property
    def is_resident(self) -> bool:
        """The grid is what the card runs at once, and not a cluster for each index."""
        return self.scheduler in ("static", "atomic") and not self.sums_in("cluster")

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
        return WGMMA_ROWS // WARP_ROWS if self.swapped and not self.sums_in("cluster") else 1

    @property
    def clips_overlaps(self) -> bool:
        """Tiles that sum in different orders must not both write an element."""
        return self.sums_in("stream") or self.turns_back

    @property
    def output_maps(self) -> int:
        return 4 if self.clips_overlaps else 1

    def multiply_width(self, dtype: Dtype) -> int:
        """A wide tile is taken in halves. FP8 needs a second set of sums, so it gets there sooner."""
        widest = _WIDEST_FP8_MULTIPLY if dtype == "e4m3" else 256
        return self.tile_n // 2 if self.tile_n > widest else self.tile_n

    def needed_registers(self, problem: Problem) -> int:
        held = self.tile_n // 4 if self.store == "deferred" else 0
        if problem.is_fused:
            held += (self.row_blocks if self.swapped else ceil_div(self.tile_n, 64)) + _REGISTERS_OF_AN_ACTIVATION
        fresh = self.multiply_width(problem.dtype) // 2 if problem.dtype == "e4m3" else 0
        fresh += (fresh // 2 if self.swapped else 2) if problem.is_scaled else 0
        return self.row_blocks * self.tile_n // 2 + held + fresh + 8 * self.sums_in("stream") + _REGISTERS_BESIDE_SUMS

    @property
    def even_registers(self) -> int:
        """Of each thread, as the block is launched."""
        return min(248, _REGISTERS_A_LANE // self.blocks_an_sm // (self.consumer_warps // 4 + 1) // 8 * 8)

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

    def can_scale(self) -> bool:
        """Each warp's weights in one wgmma must lie in one block. TMA loads the scales from a multiple of 16 bytes."""
        return not self.pulled_in and (self.swapped or SCALE_BLOCK % self.multiply_width("e4m3") == 0)

    @property
    def tile_tokens(self) -> int:
        return self.tile_n if self.swapped else self.tile_m

    def chunk_bytes(self, element_bytes: int) -> int:
        """Of each row of a tile, in one TMA store."""
        row = self.tile_n * element_bytes
        if self.swapped and WARP_ROWS * row <= self.staging:
            return row
        sizes = [size for size in (128, 64, 32) if size <= row]
        return min(sizes, key=lambda size: ceil_div(row, size) * (size + _STORE_START_BYTES))

    def sides(self, problem: Problem) -> tuple[int, int]:
        """The rows and columns that the tiles cover."""
        return (problem.n, problem.m) if self.swapped else (problem.m, problem.n)

    def tiling(self, problem: Problem) -> Tiling:
        m, n = self.sides(problem)
        rows, columns = ceil_div(m, self.tile_m * self.cluster_m), ceil_div(n, self.tile_n * self.cluster_n)
        steps = ceil_div(problem.k_bytes, STAGE_ROW_BYTES)
        splits = 1 if self.summing == "stream" else self.splits
        return Tiling(rows, columns, self.band, steps, splits, self.band > 1 and self.neighbours_share_a)

    def whole_clusters(self, tiling: Tiling, slots: int) -> int:
        """The clusters that share out whole patches."""
        waves = ceil_div(tiling.patches, slots)
        return ceil_div(tiling.patches, waves) if self.even_waves else min(tiling.patches, slots)

    def stream_shares(self, tiling: Tiling, slots: int) -> tuple[int, int]:
        """For stream-K: the patches of a last wave that is not full, and the clusters that share them."""
        left = tiling.patches % slots
        return left, max(1, min(slots, left * min(self.splits, tiling.steps)))

    def a_rows(self, problem: Problem) -> int:
        """The rows of A in a stage. Holding no more than A has leaves room for more stages."""
        return min(self.tile_m, round_up(self.sides(problem)[0], SWIZZLE_ROWS))

    def loaded_rows(self, problem: Problem) -> tuple[int, int]:
        """The rows of A and of B in one load. The slices of an operand are all one size."""
        m, n = self.sides(problem)
        a_rows = self.a_rows(problem) // self.cluster_n if self.cluster_n > 1 else min(self.tile_m, m)
        return a_rows, self.tile_n // self.b_slices if self.b_slices > 1 else min(self.tile_n, n)

    def has_edge_tiles(self, problem: Problem) -> bool:
        """Whether `pulled_in` makes a difference."""
        sides = zip(self.sides(problem), (self.tile_m, self.tile_n), strict=True)
        return any(side > tile and side % tile for side, tile in sides)

    def last_corner(self, problem: Problem) -> tuple[int, int]:
        """The furthest row and column at which a tile starts. A TMA store starts on a multiple of 16 bytes."""
        if not self.pulled_in:
            return _NO_LIMIT, _NO_LIMIT
        m, n = self.sides(replace(problem, n=round_up(problem.n, ROW_ALIGNMENT // problem.output_bytes)))
        return max(0, m - self.tile_m), max(0, n - self.tile_n)

    def shared_bytes(self, problem: Problem, stages: int) -> int:
        return (
            CONTROL_BYTES
            + stages * (self._stage_bytes(problem) + self._scale_bytes(problem))
            + self._bytes_after_ring(problem)
        )

    def stage_count(self, problem: Problem, target: Target) -> int:
        """0 if the design does not fit in shared memory."""
        room = (target.shared_per_block + _SYSTEM_SHARED_BYTES) // self.blocks_an_sm - _SYSTEM_SHARED_BYTES
        room -= CONTROL_BYTES + self._bytes_after_ring(problem)
        one, tiling = self._stage_bytes(problem), self.tiling(problem)
        fitting = min(self.stages, room // (one + self._scale_bytes(problem)))
        waves = ceil_div(tiling.patches * self.patch_blocks, target.sm_count)
        parts_replace_ring = self.sums_in("cluster") and not self.parts_apart
        fewest = ceil_div(self._parts_bytes(), one) if parts_replace_ring else 0
        useful = max(2, fewest, waves * ceil_div(tiling.steps, tiling.splits))
        return min(useful, fitting) if fitting >= fewest else 0

    def _stage_bytes(self, problem: Problem) -> int:
        return (self.a_rows(problem) + self.tile_n) * STAGE_ROW_BYTES

    def _scale_bytes(self, problem: Problem) -> int:
        """Of a stage."""
        return 128 + round_up(4 * self.tile_tokens, 128) if problem.is_scaled else 0

    def loaded_bytes(self, problem: Problem) -> int:
        """What a stage's barrier waits for."""
        (a_rows, b_rows), scales = self.loaded_rows(problem), 4 * (self.tile_tokens + LOADED_SCALE_BLOCKS)
        return (a_rows * self.cluster_n + b_rows * self.b_slices) * STAGE_ROW_BYTES + scales * problem.is_scaled

    @property
    def _part_bytes(self) -> int:
        return self.row_blocks * WARP_ROWS * self.tile_n * 4

    def _parts_bytes(self) -> int:
        """The FP32 parts that one block of a cluster collects."""
        return round_up(self.consumer_warps, self.splits) * self._part_bytes

    @property
    def _staging_bytes(self) -> int:
        return 0 if self.store == "direct" else self.consumer_warps * self.staging

    def _bytes_after_ring(self, problem: Problem) -> int:
        used = self._staging_bytes + (self._parts_bytes() if self.parts_apart else 0)
        # The math reads a whole tile of the last stage.
        return max(used, (self.tile_m - self.a_rows(problem)) * STAGE_ROW_BYTES)

    def _assertions(self, problem: Problem) -> str:
        """Each size behind `shared_bytes` and the arguments, against the kernel's own."""
        sizes = {
            "CONTROL_BYTES": CONTROL_BYTES,
            "Pipeline::MOST_STAGES": MOST_STAGES,
            "Stages{0, TILE_M, TILE_N}.bytes()": (self.tile_m + self.tile_n) * STAGE_ROW_BYTES,
            "STAGING_BYTES": self._staging_bytes,
            "ClusterSumming<Place>::PART_BYTES": self._part_bytes,
            "STAGE_SCALE_BYTES": self._scale_bytes(problem),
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
        if problem.is_scaled and not self.can_scale():
            raise ValueError(
                f"{self}: block scales need tiles that are not pulled in, and swapped or a power of 2 wide"
            )
        if not self.sums_in("kernel"):
            return [self._gemm(problem, problem.output, ragged=problem.is_ragged)]
        sass, defines = Sass(loop={"LDG.E.128*": SOME}), {"OUTPUT": ELEMENTS[problem.output], **_fusion(problem)}
        summing = Kernel("gemm/sm90/sum_splits.cu", "sum_splits", sass, defines, ("dependent-launch",))
        return [self._gemm(problem, "tf32", ragged=False), summing]

    def _gemm(self, problem: Problem, output: Dtype, *, ragged: bool) -> Kernel:
        dtype, stacked, streamed = problem.dtype, self.sums_in("cluster"), self.sums_in("stream")
        grouped = self.table == "groups"
        defines: dict[str, bool | int | str] = {
            "TILE_M": self.tile_m,
            "TILE_N": self.tile_n,
            "CLUSTER_M": self.cluster_m,
            "CLUSTER_N": self.cluster_n,
            "THREADS": self.threads(problem),
            "BLOCKS_AN_SM": self.blocks_an_sm,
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
            "SCHEDULER": "SingleScheduler" if stacked else f"{self.scheduler.title()}Scheduler",
            "WORK": "GroupedWork" if grouped else "StreamedWork" if streamed else "TiledWork",
            "SUMMING": "ClusterSumming" if stacked else "StreamSumming" if streamed else "NoSumming",
            "STACKED": stacked,
            "EPILOGUE": "GroupedEpilogue" if grouped else f"{self.store.title()}Epilogue",
            "STAGED": self.store != "direct",
            "OUTPUT_MAPS": self.output_maps,
            "WARP_STAGING_BYTES": self.staging,
            "CHUNK_BYTES": self.chunk_bytes(ELEMENT_BYTES[output]),
            "TRACED": self.table == "depths",
            "PARTS_APART": self.parts_apart,
            "TURNS_BACK": self.turns_back,
            "MAY_STREAM": may_stream(problem),
            "ROW_BLOCKS": self.row_blocks,
            "STORING_WARPS": self.storing_warps,
            # On short steps it gains nothing.
            "GROUP_RELEASE": self.patch_blocks > 1 and self.is_large and not problem.is_scaled,
        }
        parts, needs, headers = (
            [f"sm90/{self.math.replace('-', '_')}_math"],
            ["tma"],
            {"host_sizes.cuh": self._assertions(problem)},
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
            turns = self.tile_n // wgmma.n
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
    "staging": (2048, 4096),
    **dict.fromkeys(("cluster_m", "cluster_n"), (1, 2, 4)),
    **dict.fromkeys(("teams", "blocks_an_sm"), (1, 2)),
    **dict.fromkeys(("band", "splits"), range(1, _NO_LIMIT)),
}
