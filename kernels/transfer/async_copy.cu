// Streams tiles through shared memory, and multiplies what arrives. Defines: THREADS, UNITS (a thread, a tile), STAGES.
// A block visits every gridDim.x-th tile.
#include "ptx/bulk_copy.cuh"
#include "ptx/cluster.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/global_memory.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/shared_memory.cuh"

using Unit = Words<16>;
constexpr unsigned TILE_UNITS = THREADS * UNITS, TILE_BYTES = 16 * TILE_UNITS, MULTIPLIES_A_TRIP = 4;

__device__ inline unsigned stage_address(unsigned stage) {
  extern __shared__ __align__(128) Unit stages[];
  return shared_address(stages) + stage * TILE_BYTES;
}

__device__ inline unsigned unit_address(unsigned stage, unsigned thread, int i) {
  return stage_address(stage) + 16 * thread + 16 * THREADS * i;
}

__device__ inline const Unit* tile_of(const Unit* tiles, unsigned visit) {
  return tiles + (size_t(visit) * gridDim.x + blockIdx.x) * TILE_UNITS;
}

// Takes each of this thread's words, which another warp has copied, `multiplies` times to x * factor + 1, and sums them.
__device__ inline unsigned work_on(unsigned stage, unsigned factor, int multiplies) {
  Unit x[UNITS];
  for (int i = 0; i < UNITS; ++i) x[i] = load_shared<16>(unit_address(stage, threadIdx.x ^ 32, i));
#pragma unroll 1
  for (int left = multiplies; left > 0; left -= MULTIPLIES_A_TRIP) {
#pragma unroll
    for (int i = 0; i < MULTIPLIES_A_TRIP * UNITS; ++i) {
      for (unsigned& word : x[i % UNITS].word) word = word * factor + 1;
    }
  }
  unsigned sum = 0;
  for (const Unit& unit : x) sum += unit.sum();
  return sum;
}

#define STREAM(name)                                       \
  extern "C" __global__ void __launch_bounds__(THREADS, 4) \
      name(const Unit* tiles, unsigned visits, unsigned factor, int multiplies, unsigned* sums)

#if STAGES <= 2
// The second stage is a tile that waits in registers.
STREAM(plain) {
  Unit held[UNITS];
  const auto start = [&](unsigned visit) {
    if (visit >= visits) return;
    for (int i = 0; i < UNITS; ++i) held[i] = load_cg(tile_of(tiles + threadIdx.x, visit) + i * THREADS);
  };
  unsigned sum = 0;
  start(0);
#pragma unroll 1
  for (unsigned visit = 0; visit < visits; ++visit) {
    for (int i = 0; i < UNITS; ++i) store_shared<16>(unit_address(0, threadIdx.x, i), held[i]);
    if (STAGES == 2) start(visit + 1);
    __syncthreads();
    sum += work_on(0, factor, multiplies);
    __syncthreads();
    if (STAGES == 1) start(visit + 1);
  }
  sums[blockIdx.x * THREADS + threadIdx.x] = sum;
}
#endif

STREAM(cp_async) {
  const auto start = [&](unsigned visit) {
    if (visit < visits) {
      const Unit* own = tile_of(tiles + threadIdx.x, visit);
      for (int i = 0; i < UNITS; ++i) cp_async_16(unit_address(visit % STAGES, threadIdx.x, i), own + i * THREADS);
    }
    cp_async_commit();  // even an empty group, so that the wait's count stays right
  };
  unsigned sum = 0;
  for (unsigned visit = 0; visit < STAGES; ++visit) start(visit);
#pragma unroll 1
  for (unsigned visit = 0; visit < visits; ++visit) {
    cp_async_wait<STAGES - 1>();
    __syncthreads();
    sum += work_on(visit % STAGES, factor, multiplies);
    __syncthreads();
    start(visit + STAGES);
  }
  sums[blockIdx.x * THREADS + threadIdx.x] = sum;
}

#if __CUDA_ARCH__ >= 900
STREAM(tma) {
  const auto full = [](unsigned visit) { return stage_address(STAGES) + visit % STAGES * MBARRIER_BYTES; };
  const auto start = [&](unsigned visit) {
    if (visit < visits && threadIdx.x < 32 && elect_one()) {
      mbarrier_arrive_expect(full(visit), TILE_BYTES);
      bulk_load(stage_address(visit % STAGES), tile_of(tiles, visit), TILE_BYTES, full(visit));
    }
  };
  if (threadIdx.x == 0) {
    for (unsigned stage = 0; stage < STAGES; ++stage) mbarrier_init(full(stage), 1);
    mbarrier_init_fence();
  }
  __syncthreads();
  unsigned sum = 0;
  for (unsigned visit = 0; visit < STAGES; ++visit) start(visit);
#pragma unroll 1
  for (unsigned visit = 0; visit < visits; ++visit) {
    mbarrier_wait(full(visit), visit / STAGES % 2);
    sum += work_on(visit % STAGES, factor, multiplies);
    __syncthreads();
    start(visit + STAGES);
  }
  sums[blockIdx.x * THREADS + threadIdx.x] = sum;
}
#endif
