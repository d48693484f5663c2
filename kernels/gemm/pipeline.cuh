// A ring of shared-memory stages that one producer fills and consumers drain.
#pragma once
#include "ptx/mbarrier.cuh"

// One side's place in the ring. The producer and each consumer keep their own.
struct Pipeline {
  static constexpr int MOST_STAGES = 32;
  static constexpr int SHARED_BYTES = 2 * MOST_STAGES * MBARRIER_BYTES;

  unsigned barriers;
  int stages;
  int stage = 0;
  unsigned lap = 0;  // its parity

  __device__ unsigned full() const { return barriers + stage * MBARRIER_BYTES; }
  __device__ unsigned empty() const { return full() + MOST_STAGES * MBARRIER_BYTES; }

  // For each stage, before the block's first barrier. An index past the last stage does nothing.
  __device__ void init(int index, int fills, int releases) const {
    const Pipeline own{barriers, stages, index};
    if (index < stages) {
      mbarrier_init(own.full(), fills);
      mbarrier_init(own.empty(), releases);
    }
  }

  __device__ void advance() {
    if (++stage == stages) {
      stage = 0;
      lap ^= 1;
    }
  }

  __device__ void skip(int count) {
    lap ^= (stage + count) / stages % 2;
    stage = (stage + count) % stages;
  }

  __device__ void wait_full() const { mbarrier_wait(full(), lap); }
  __device__ void wait_empty() const { mbarrier_wait(empty(), lap ^ 1); }

  // By one whole warp. A multicast fills the stage in several blocks, so each of them must hear of it.
  template <int ClusterBlocks>
  __device__ void release(int lane, int first_rank = 0) const {
    if constexpr (ClusterBlocks == 1) {
      if (lane == 0) mbarrier_arrive(empty());
    } else {
      if (lane < ClusterBlocks) mbarrier_arrive_remote(empty(), first_rank + lane);
    }
  }

  // The producer's last act in a cluster: a block must outlive every release that is sent to it.
  __device__ void drain() {
#pragma unroll 1
    for (int i = 0; i < stages; ++i, advance()) wait_empty();
  }
};
