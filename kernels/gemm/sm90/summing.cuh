// Ways to add up the parts of a split K, each in a fixed order. Each has this interface:
//   init(warp)                 by one thread of each consumer warp, before the cluster's first barrier
//   complete(sums, item, ...)  by each consumer warp after an item; true if it now has the sums to store
#pragma once
#include "gemm/sm90/work.cuh"
#include "ptx/cluster.cuh"
#include "ptx/distributed_shared.cuh"
#include "ptx/flags.cuh"

constexpr int CONSUMER_WARPS = TILE_M / 16 / ROW_BLOCKS, SUMS = ROW_BLOCKS * TILE_N / 2, WARP_QUADS = SUMS / 4;

struct Summing {
  const Plan& plan;
  float4* parts;      // stream-K: room for a tile from each block
  unsigned* flags;    // stream-K: one for each warp of each block, zero between launches
  unsigned barriers;  // one for each consumer warp
  unsigned room;      // for a cluster's parts: the ring, once every block has left it, unless PARTS_APART

  static __device__ void add(float* sums, float4 part) {
    sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
  }
};

// Whole sums, or parts that are stored for sum_splits.cu.
template <typename Place>
struct NoSumming : Summing {
  __device__ void init(int) const {}
  __device__ bool complete(float (&)[SUMS], const Item&, Place, int, int, bool is_stored) const {
    return is_stored;
  }
};

// By every thread of the cluster. Parts with room of their own need only the barrier that the kernel started with.
template <typename Place>
__device__ void meet_before_sum() {
  if (!PARTS_APART) cluster_arrive_relaxed();
  if (!PARTS_APART || Place::BLOCKS == 1) cluster_wait();
}

// The parts of a tile are in one cluster. Its blocks take turns to collect a warp's rows in their shared memory.
template <typename Place>
struct ClusterSumming : Summing {
  static constexpr int PART_BYTES = WARP_QUADS * 32 * 16;

  __device__ void init(int warp) const { mbarrier_init(barriers + warp * MBARRIER_BYTES, 1); }

  __device__ bool complete(float (&sums)[SUMS], const Item& item, Place place, int warp, int lane,
                           bool is_stored) const {
    meet_before_sum<Place>();
    if (!is_stored) return false;
    const int splits = plan.tiling.splits.value, slot = plan.tiling.splits.divide(warp);
    const int collector = warp - slot * splits;
    const unsigned first_part = room + slot * splits * PART_BYTES + 16 * lane;
    const unsigned own_part = first_part + item.split * PART_BYTES, barrier = barriers + warp * MBARRIER_BYTES;
    if (item.split != collector) {
      const unsigned rank = collector * Place::BLOCKS + place.rank % Place::BLOCKS;
      const unsigned target = cluster_address(own_part, rank), target_barrier = cluster_address(barrier, rank);
#pragma unroll
      for (int i = 0; i < WARP_QUADS; ++i) send_cluster_vector(target + 512 * i, quad(sums + 4 * i), target_barrier);
      return false;
    }
    if (lane == 0) mbarrier_arrive_expect(barrier, (splits - 1) * PART_BYTES);
    // Our own part takes its turn too, so that tiles which overlap agree on their common elements.
#pragma unroll
    for (int i = 0; i < WARP_QUADS; ++i) store_shared<16>(own_part + 512 * i, quad(sums + 4 * i));
#pragma unroll
    for (float& sum : sums) sum = 0;
    mbarrier_wait(barrier, 0);
#pragma unroll 1
    for (int split = 0; split < splits; ++split) {
      const auto* part = static_cast<const float4*>(__cvta_shared_to_generic(first_part + split * PART_BYTES));
#pragma unroll
      for (int i = 0; i < WARP_QUADS; ++i) add(sums + 4 * i, part[32 * i]);
    }
    return true;
  }

 private:
  static __device__ Words<16> quad(const float* sums) {
    return {__float_as_uint(sums[0]), __float_as_uint(sums[1]), __float_as_uint(sums[2]), __float_as_uint(sums[3])};
  }
};

// The worker that has a tile's last step collects the parts of the workers before it, through L2.
template <typename Place>
struct StreamSumming : Summing {
  __device__ void init(int) const {}

  __device__ bool complete(float (&sums)[SUMS], const Item& item, Place, int warp, int lane,
                           bool is_stored) const {
    if (!is_stored) return false;
    int slot = blockIdx.x * CONSUMER_WARPS + warp;
    if (item.end_step < plan.tiling.steps) {
      float4* part = parts + slot * WARP_QUADS * 32 + lane;
#pragma unroll
      for (int i = 0; i < SUMS; i += 4) __stcg(part + 8 * i, {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
      __syncwarp();
      if (lane == 0) raise_flag(flags + slot);
      return false;
    }
    if (item.first_step == 0) return true;
    const int patch_start = (item.index - plan.whole_patches) * plan.steps.value;
    // Lane L waits for the worker L + 1 before this one, if that has a part of the tile.
    const int after = blockIdx.x / Place::BLOCKS - lane, apart = Place::BLOCKS * CONSUMER_WARPS;
    const bool waits = after > 0 && StreamedWork<Place, StaticScheduler>::share_start(plan, after) > patch_start;
    if (waits) wait_and_lower_flag(flags + slot - (lane + 1) * apart);
    __syncwarp();
#pragma unroll 1
    for (unsigned others = __ballot_sync(~0u, waits); others; others >>= 1) {
      slot -= apart;
      const float4* part = parts + slot * WARP_QUADS * 32 + lane;
#pragma unroll
      for (int i = 0; i < WARP_QUADS; ++i) add(sums + 4 * i, __ldcg(part + 32 * i));
    }
    return true;
  }
};
