// Adds up the STACK parts of a split K in the shared memory of their cluster, always in the same order.
// Each warp's sums are cut into slices of STORED_N columns, and the blocks take turns to collect and store a slice.
#pragma once
#include "gemm/sm90/producer.cuh"
#include "ptx/cluster.cuh"
#include "ptx/distributed_shared.cuh"
#include "ptx/shared_memory.cuh"

constexpr int CONSUMER_WARPS = TILE_M / 16 / ROW_BLOCKS;

struct ClusterSum {
  static constexpr int SLICES = (TILE_N + STORED_N - 1) / STORED_N;
  // A quad is a lane's four sums of eight columns.
  static constexpr int QUADS = STORED_N / 8, QUAD_BYTES = 32 * 16, PART_BYTES = QUADS * QUAD_BYTES;

  unsigned barriers;  // one for each consumer warp
  unsigned room;      // each warp's staging, which lies over the ring unless PARTS_APART

  // By one thread of each consumer warp, before the cluster's first barrier.
  __device__ void init(int warp) const {
    mbarrier_init(barriers + warp * MBARRIER_BYTES, 1);
    mbarrier_arrive_expect(barriers + warp * MBARRIER_BYTES, (STACK - 1) * PART_BYTES);
  }

  // After `init`. Blocks that share no loads need not wait for each other until their sum.
  static __device__ void announce() {
    if (PARTS_APART && Place::BLOCKS == 1) cluster_arrive_relaxed();
  }

  // Of the slice that this warp stores, within the tile.
  static __device__ int first_column(int split, int warp) { return STACKED ? start_of(own_slice(split, warp)) : 0; }

  // True if the warp has a slice to store, which is then the first of its sums.
  template <int Count>
  __device__ bool complete(float (&sums)[Count], int split, Place place, int warp, int lane, bool is_stored) const {
    // The producer counts as arrived once it has exited.
    if (STACKED && !PARTS_APART) cluster_arrive_relaxed();
    if (STACKED && (!PARTS_APART || Place::BLOCKS == 1)) cluster_wait();
    if (!STACKED || !is_stored) return is_stored;
    const unsigned first_part = room + warp * STACK * PART_BYTES + 16 * lane;
    const unsigned own_part = first_part + split * PART_BYTES, barrier = barriers + warp * MBARRIER_BYTES;
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice) {
      const unsigned collector = unsigned(slice + warp) % STACK;
      const unsigned rank = collector * Place::BLOCKS + place.rank % Place::BLOCKS;
      const float* part = sums + start_of(slice) / 2;
      if (collector == split) {
#pragma unroll
        for (int i = 0; i < QUADS; ++i) store_shared<16>(own_part + i * QUAD_BYTES, quad(part + 4 * i));
      } else {
        const unsigned target = cluster_address(own_part, rank), its_barrier = cluster_address(barrier, rank);
#pragma unroll
        for (int i = 0; i < QUADS; ++i) send_cluster_vector(target + i * QUAD_BYTES, quad(part + 4 * i), its_barrier);
      }
    }
    if (own_slice(split, warp) >= SLICES) return false;
    mbarrier_wait(barrier, 0);
    // Our own part takes its turn too, so that tiles and slices which overlap agree on their common elements.
    const auto* parts = static_cast<const float4*>(__cvta_shared_to_generic(first_part));
#pragma unroll
    for (int i = 0; i < QUADS; ++i) {
      float4 total = parts[32 * i];
#pragma unroll
      for (int other = 1; other < STACK; ++other) {
        const float4 part = parts[32 * (other * QUADS + i)];
        total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
      }
      sums[4 * i] = total.x, sums[4 * i + 1] = total.y, sums[4 * i + 2] = total.z, sums[4 * i + 3] = total.w;
    }
    return true;
  }

 private:
  static __device__ int own_slice(int split, int warp) { return unsigned(split + (STACK - 1) * warp) % STACK; }

  // The last slice may overlap the one before.
  static __device__ int start_of(int slice) { return min(slice * STORED_N, TILE_N - STORED_N); }

  static __device__ Words<16> quad(const float* sums) {
    return {__float_as_uint(sums[0]), __float_as_uint(sums[1]), __float_as_uint(sums[2]), __float_as_uint(sums[3])};
  }
};
