// FP8's block scales: one for each 1 x 128 of the tokens, and for each 128 x 128 of the weights.
// A piece is 128 of K, so its sums need one scale for each token and each block. TMA brings those with the stage.
#pragma once
#include "gemm/sm90/producer.cuh"

// Each is FP32, with a row for each piece.
struct ScaleMaps {
  TensorMap tokens, weights;
};

// Where the scales of one stage lie in shared memory, and which of them a thread's sums take.
struct StageScales {
  static constexpr int BLOCK = 128, TOKENS = SWAPPED ? TILE_N : TILE_M;
  // A load starts on a multiple of 16 bytes, and so up to 3 blocks before the tile's, which are 3 at most.
  static constexpr int LOADED_BLOCKS = 8;
  static constexpr int TOKENS_AT = 128, BYTES = TOKENS_AT + DEPTH * 4 * TOKENS;
  static_assert(DEPTH * 4 * LOADED_BLOCKS <= TOKENS_AT, "the weights' scales fit");

  unsigned address;
  int row, column;  // the tile's corner

  // By the producer's thread. The host counts these among the stage's loaded bytes.
  __device__ void load(const ScaleMaps& maps, int step, unsigned barrier) const {
    tma_load_2d(address, maps.weights, first_weight() / (4 * BLOCK) * 4, step * DEPTH, barrier);
    tma_load_2d(address + TOKENS_AT, maps.tokens, SWAPPED ? column : row, step * DEPTH, barrier);
  }

  // The products of the two scales, for one wgmma.
  template <int Columns>
  struct Factors {
    // Unswapped, the columns of a run lie in one block of the weights, as a warp's 16 rows do when swapped.
    static constexpr int RUN = SWAPPED ? 8 : (Columns | BLOCK) & -(Columns | BLOCK);
    float of_runs[2 * Columns / RUN];

    // epilogue.cuh says which sums a lane has.
    __device__ float of_sum(int i) const { return of_runs[2 * i / RUN * 2 + (SWAPPED ? i : i / 2) % 2]; }
  };

  // The wgmma starts at the tile's column `first`.
  template <int Columns>
  __device__ Factors<Columns> factors(int piece, int first, int warp, int lane) const {
    const float* all = static_cast<const float*>(__cvta_shared_to_generic(address));
    const float *weights = all + piece * LOADED_BLOCKS, *tokens = all + TOKENS_AT / 4 + piece * TOKENS;
    Factors<Columns> found;
#pragma unroll
    for (int i = 0; i < Columns / found.RUN; ++i) {
      const int within = SWAPPED ? 16 * warp : first + i * found.RUN;
      const float weight = weights[(first_weight() % (4 * BLOCK) + within) / BLOCK];
      const float2 pair = SWAPPED ? reinterpret_cast<const float2*>(tokens + first)[4 * i + lane % 4]
                                  : float2{tokens[16 * warp + lane / 4], tokens[16 * warp + lane / 4 + 8]};
      found.of_runs[2 * i] = weight * pair.x, found.of_runs[2 * i + 1] = weight * pair.y;
    }
    return found;
  }

 private:
  __device__ unsigned first_weight() const { return SWAPPED ? row : column; }
};
