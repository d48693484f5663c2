// Independent chains of one instruction. Defines: FORMAT, OP, CHAINS, STEPS (a chain, a trip).
#include "ptx/arithmetic.cuh"
#include "stopwatch.cuh"

using Bits = FORMAT::Bits;

// The inputs have a row of 32 lanes for a, one for b, and one for each chain's start. `own` is this lane's a.
__device__ inline void run_chains(const Bits* own, Bits a, Bits b, int trips, Bits* out, Lap* laps) {
  Bits x[CHAINS];
  for (int chain = 0; chain < CHAINS; ++chain) x[chain] = own[32 * (2 + chain)];
  const Stopwatch watch;
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
      for (Bits& value : x) FORMAT::OP(value, a, b);
    }
  }
  watch.stop(laps);
  const unsigned warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  for (int chain = 0; chain < CHAINS; ++chain) out[(warp * CHAINS + chain) * 32 + threadIdx.x % 32] = x[chain];
}

extern "C" __global__ void __launch_bounds__(1024) chains(const Bits* inputs, int trips, Bits* out, Lap* laps) {
  const Bits* own = inputs + threadIdx.x % 32;
  // Three different 64-bit operands are more than the register file feeds at full rate.
  const Bits a = own[0], b = sizeof(Bits) == 8 ? a : own[32];
  run_chains(own, a, b, trips, out, laps);
}

#ifdef ADDEND
// A literal takes none of the register file's reads.
extern "C" __global__ void __launch_bounds__(1024) constant_chains(const Bits* inputs, int trips, Bits* out, Lap* laps) {
  const Bits* own = inputs + threadIdx.x % 32;
  run_chains(own, own[0], ADDEND, trips, out, laps);
}
#endif
