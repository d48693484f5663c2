// Writes with one kind of store, and reads back. Defines: STORE, THREADS, VECTORS, GATHERED, LINKS.
#include "memory/tiles.cuh"

// A block for each tile, and a row of blocks for each pass.
extern "C" __global__ void __launch_bounds__(THREADS) write(Vector* out, unsigned key) {
  const size_t own = size_t(blockIdx.x) * TILE + threadIdx.x;
  for (int i = 0; i < VECTORS; ++i) STORE(out + own + i * THREADS, pattern_at(own + i * THREADS, key));
}

// One store for GATHERED loads.
extern "C" __global__ void __launch_bounds__(THREADS) gather(const Vector* data, Vector* out) {
  Vector total = {};
#pragma unroll
  for (int i = 0; i < GATHERED; ++i) {
    Vector loaded = load_ldg(data + (size_t(blockIdx.x) * GATHERED + i) * THREADS + threadIdx.x);
    for (int w = 0; w < 4; ++w) total[w] += loaded[w];
  }
  STORE(out + size_t(blockIdx.x) * THREADS + threadIdx.x, total);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    read(const Vector* data, unsigned tiles, unsigned* sums, Lap* laps) {
  record_warp_sum(sum_tiles_timed<load_cg>(data, tiles, laps), sums);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    read_last_use(const Vector* data, unsigned tiles, unsigned* sums, Lap* laps) {
  record_warp_sum(sum_tiles_timed<load_lu>(data, tiles, laps), sums);
}

// If it `writes`, the block fills LINKS lines with pointers. Then one thread follows them, meeting each line once.
extern "C" __global__ void __launch_bounds__(THREADS)
    write_then_chase(const unsigned* next_line, Vector* lines, int writes, unsigned* last, Lap* laps) {
  constexpr unsigned PER_LINE = 128 / sizeof(Vector);
  static_assert(LINKS * PER_LINE == THREADS, "each thread stores one vector");
  const size_t next = reinterpret_cast<size_t>(lines + next_line[threadIdx.x / PER_LINE] * PER_LINE);
  if (writes) STORE(lines + threadIdx.x, Vector{unsigned(next), unsigned(next >> 32)});
  __syncthreads();
  if (threadIdx.x) return;
  const Vector* line = lines;
  const Stopwatch watch;
#pragma unroll
  for (int i = 1; i < LINKS; ++i) line = load_pointer(line);
  *last = (line - lines) / PER_LINE;
  watch.stop(laps);
}
