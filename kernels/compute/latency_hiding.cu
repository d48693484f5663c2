// Independent loads or additions in each thread. Defines: TRIP_ADDS, MOST_THREADS (of a block that loads), and KERNELS,
// which names the macros below that make those wanted.
#include "ptx/global_memory.cuh"
#include "stopwatch.cuh"

// The warps take turns at batches of `Loads` x 512 bytes. A thread asks for its part of a batch, and then sums it.
template <int Loads>
__device__ inline void read_batches(const Words<16>* data, unsigned batches, unsigned* sums, Lap* laps) {
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, warps = gridDim.x * blockDim.x / 32;
  const Stopwatch watch;
  unsigned sum = 0;
#pragma unroll 1
  for (unsigned batch = thread / 32; batch < batches; batch += warps) {
    const Words<16>* own = data + size_t(batch) * 32 * Loads + thread % 32;
    Words<16> loaded[Loads];
#pragma unroll
    for (int i = 0; i < Loads; ++i) loaded[i] = load_default(own + 32 * i);
#pragma unroll
    for (const Words<16>& one : loaded) sum += one.sum();
  }
  watch.stop(laps);
  sums[thread] = sum;
}

#define LOADS(loads, blocks)                                                                        \
  extern "C" __global__ void __launch_bounds__(MOST_THREADS, blocks)                                \
      load_##loads##_##blocks(const Words<16>* data, unsigned batches, unsigned* sums, Lap* laps) { \
    read_batches<loads>(data, batches, sums, laps);                                                 \
  }

// An addition of a constant reads one register, so reading operands is never the limit.
template <int Chains>
__device__ inline void run_chains(int trips, float* totals, Lap* laps) {
  float x[Chains];
#pragma unroll
  for (int chain = 0; chain < Chains; ++chain) x[chain] = threadIdx.x + chain;
  __syncthreads();
  const Stopwatch watch;
#pragma unroll 1
  for (int trip = trips; trip > 0; --trip) {
#pragma unroll
    for (int add = 0; add < TRIP_ADDS; ++add) x[add % Chains] += 1.0f;
  }
  watch.stop(laps + threadIdx.x / 32, threadIdx.x % 32 == 0);  // each warp, since one can run far ahead of another
  float total = 0;
#pragma unroll
  for (float value : x) total += value;
  totals[threadIdx.x] = total;
}

#define ADDS(chains)                                                                                     \
  extern "C" __global__ void __launch_bounds__(1024) add_##chains(int trips, float* totals, Lap* laps) { \
    run_chains<chains>(trips, totals, laps);                                                             \
  }

KERNELS
