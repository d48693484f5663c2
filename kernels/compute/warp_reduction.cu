// Ways to give every lane the sum of a warp's 32 values. Defines: SUMS_PER_TRIP, and KERNELS, which names the macro
// below for each kernel wanted.
#include "stopwatch.cuh"

using u32 = unsigned;
using f32 = float;

// Each takes `Chains` independent sums at once, and has 32 words of shared memory for each.
template <class T, int Chains>
__device__ inline void shuffle(T (&x)[Chains], T (*)[32]) {
#pragma unroll
  for (int distance = 16; distance; distance /= 2) {
    for (T& value : x) value += __shfl_xor_sync(~0u, value, distance);
  }
}

template <class T, int Chains>
__device__ inline void redux(T (&x)[Chains], T (*)[32]) {
  for (T& value : x) value = __reduce_add_sync(~0u, value);
}

template <class T, int Chains>
__device__ inline void shared(T (&x)[Chains], T (*words)[32]) {
  const unsigned lane = threadIdx.x % 32;
#pragma unroll
  for (int distance = 16; distance; distance /= 2) {
    for (int chain = 0; chain < Chains; ++chain) words[chain][lane] = x[chain];
    __syncwarp();
    for (int chain = 0; chain < Chains; ++chain) x[chain] += words[chain][lane ^ distance];
    __syncwarp();
  }
}

template <class T, int Chains>
__device__ inline void atomic(T (&x)[Chains], T (*words)[32]) {
  for (int chain = 0; chain < Chains; ++chain) words[chain][threadIdx.x % 32] = 0;
  __syncwarp();
  for (int chain = 0; chain < Chains; ++chain) atomicAdd(words[chain], x[chain]);
  __syncwarp();
  for (int chain = 0; chain < Chains; ++chain) x[chain] = words[chain][0];
  __syncwarp();
}

// One instruction makes a lane's next value from the last sum: the mean, plus its own number.
template <class T, int Chains, class Sum>
__device__ inline void sum_repeatedly(const T* inputs, int trips, T* totals, Lap* laps, Sum sum) {
  __shared__ T words[32][Chains][32];
  const unsigned thread = threadIdx.x;
  T own[Chains], x[Chains];
  for (int chain = 0; chain < Chains; ++chain) x[chain] = own[chain] = inputs[chain * blockDim.x + thread];
  __syncthreads();
  const Stopwatch watch;
#pragma unroll 1
  for (int trip = trips; trip > 0; --trip) {
#pragma unroll
    for (int step = 0; step < SUMS_PER_TRIP / Chains; ++step) {
      sum(x, words[thread / 32]);
      for (int chain = 0; chain < Chains; ++chain) x[chain] = x[chain] / 32 + own[chain];
    }
  }
  watch.stop(laps + threadIdx.x / 32, threadIdx.x % 32 == 0);  // each warp, since one can run far ahead of another
  for (int chain = 0; chain < Chains; ++chain) totals[chain * blockDim.x + thread] = x[chain];
}

#define SUMS(way, T, chains)                                                                            \
  extern "C" __global__ void __launch_bounds__(1024, 1)                                                 \
      way##_##T##_##chains(const T* inputs, int trips, T* totals, Lap* laps) {                          \
    sum_repeatedly<T, chains>(inputs, trips, totals, laps, [](auto& x, auto words) { way(x, words); }); \
  }

KERNELS
