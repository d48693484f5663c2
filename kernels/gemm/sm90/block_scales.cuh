// FP8's block scales: one for each 1 x 128 of the tokens, and for each 128 x 128 of the weights. Never run on a card.
// A step is 128 of K, so its sums need one scale for each token and each block. TMA brings those with the stage.
#pragma once
#include "gemm/sm90/producer.cuh"

// Each is FP32, with a row for each step.
struct ScaleMaps {
  TensorMap tokens, weights;
};

// Where the scales of one stage lie in shared memory, and which of them a thread's sums take.
struct StageScales {
  static constexpr int BLOCK = 128, TOKENS = SWAPPED ? TILE_N : TILE_M;
  // A load starts on a multiple of 16 bytes, and so up to 3 blocks before the tile's, which are 3 at most.
  static constexpr int LOADED_BLOCKS = 8;
  static constexpr int TOKENS_AT = 128, BYTES = TOKENS_AT + (4 * TOKENS + 127) / 128 * 128;

  unsigned address;
  int row, column;  // the tile's corner

  // By the producer's thread. The host counts these among the stage's loaded bytes.
  __device__ void load(const ScaleMaps& maps, int step, unsigned barrier) const {
    tma_load_2d(address, maps.weights, first_weight() / (4 * BLOCK) * 4, step, barrier);
    tma_load_2d(address + TOKENS_AT, maps.tokens, SWAPPED ? column : row, step, barrier);
  }

  // The products of the two scales, for one wgmma.
  template <int Columns>
  struct Factors {
    float of_tokens[SWAPPED ? Columns / 4 : 2];

    // epilogue.cuh says which sums a lane has.
    __device__ float of_sum(int i) const { return of_tokens[SWAPPED ? i / 4 * 2 + i % 2 : i / 2 % 2]; }
  };

  // The wgmma starts at the tile's column `first`.
  template <int Columns>
  __device__ Factors<Columns> factors(int first, int warp, int lane) const {
    static_assert(SWAPPED || BLOCK % Columns == 0, "a wgmma's weights lie in one block, as a warp's 16 rows always do");
    const float* weights = static_cast<const float*>(__cvta_shared_to_generic(address));
    const float* tokens = weights + TOKENS_AT / 4;
    const float weight = weights[(first_weight() % (4 * BLOCK) + (SWAPPED ? 16 * warp : first)) / BLOCK];
    Factors<Columns> found;
    if constexpr (SWAPPED) {
#pragma unroll
      for (int i = 0; i < Columns / 8; ++i) {
        const float2 pair = reinterpret_cast<const float2*>(tokens + first)[4 * i + lane % 4];
        found.of_tokens[2 * i] = weight * pair.x, found.of_tokens[2 * i + 1] = weight * pair.y;
      }
    } else {
      found = {weight * tokens[16 * warp + lane / 4], weight * tokens[16 * warp + lane / 4 + 8]};
    }
    return found;
  }

 private:
  __device__ unsigned first_weight() const { return SWAPPED ? row : column; }
};
