// Adds a bias to one warp's whole sums, and applies the activation.
#pragma once
#include "gemm/sm90/activations.cuh"
#include "gemm/sm90/epilogue.cuh"
#include "ptx/global_memory.cuh"

// The loads leave before a tile's first step, and so have arrived by its last. To need few registers meanwhile, each
// lane holds one pair of every 64 values, and hands it to the lanes that need it.
// They bypass L1: an independent launch has no wait that would rid it of lines which earlier kernels left.
template <typename Element, typename Activation>
struct Bias {
  static_assert(sizeof(typename Element::Stored) == 2, "a word is a pair of values");
  static constexpr int WORDS = SWAPPED ? ROW_BLOCKS : (STORED_N + 63) / 64, APART = SWAPPED ? TILE_M / ROW_BLOCKS : 64;
  unsigned pairs[WORDS];

  // `row` and `column` are the corner of the warp's sums. With an odd N, the last pair's second half is never stored.
  __device__ Bias(const Output& c, int row, int column, int lane) {
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      const int index = (SWAPPED ? row : column) + i * APART + 2 * lane;
      pairs[i] = c.bias && index < c.columns ? load_cg(static_cast<const Words<4>*>(c.bias) + index / 2)[0] : 0;
    }
  }

  // To one block of rows, by the whole warp. epilogue.cuh says which sums a lane has.
  __device__ void apply(float (&sums)[STORED_N / 2], int block, int lane) const {
    if constexpr (SWAPPED) {
      const unsigned shift = lane / 4 % 2 * 16;
      const float of_rows[] = {Element::widen(__shfl_sync(~0u, pairs[block], lane / 8) >> shift),
                               Element::widen(__shfl_sync(~0u, pairs[block], lane / 8 + 4) >> shift)};
#pragma unroll
      for (int i = 0; i < STORED_N / 2; ++i) sums[i] = Activation::of(sums[i] + of_rows[i / 2 % 2]);
    } else {
#pragma unroll
      for (int first = 0; first < STORED_N / 2; first += 4) {
        const unsigned pair = __shfl_sync(~0u, pairs[first / 32], first % 32 + lane % 4);
        const float of_columns[] = {Element::widen(pair), Element::widen(pair >> 16)};
#pragma unroll
        for (int i = first; i < first + 4; ++i) sums[i] = Activation::of(sums[i] + of_columns[i % 2]);
      }
    }
  }
};
