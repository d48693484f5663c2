// What the parts of gemm.cu assume of each other, and of the host.
#pragma once

static_assert(TILE_M % (64 * ROW_BLOCKS) == 0 && TILE_N % 8 == 0, "a tile is whole wgmmas");
static_assert(THREADS >= 32 * (TEAMS * CONSUMER_WARPS + SPECIALISED), "each role has its warps");
static_assert(!CONSUMER_REGISTERS || THREADS % WARPGROUP_THREADS == 0, "registers move between whole warpgroups");
static_assert(Place::BLOCKS <= 8 && TILE_N / CLUSTER_M <= 2 * MOST_BOX_ROWS, "a cluster is portable, and B fits its boxes");
static_assert(!STACKED || ROW_BLOCKS == 1, "a cluster's parts have room for one block of rows");
static_assert(!PARTS_APART || STACKED, "only a cluster collects parts in shared memory");
static_assert(!RAGGED || (!SWAPPED && OUTPUT_MAPS == 1), "TMA alone clips these tiles, so N must be a multiple of 8");
static_assert(!SWAPPED || (STAGED && sizeof(OUTPUT::Stored) == 2), "stmatrix transposes 16-bit elements only");
static_assert(CHUNK_BYTES <= TILE_N * sizeof(OUTPUT::Stored), "a chunk lies within the tile");
static_assert(WARP_ROWS * CHUNK_BYTES <= WARP_STAGING_BYTES, "a warp has room for a chunk");
static_assert(CONTROL_BYTES % 1024 == 0 && WARP_STAGING_BYTES % 1024 == 0, "swizzled rows start on a multiple of 1024");
static_assert(CONSUMER_WARPS * MBARRIER_BYTES <= SCHEDULER_SHARED_BYTES, "the sum's barriers fit in `spare`");
static_assert(!SCALED || (SPECIALISED && ROW_BLOCKS == 1), "the producer warp loads the scales, for one block of rows");
static_assert(!SCALED || !GROUP_RELEASE, "each warp reads the scales itself, so each must free the stage");

// _design.py writes this: an assertion for each size that it has worked out too.
#include "host_sizes.cuh"
