// Multiplies one stage on Hopper's tensor cores. Each warpgroup takes ROW_BLOCKS blocks of 64 rows of the tile.
#pragma once
#include "gemm/sm90/block_scales.cuh"
#include "gemm/sm90/work.cuh"
#include "wgmma_instruction.cuh"

constexpr int GROUPS = TILE_M / Wgmma::M / ROW_BLOCKS;

// One piece of a stage, from the tile's column `first` on. Sums that are too many for one wgmma are further row blocks,
// or else further columns. May signal a barrier when one slice of K is left to issue.
template <int Count>
__device__ __forceinline__ void multiply_piece(float (&sums)[Count], const Stages& stages, int stage, int piece,
                                               int first, int warp, bool accumulate, bool signals = false,
                                               int barrier = 0) {
  using Part = float[Wgmma::ACCUMULATORS];
  constexpr int A_APART = ROW_BLOCKS > 1 ? GROUPS * Wgmma::M : 0, B_APART = ROW_BLOCKS > 1 ? 0 : Wgmma::N;
  const auto ring = wgmma_descriptor(stages.first, 16, 8 * PIECE_BYTES, PIECE_BYTES);
  const auto start = advance_descriptor(ring, stage * stages.bytes);
  const auto a = advance_descriptor(start, stages.a_at(piece) + (GROUPS > 1 ? warp / 4u : 0) * Wgmma::M * PIECE_BYTES);
  const auto b = advance_descriptor(start, stages.b_at(piece) + first * PIECE_BYTES);
#pragma unroll
  for (int byte = 0; byte < PIECE_BYTES; byte += 32) {
    if (signals && byte + 32 == PIECE_BYTES) warpgroup_signal(barrier);
#pragma unroll
    for (int i = 0; i < Count / Wgmma::ACCUMULATORS; ++i) {
      Wgmma::mma(reinterpret_cast<Part*>(sums)[i], advance_descriptor(a, i * A_APART * PIECE_BYTES + byte),
                 advance_descriptor(b, i * B_APART * PIECE_BYTES + byte), accumulate || byte);
    }
  }
}

#if INPUT_BYTES > 1
struct Math {
  float sums[ROW_BLOCKS * TILE_N / 2];

  __device__ void init(int, int) const {}

  // The first wgmma ignores the sums. But where they have no value, ptxas 12.8 makes each wgmma wait for the last.
  __device__ void begin_tile() {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS * TILE_N / 2; ++i) sums[i] = 0;
    fence_registers(sums);
#endif
  }

  __device__ void start(const Stages& stages, int stage, const Item&, int warp, int, bool accumulate) {
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < DEPTH; ++i) multiply_piece(sums, stages, stage, i, 0, warp, accumulate || i);
    wgmma_commit();
  }

  // Waits until only the newest `Pending` stages are still being read.
  template <int Pending>
  __device__ void wait() {
    wgmma_wait<Pending>();
    if constexpr (Pending == 0) fence_registers(sums);
  }
};
#else
// An FP8 wgmma sums with fewer bits than FP32 has, so each piece is summed afresh and then added in FP32.
// A tile that is too wide for both sets of registers takes several turns.
struct Math {
  // Warpgroups that multiply together then add together, with the tensor cores idle. A queue keeps them apart. It pays
  // for three wide warpgroups and for ping-pong teams; one pair alone is faster without it.
  static constexpr bool QUEUED = GROUPS == 3 ? Wgmma::N >= 96 : GROUPS == 2 && TEAMS == 2 && Wgmma::N >= 64;
  float sums[TILE_N / 2];
  int own_barrier, next_barrier;

  __device__ void init(int team, int warp) {
    own_barrier = 1 + team * GROUPS + warp / 4, next_barrier = 1 + team * GROUPS + (warp / 4 + 1) % GROUPS;
    if (QUEUED && warp / 4 == GROUPS - 1) warpgroup_signal(next_barrier);
  }

  // Not in `start`, where ptxas would make it a select for every sum in every step. A range-for can become a memset,
  // which moves the sums to local memory.
  __device__ void begin_tile() {
#pragma unroll
    for (int i = 0; i < TILE_N / 2; ++i) sums[i] = 0;
  }

  __device__ void start(const Stages& stages, int stage, const Item& item, int warp, int lane, bool) {
#pragma unroll
    for (int turn = 0; turn < DEPTH * TILE_N / Wgmma::N; ++turn) {
      const int piece = turn * Wgmma::N / TILE_N, column = turn * Wgmma::N % TILE_N;
      float part[Wgmma::ACCUMULATORS];
      if (QUEUED) warpgroup_await(own_barrier, turn);
      wgmma_fence();
      multiply_piece(part, stages, stage, piece, column, warp, false, QUEUED, next_barrier);
      wgmma_commit();
#if SCALED
      const StageScales scales{stages.first + stage * stages.bytes, item.row, item.column};
      auto factors = scales.factors<Wgmma::N>(piece, column, warp, lane);
      fence_registers(factors.of_runs);  // they are worked out while the tensor cores are busy
#endif
      wgmma_wait<0>();
      fence_registers(part);
#pragma unroll
      for (int i = 0; i < Wgmma::ACCUMULATORS; ++i) {
#if SCALED
        sums[column / 2 + i] = fmaf(part[i], factors.of_sum(i), sums[column / 2 + i]);
#else
        sums[column / 2 + i] += part[i];
#endif
      }
      fence_registers(sums);
    }
    if (SCALED) __syncwarp();  // one lane frees the stage, whose scales they all read
  }

  template <int Pending>
  __device__ void wait() const {}
};
#endif
