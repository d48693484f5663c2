// Chains of fp32 FMAs that differ in where their operands come from. Defines: TRIP_FMAS, and KERNELS, which names the
// macro below for each kernel wanted.

enum class Operands { constant, shared, own, both_banks, one_bank, alternating };

// `inputs` has a row of 32 lanes for each quad. A 128-bit load fills four consecutive registers, so x and z lie in one
// bank, and y and w in the other.
template <Operands From, int Chains>
__device__ inline void run_chains(const float4* inputs, float c, int trips, float* totals) {
  // The compiler moves a value to a better bank between two steps of a trip, but not between trips.
  constexpr bool PINNED = From >= Operands::both_banks;
  constexpr int QUADS = From == Operands::alternating ? Chains / 2 : Chains, STEPS = PINNED ? 1 : TRIP_FMAS / Chains;
  float4 quads[QUADS];
#pragma unroll
  for (int i = 0; i < QUADS; ++i) quads[i] = inputs[32 * i + threadIdx.x % 32];
#pragma unroll 1
  for (int trip = trips; trip > 0; --trip) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
      for (float4& q : quads) {
        if constexpr (From == Operands::constant) q.x = fmaf(q.x, quads[0].y, c);
        if constexpr (From == Operands::shared) q.x = fmaf(q.x, quads[0].y, quads[0].z);
        if constexpr (From == Operands::own) q.x = fmaf(q.x, q.y, q.z);
        if constexpr (From == Operands::both_banks) q.x = fmaf(q.x, q.y, c);
        if constexpr (From == Operands::one_bank) q.x = fmaf(q.x, q.z, c);
        if constexpr (From == Operands::alternating) q.x = fmaf(q.x, q.z, c), q.y = fmaf(q.y, q.w, c);
      }
    }
  }
  float total = 0;
#pragma unroll
  for (const float4& q : quads) total += q.x + q.y + q.z + q.w;
  totals[blockIdx.x * blockDim.x + threadIdx.x] = total;
}

#define CHAINS(from, chains, threads)                                            \
  extern "C" __global__ void __launch_bounds__(threads, 1)                       \
      from##_##chains(const float4* inputs, float c, int trips, float* totals) { \
    run_chains<Operands::from, chains>(inputs, c, trips, totals);                \
  }

KERNELS
