// Rounds of reading a hot set, then a stretch of a stream. Defines: HOT_LOAD, STREAM_LOAD, THREADS, VECTORS.
#include "memory/spin_wait.cuh"
#include "memory/tiles.cuh"
#include "ptx/eviction_policy.cuh"

// One block runs on each SM, so all are resident. `arrivals` starts at zero.
__device__ inline void grid_barrier(unsigned* arrivals, unsigned nth) {
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicAdd(arrivals, 1);
    wait_until_at_least(arrivals, nth * gridDim.x);
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS)
    alternate(const Vector* hot, unsigned hot_tiles, const Vector* stream, unsigned stream_tiles, unsigned rounds,
              unsigned* arrivals, unsigned* hot_sums, unsigned* stream_sums, Lap* laps) {
#pragma unroll 1
  for (unsigned round = 0; round < rounds; ++round) {
    const unsigned warps_before = round * gridDim.x * (THREADS / 32);
    record_warp_sum(sum_tiles_timed<HOT_LOAD>(hot, hot_tiles, laps + round * gridDim.x), hot_sums + warps_before);
    grid_barrier(arrivals, 2 * round + 1);
    const Vector* stretch = stream + size_t(round) * stream_tiles * TILE;
    record_warp_sum(sum_tiles<STREAM_LOAD>(stretch, stream_tiles), stream_sums + warps_before);
    grid_barrier(arrivals, 2 * round + 2);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    read_hot(const Vector* hot, unsigned tiles, unsigned* sums, Lap* laps) {
  record_warp_sum(sum_tiles_timed<HOT_LOAD>(hot, tiles, laps), sums);
}

extern "C" __global__ void __launch_bounds__(THREADS) read_stream(const Vector* stretch, unsigned tiles, unsigned* sums) {
  record_warp_sum(sum_tiles<STREAM_LOAD>(stretch, tiles), sums);
}
