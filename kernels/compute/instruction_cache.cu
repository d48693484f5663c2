// A loop of additions whose length is chosen at run time, since long code is slow to compile. Defines: FIRST_SPARE and
// SPARE, the instructions that the first and each later segment leave for the loop's own, and KERNELS, which names the
// macro below for each kernel wanted.
#include "stopwatch.cuh"

// Each addition reads one register, and four chains cover its latency, so only fetching can hold a warp back.
template <int Count>
__device__ inline void add_ones(float (&x)[4]) {
#pragma unroll
  for (int add = 0; add < Count; ++add) x[add % 4] += 1.0f;
}

template <int Segments, int Instructions>
__device__ inline void run_loop(int segments, int trips, float* totals, Lap* laps) {
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  const float lane = thread % 32;
  float x[4] = {lane, lane + 1, lane + 2, lane + 3};
  // The first pass is one trip that fills the caches, and the second overwrites its lap.
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    int left = pass ? trips : 1;
    __syncthreads();
    const Stopwatch watch;
#pragma unroll 1
    do {
      asm volatile("" : "+r"(segments));  // or the compiler makes a second loop for one segment
      add_ones<Instructions - FIRST_SPARE>(x);
#pragma unroll
      for (int segment = 1; segment < Segments; ++segment) {
        if (segment == segments) break;
        add_ones<Instructions - SPARE>(x);
      }
    } while (--left);
    watch.stop(laps + thread / 32, thread % 32 == 0);  // each warp, since one can run far ahead of another
  }
  totals[thread] = x[0] + x[1] + x[2] + x[3];
}

#define LOOP(most, instructions)                                                        \
  extern "C" __global__ void __launch_bounds__(1024)                                    \
      loop_##most##_##instructions(int segments, int trips, float* totals, Lap* laps) { \
    run_loop<most, instructions>(segments, trips, totals, laps);                        \
  }

KERNELS
