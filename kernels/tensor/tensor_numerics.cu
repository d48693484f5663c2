// D = A x B + C, where K is that of one instruction. Defines: MMA (a struct of ptx/mma.cuh), or else WGMMA.
#include "generated/wgmma.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared_memory.cuh"
#include "ptx/tma.cuh"

constexpr int ROWS = 64, COLUMNS = 8, K_WORDS = 8;

// Both instructions spread A and D over a warp's registers in the same way. `b` is the block's columns.
__device__ inline void multiply(float (&d)[4], unsigned (&a)[4], const unsigned* b) {
#ifdef WGMMA
  // With no swizzle, the first 16 bytes of every column come first, and then the other 16.
  __shared__ __align__(1024) unsigned tile[2][COLUMNS][K_WORDS / 2];
  const unsigned column = threadIdx.x / K_WORDS, word = threadIdx.x % K_WORDS;
  if (column < COLUMNS) tile[word / 4][column][word % 4] = b[threadIdx.x];
  async_proxy_fence();
  __syncthreads();
  fence_registers(a);
  fence_registers(d);
  wgmma_fence();
  Wgmma::mma(d, a, wgmma_descriptor(shared_address(tile), sizeof tile[0], sizeof tile[0], 0), true);
  wgmma_commit();
  wgmma_wait<0>();
  fence_registers(d);
#else
  const unsigned* own = b + threadIdx.x % 32 / 4 * K_WORDS + threadIdx.x % 4;
  MMA::mma(d, a, {own[0], own[4]}, 0);
#endif
}

// `a` is [row, K], `b` is [column, K], and `c` and `d` are [row, column]. A block takes ROWS x COLUMNS of them.
extern "C" __global__ void __launch_bounds__(128)
    dot_products(const unsigned* a, const unsigned* b, const float* c, float* d) {
  const unsigned row = blockIdx.y * ROWS + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, place = threadIdx.x % 4;
  const auto at = [&](int i) { return ((row + i / 2 * 8) * gridDim.x + blockIdx.x) * COLUMNS + 2 * place + i % 2; };
  unsigned left[4];
  float sums[4];
  for (int i = 0; i < 4; ++i) {
    left[i] = a[(row + i % 2 * 8) * K_WORDS + i / 2 * 4 + place];
    sums[i] = c[at(i)];
  }
  multiply(sums, left, b + blockIdx.x * COLUMNS * K_WORDS);
  for (int i = 0; i < 4; ++i) d[at(i)] = sums[i];
}
