// The harness's own kernels. None of them runs inside a timed span.
#include "ptx/special_registers.cuh"

extern "C" __global__ void stamp_clock(longlong2* by_sm) { by_sm[sm_id()] = {sm_cycle(), global_ns()}; }

// Launched in several waves, it changes the order in which the card hands later blocks to its SMs.
extern "C" __global__ void shuffle_sms() {}

// One thread reads the card's clock in a loop. A jump in it is time that the card gave to another process.
extern "C" __global__ void watch_for_gaps(long long duration_ns, long long least_gap_ns, long long* watched_lost_gaps) {
  const long long start = global_ns();
  long long last = start, lost = 0, gaps = 0;
  while (last - start < duration_ns) {
    const long long now = global_ns();
    if (now - last >= least_gap_ns) lost += now - last, ++gaps;
    last = now;
  }
  watched_lost_gaps[0] = last - start, watched_lost_gaps[1] = lost, watched_lost_gaps[2] = gaps;
}

extern "C" __global__ void flush_l2(uint4* zeros, size_t count) {
  unsigned seen = 0;
#pragma unroll 4
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const uint4 line = __ldcg(zeros + i);
    seen |= line.x | line.y | line.z | line.w;
  }
  if (seen) zeros->x = seen;  // never true, but the compiler must keep the loads
}

// SplitMix64 of each word's index.
extern "C" __global__ void fill_random(unsigned* words, size_t count, unsigned long long seed) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    unsigned long long z = seed + i * 0x9E3779B97F4A7C15ull;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ z >> 27) * 0x94D049BB133111EBull;
    words[i] = z >> 32;
  }
}
