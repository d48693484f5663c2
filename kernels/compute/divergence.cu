// On each trip a thread takes one of several paths of FMAs. Defines: KERNELS, which names the macro below for each
// kernel wanted.
#include "ptx/arithmetic.cuh"
#include "stopwatch.cuh"

// Written in PTX, since the compiler would merge paths that differ only in a constant.
template <int Path, int Length>
__device__ inline float follow(float x, float one) {
#pragma unroll
  for (int step = 0; step < Length; ++step) F32::fma(x, one, Path + 1);
  return x;
}

template <int Paths, int Length, int First = 0>
__device__ inline float branch(unsigned path, float x, float one) {
  if constexpr (Paths == 1) {
    return follow<First, Length>(x, one);
  } else {
    if (path & Paths / 2) return branch<Paths / 2, Length, First + Paths / 2>(path, x, one);
    return branch<Paths / 2, Length, First>(path, x, one);
  }
}

template <int Paths, int Length>
__device__ inline float select(unsigned path, float x, float one) {
  static_assert(Paths == 2);
  const float first = follow<0, Length>(x, one), second = follow<1, Length>(x, one);
  return path & 1 ? second : first;
}

// A thread moves on to another path with each trip, so that the choice cannot be taken out of the loop.
template <float Choose(unsigned, float, float)>
__device__ inline void choose_repeatedly(const unsigned* offsets, float one, int trips, float* totals, Lap* laps) {
  const unsigned offset = offsets[threadIdx.x];
  float x = offset;
  __syncthreads();
  const Stopwatch watch;
#pragma unroll 1
  for (int trip = trips; trip > 0; --trip) x = Choose(offset ^ trip, x, one);
  watch.stop(laps + threadIdx.x / 32, threadIdx.x % 32 == 0);  // each warp, since one can run far ahead of another
  totals[threadIdx.x] = x;
}

#define PATHS(form, paths, length)                                                                         \
  extern "C" __global__ void __launch_bounds__(1024)                                                       \
      form##_##paths##_##length(const unsigned* offsets, float one, int trips, float* totals, Lap* laps) { \
    choose_repeatedly<form<paths, length>>(offsets, one, trips, totals, laps);                             \
  }

KERNELS
