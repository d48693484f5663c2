// What the parts of gemm.cu assume of each other, and of the host.
#pragma once

static_assert(TILE_M % (64 * ROW_BLOCKS) == 0 && TILE_N % 8 == 0, "a tile is whole wgmmas");
static_assert(THREADS >= 32 * (TEAMS * CONSUMER_WARPS + SPECIALISED), "each role has its warps");
static_assert(!CONSUMER_REGISTERS || THREADS % WARPGROUP_THREADS == 0, "registers move between whole warpgroups");
static_assert(Place::BLOCKS * STACK <= 8, "a cluster is portable");
static_assert(TILE_N / CLUSTER_M <= 2 * MOST_BOX_ROWS, "B fits its boxes");
static_assert(!STACKED || ROW_BLOCKS == 1, "a cluster sums one block of rows");
static_assert(ClusterSum::SLICES <= STACK, "each slice has a block to collect it");
static_assert(FOLDS == 1 || (TILE_M == 64 && SWAPPED && !STAGED), "one warpgroup adds up and stores the folds");
static_assert(!PARTS_APART || STACKED, "only a cluster collects parts in shared memory");
static_assert(!RAGGED || (!SWAPPED && OUTPUT_MAPS == 1), "TMA alone clips these, so N must be a multiple of 8");
static_assert(!SWAPPED || ((STAGED || FOLDS > 1) && sizeof(OUTPUT::Stored) == 2), "stmatrix transposes 16 bits");
static_assert(CHUNK_BYTES <= STORED_N * sizeof(OUTPUT::Stored), "a chunk lies within the tile");
static_assert(!SCALED || (SPECIALISED && ROW_BLOCKS == 1), "the producer warp loads the scales, for one block of rows");
static_assert(!SCALED || !GROUP_RELEASE, "each warp reads the scales itself, so each must free the stage");

// The host lays out shared memory, and each part must fit the room that it gets.
static_assert(Pipeline::SHARED_BYTES + SCHEDULER_SHARED_BYTES <= STAGING_AT, "the barriers fit");
static_assert(CONSUMER_WARPS * MBARRIER_BYTES <= SCHEDULER_SHARED_BYTES, "the sum's barriers fit");
static_assert(!STAGED || WARP_ROWS * CHUNK_BYTES <= WARP_STAGING_BYTES, "a warp has room for a chunk");
static_assert(!STACKED || STACK * ClusterSum::PART_BYTES == WARP_STAGING_BYTES, "a warp's parts fill its staging");
static_assert(FOLDS == 1 || FoldedStore<OUTPUT, Identity>::BYTES <= 4 * WARP_STAGING_BYTES, "the folds fit");
static_assert(STAGING_AT + TEAMS * CONSUMER_WARPS * WARP_STAGING_BYTES <= RING_AT || (STACKED && !PARTS_APART),
              "the staging lies over the ring only where the cluster meets first");
static_assert(SCALED * StageScales::BYTES <= SCALE_BYTES, "the scales fit");
static_assert((STAGING_AT | RING_AT | SCALE_BYTES) % 1024 == 0, "swizzled rows start on a multiple of 8 of them");
static_assert(!STAGED || WARP_STAGING_BYTES % (8 * (SWAPPED ? 32 * STORING_WARPS : CHUNK_BYTES)) == 0, "and so do C's");

// _design.py writes this: an assertion for each constant and argument that the host must know.
#include "host_sizes.cuh"
