// Multiplies one stage of BF16 with mma.sync, for cards that have TMA but no wgmma. Each warp takes 16 rows.
#pragma once
#include "gemm/sm90/work.cuh"
#include "ptx/matrix_fragments.cuh"

struct Math {
  float sums[TILE_N / 2];

  __device__ void init(int, int) const {}

  __device__ void begin_tile() {
#pragma unroll
    for (float& sum : sums) sum = 0;
  }

  __device__ void start(const Stages& stages, int stage, const Item&, int warp, int lane, bool) {
    static_assert(DEPTH == 1, "a stage is one piece");
    const unsigned start = stages.first + stage * stages.bytes, a = start + stages.a_at(0), b = start + stages.b_at(0);
#pragma unroll
    for (int unit = 0; unit < PIECE_BYTES / 16; unit += 2) {
      unsigned a_words[4], b_words[4];
      load_matrices(a_words, a + swizzled(16 * warp + lane % 16, unit + lane / 16));
#pragma unroll
      for (int column = 0; column < TILE_N; column += 16) {
        load_matrices(b_words, b + swizzled(column + lane / 16 * 8 + lane % 8, unit + lane / 8 % 2));
        multiply(sums + column / 2, a_words, b_words);
        multiply(sums + column / 2 + 4, a_words, b_words + 2);
      }
    }
  }

  template <int Pending>
  __device__ void wait() const {
    __syncwarp();
  }

 private:
  static __device__ unsigned swizzled(int row, int unit) { return row * PIECE_BYTES + 16 * (unit ^ row % 8); }

  static __device__ void multiply(float* d, const unsigned* a, const unsigned* b) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
};
