// Where each SM sits, and what the side of L2 that it reads costs. Defines: CHAIN, THREADS, VECTORS, PAGE_BYTES.
#include "memory/checksums.cuh"
#include "ptx/barriers.cuh"
#include "ptx/cluster.cuh"
#include "ptx/global_memory.cuh"
#include "stopwatch.cuh"

using Word = Words<4>;
using Vector = Words<16>;

// Each cluster stays for a time of its own, so that later ones find other SMs free.
extern "C" __global__ void sign_in(const unsigned* stay_cycles, unsigned cluster_size, unsigned* sms) {
  cluster_sync();
  const long long due = sm_cycle() + stay_cycles[blockIdx.x / cluster_size];
  while (sm_cycle() < due) {}
  sms[blockIdx.x] = sm_id();
}

// The timing kernels have one thread on each SM: a block takes all the shared memory, and waits for the others.
__device__ inline unsigned own_sm(unsigned* arrivals) {
  grid_sync(arrivals);
  if (sm_id() >= gridDim.x) __trap();
  return sm_id();
}

// A load may hit a copy on the SM's own side, but an atomic goes to the side that the address belongs to.
// Or-ing a word into itself changes nothing, and makes each atomic wait for the last with no instruction between.
__device__ inline unsigned or_into(unsigned* word, unsigned bits) {
  asm volatile("atom.relaxed.gpu.global.or.b32 %0, [%1], %0;" : "+r"(bits) : "l"(word) : "memory");
  return bits;
}

// cycles[sm][i] is the least time of CHAIN atomics on the word at byte offsets[i].
extern "C" __global__ void time_atomics(char* memory, const unsigned* offsets, unsigned count, unsigned* arrivals,
                                        unsigned* cycles, unsigned* sums) {
  constexpr int TRIES = 3;
  const unsigned sm = own_sm(arrivals);
  unsigned sum = 0;
#pragma unroll 1
  for (unsigned n = 0; n < count; ++n) {
    const unsigned i = (n + sm * count / gridDim.x) % count;  // so that SMs seldom meet at one word
    // The thread's index is 0. Without it, the compiler adds code to merge the atomics of a warp.
    unsigned* word = reinterpret_cast<unsigned*>(memory + offsets[i]) + threadIdx.x;
    unsigned bits = or_into(word, 0), least = ~0u;
#pragma unroll 1
    for (int attempt = 0; attempt < TRIES; ++attempt) {
      // Each reading follows the issue of an atomic, which has waited for the one before.
      bits = or_into(word, bits);
      const long long start = sm_cycle();
#pragma unroll
      for (int link = 0; link < CHAIN; ++link) bits = or_into(word, bits);
      least = min(least, unsigned(sm_cycle() - start));
    }
    cycles[sm * count + i] = least;
    sum += bits;
  }
  sums[sm] = sum;
}

// Each SM loads the words at offsets[sm], one after another. `zero` makes each address wait for the last word.
extern "C" __global__ void time_loads(const char* memory, const unsigned* offsets, unsigned count, unsigned zero,
                                      unsigned* arrivals, unsigned* sums, Lap* laps) {
  extern __shared__ volatile unsigned own[];
  const unsigned sm = own_sm(arrivals);
  for (unsigned i = 0; i < count; ++i) own[i] = offsets[sm * count + i];
  unsigned next = own[0], word = 0, sum = 0;
  const Stopwatch watch;
#pragma unroll 1
  for (unsigned i = 0; i < count; ++i) {
    const char* address = memory + (next | (word & zero));
    sum += word;  // the last one, so that the loop's branch need not wait for this load
    next = own[i + 1];
    word = load_cg(reinterpret_cast<const Word*>(address))[0];
  }
  sums[sm] = sum + word;
  watch.stop(laps);
}

// Byte `n` of the half of a page whose offsets have this parity under `mask`. The mask's lowest bit is the one chosen.
__device__ inline unsigned offset_in_half(unsigned n, unsigned mask, unsigned parity) {
  const unsigned chosen = mask & -mask, spread = n + (n & -chosen);
  return spread | ((__popc(spread & mask) ^ parity) & 1 ? chosen : 0);
}

// The blocks on one side share out one half of each page: that whose parity is their side plus the page's bit.
// They must fill the card exactly, so that each side has its `blocks`. `tickets` come back to zero.
extern "C" __global__ void __launch_bounds__(THREADS)
    read_halves(const char* memory, unsigned mask, const unsigned* page_bits, unsigned pages, unsigned passes,
                const unsigned* sm_sides, const unsigned* blocks, unsigned* tickets, unsigned* sums) {
  constexpr unsigned TILE_BYTES = THREADS * VECTORS * sizeof(Vector), PAGE_TILES = PAGE_BYTES / 2 / TILE_BYTES;
  static_assert(PAGE_TILES * TILE_BYTES * 2 == PAGE_BYTES, "half a page is whole tiles");
  __shared__ unsigned rank;
  const unsigned side = sm_sides[sm_id()], team = blocks[side];
  if (threadIdx.x == 0) rank = atomicInc(tickets + side, team - 1);
  __syncthreads();
  unsigned sum = 0;
#pragma unroll 1
  for (unsigned visit = rank; visit < passes * pages * PAGE_TILES; visit += team) {
    const unsigned page = visit / PAGE_TILES % pages, parity = side ^ page_bits[page];
    const char* start = memory + size_t(page) * PAGE_BYTES;
    Vector loaded[VECTORS];
    for (int i = 0; i < VECTORS; ++i) {
      const unsigned n = visit % PAGE_TILES * TILE_BYTES + (i * THREADS + threadIdx.x) * sizeof(Vector);
      loaded[i] = load_cg(reinterpret_cast<const Vector*>(start + offset_in_half(n, mask, parity)));
    }
    for (const Vector& one : loaded) sum += one.sum();
  }
  record_warp_sum(sum, sums);
}
