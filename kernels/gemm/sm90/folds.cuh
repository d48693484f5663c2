// A folded tile splits K within one block, for a few tokens. Its rows are FOLDS neighbouring pieces of K, one below
// another, of a few rows of the weights. Its columns are the same pieces of all the tokens. Only the product of a piece
// with itself counts, and those are added up here.
#pragma once
#include "gemm/sm90/activations.cuh"
#include "gemm/sm90/epilogue.cuh"

// By the one warpgroup. Each lane takes a row of the weights, and each warp every fourth token.
template <typename Element, typename Activation>
struct FoldedStore {
  using Stored = typename Element::Stored;
  static constexpr int ROWS = TILE_M / FOLDS;
  static constexpr int PITCH = TILE_M + 4, BYTES = TILE_N * PITCH * 4;  // the sums, by columns and free of conflicts
  const Output& c;
  int column;
  bool is_stored;
  Stored bias = {};

  // The bias is loaded before the tile's first step, and volatile so that it stays after the wait for the last launch.
  __device__ FoldedStore(const Output& c, int row, int lane)
      : c(c), column(row + lane), is_stored(lane < ROWS && column < c.columns) {
    if (FUSED && c.bias && is_stored) bias = static_cast<const volatile Stored*>(c.bias)[column];
  }

  // epilogue.cuh says which sums a lane has.
  __device__ void write(const float (&sums)[TILE_N / 2], unsigned room, int warp, int lane) const {
    float* all = static_cast<float*>(__cvta_shared_to_generic(room));
    float* own = all + 2 * (lane % 4) * PITCH + WARP_ROWS * warp + lane / 4;
#pragma unroll
    for (int i = 0; i < TILE_N / 2; ++i) own[(i / 4 * 8 + i % 2) * PITCH + i / 2 % 2 * 8] = sums[i];
    warpgroup_sync(FIRST_STORE_BARRIER);
#pragma unroll 1
    for (int token = warp; token < c.rows && is_stored; token += 4) {
      float sum = 0;
#pragma unroll
      for (int fold = 0; fold < FOLDS; ++fold) sum += all[(fold * c.rows + token) * PITCH + fold * ROWS + lane];
      if (FUSED) sum = Activation::of(sum + Element::widen(bias));
      static_cast<Stored*>(c.data)[token * c.pitch + column] = Element::narrow(sum);
    }
    warpgroup_sync(FIRST_STORE_BARRIER);
  }
};
