// The first `warps` warps of each block pass one kind of barrier or fence over and over.
// Defines: UNROLL, ROLL_CALLS, and NAMED_KERNELS, which is a NAMED for each count of warps.
#include "ptx/barriers.cuh"
#include "ptx/cluster.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/shared_memory.cuh"
#include "stopwatch.cuh"

constexpr int LATE_CYCLES = 4000;  // several trips to L2

// The first trip is not timed: it fetches the instructions, and brings the blocks into step.
template <class Sync>
__device__ inline Stopwatch time_syncs(int trips, Sync sync) {
  Stopwatch watch;
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    watch = Stopwatch();
#pragma unroll 1
    for (int trip = pass ? trips : 1; trip > 0; --trip) {
#pragma unroll
      for (int i = 0; i < UNROLL; ++i) sync();
    }
  }
  return watch;
}

// Shows that the barrier holds warps back. Half of them sign in late, and past the barrier each counts who has signed.
// This block is number `block` of the `blocks` that the barrier joins.
template <class Barrier>
__device__ inline unsigned call_roll(unsigned block, unsigned blocks, unsigned warps, volatile unsigned* roll,
                                     Barrier barrier) {
  const unsigned warp = block * warps + threadIdx.x / 32;
  unsigned present = 0;
#pragma unroll 1
  for (unsigned call = 0; call < ROLL_CALLS; ++call) {
    const long long due = sm_cycle() + (blockIdx.x + threadIdx.x / 32 + call) % 2 * LATE_CYCLES;
    while (sm_cycle() < due) {}
    roll[warp] = call;
    __threadfence();  // a relaxed barrier publishes nothing
    __syncwarp();
    barrier();
#pragma unroll 1
    for (unsigned other = threadIdx.x % 32; other < blocks * warps; other += 32) present += roll[other] == call;
    __syncwarp();
    barrier();
  }
  return __reduce_add_sync(~0u, present);
}

template <class Barrier>
__device__ inline void time_barrier(unsigned warps, int trips, unsigned* roll, unsigned* present, Lap* laps,
                                    Barrier barrier) {
  time_syncs(trips, barrier).stop(laps);
  present[blockIdx.x * warps + threadIdx.x / 32] = call_roll(blockIdx.x, gridDim.x, warps, roll, barrier);
}

#define KERNEL extern "C" __global__ void __launch_bounds__(1024)
#define PARAMETERS unsigned warps, int trips, unsigned *counter, unsigned *roll, unsigned *present, Lap *laps
#define TIME_BARRIER(...) time_barrier(warps, trips, roll, present, laps, [&] { __VA_ARGS__; })

KERNEL block(PARAMETERS) { TIME_BARRIER(__syncthreads()); }

// The count is a constant, as in most kernels, so that the barrier reads no register.
#define NAMED(count)                                                               \
  KERNEL named_##count(PARAMETERS) {                                               \
    if (threadIdx.x < 32 * count) TIME_BARRIER(named_barrier_sync<1>(32 * count)); \
  }

NAMED_KERNELS

KERNEL grid(PARAMETERS) { TIME_BARRIER(grid_sync(counter)); }

#if __CUDA_ARCH__ >= 900
class Mbarrier {
  unsigned address, parity = 0;

 public:
  __device__ explicit Mbarrier(unsigned arrivals) {
    __shared__ unsigned long long state;
    address = shared_address(&state);
    if (threadIdx.x == 0) mbarrier_init(address, arrivals);
    __syncthreads();
  }

  __device__ void sync(bool arrives) {
    if (arrives) mbarrier_arrive(address);
    mbarrier_wait_unguarded(address, parity);
    parity ^= 1;
  }
};

KERNEL mbarrier(PARAMETERS) {
  Mbarrier barrier(32 * warps);
  TIME_BARRIER(barrier.sync(true));
}

KERNEL mbarrier_per_warp(PARAMETERS) {
  Mbarrier barrier(warps);
  TIME_BARRIER(__syncwarp(), barrier.sync(threadIdx.x % 32 == 0));
}

// Without __cluster_dims__, each barrier would branch on whether the launch has clusters.
KERNEL __cluster_dims__() cluster(PARAMETERS) { TIME_BARRIER(cluster_sync()); }

KERNEL __cluster_dims__() cluster_relaxed(PARAMETERS) { TIME_BARRIER(cluster_arrive_relaxed(), cluster_wait()); }

KERNEL __cluster_dims__() cluster_shared(PARAMETERS) {
  TIME_BARRIER(release_shared_to_cluster(), cluster_arrive_relaxed(), cluster_wait());
}

// Clusters fill the card and take turns. They go by the clock, since polling a flag would load L2.
KERNEL __cluster_dims__() cluster_anywhere(PARAMETERS) {
  constexpr long long TURN_CYCLES = 250'000;  // enough for barriers of 2,000 cycles
  const unsigned blocks = __clusterSizeInBlocks(), turn = blockIdx.x / blocks;
  const long long due = sm_cycle() + turn * TURN_CYCLES;
  while (sm_cycle() < due) {}
  time_syncs(trips, [] { cluster_sync(); }).stop(laps);
  present[blockIdx.x * warps + threadIdx.x / 32] =
      call_roll(cluster_rank(), blocks, warps, roll + turn * blocks * warps, [] { cluster_sync(); });
}
#endif

// The other way to make a grid wait is to end the kernel. This one only signs in.
KERNEL next_kernel(unsigned* roll) {
  if (threadIdx.x == 0) roll[blockIdx.x] = blockIdx.x;
}

// Before each fence, a thread stores how many it has come to.
template <class Fence>
__device__ inline void time_fence(int trips, unsigned* counts, Lap* laps, Fence fence) {
  unsigned* own = counts + blockIdx.x * blockDim.x + threadIdx.x;
  unsigned count = 0;
  const Stopwatch watch = time_syncs(trips, [&] { *own = ++count, fence(); });
  __syncthreads();
  watch.stop(laps);
}

#define FENCE_KERNEL(name, fence) \
  KERNEL name(int trips, unsigned* counts, Lap* laps) { time_fence(trips, counts, laps, [] { fence(); }); }

FENCE_KERNEL(fence_block, __threadfence_block)
FENCE_KERNEL(fence_acq_rel, acquire_release_fence_gpu)
FENCE_KERNEL(fence_gpu, __threadfence)
FENCE_KERNEL(fence_system, __threadfence_system)
