// Epilogues write one warp's 16 rows of a tile. Lane L holds sums[i] of row L / 4 + 8 (i / 2 % 2) and
// column 8 (i / 4) + 2 (L % 4) + i % 2, as wgmma and mma.sync leave them. Each has this interface:
//   write(sums, row, column, row_end, map)  when a tile is summed
//   resume()                                after each step of the next tile
//   finish()                                before the block ends
// The build defines WARP_STAGING_BYTES, CHUNK_BYTES, OUTPUT_MAPS, and SWAPPED if the tile's rows are C's columns.
// Then STORING_WARPS may be 4: a warpgroup stores together, so that each piece of a row of C is 128 bytes and not 32.
// `Ragged` says that a row of C does not end on a multiple of 16 bytes.
#pragma once
#include "gemm/elements.cuh"
#include "ptx/cluster.cuh"
#include "ptx/matrix_fragments.cuh"
#include "ptx/shared_memory.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

constexpr int WARP_ROWS = 16;
constexpr int FIRST_STORE_BARRIER = 8;  // the math has the named barriers below it

struct Output {
  // The first covers the whole 16-byte pieces of each row, and its box is one chunk of StagedEpilogue. Tiles that
  // must not overlap have three more, which end at the last row of tiles (bit 0), the last column (bit 1), or both.
  TensorMap maps[OUTPUT_MAPS];
  void* data;
  long long pitch;  // elements
  int rows, columns;
  const void* bias;  // if FUSED: a value of C's type for each column, on a multiple of 4 bytes; or null for none
};

// Stores from registers, testing each pair against the edges.
template <typename Element, int Columns, bool Ragged>
struct DirectEpilogue {
  const Output& c;
  unsigned staging;  // unused
  int warp, lane;

  __device__ void write(const float (&sums)[Columns / 2], int row, int column, int row_end, int) const {
    using Pair = decltype(Element::pack(0, 0));
    column += 2 * (lane % 4);
    const int columns_left = c.columns - column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own_row = row + lane / 4 + 8 * half;
      if (own_row >= row_end) continue;
      auto* out = static_cast<typename Element::Stored*>(c.data) + own_row * c.pitch + column;
#pragma unroll
      for (int j = 0; j < Columns; j += 8) {
        const float* pair = sums + j / 2 + 2 * half;
        if (j + 1 < columns_left) *reinterpret_cast<Pair*>(out + j) = Element::pack(pair[0], pair[1]);
        if (Ragged && j + 1 == columns_left) out[j] = Element::narrow(pair[0]);
      }
    }
  }

  __device__ void resume() const {}
  __device__ void finish() const {}
};

// Passes chunks of columns through the warp's own shared memory to TMA, which clips them at the edges.
// If `Deferred`, the tile waits in registers and leaves a chunk a step, while the tensor cores are busy again.
template <typename Element, int Columns, bool Ragged, bool Deferred = false>
struct StagedEpilogue {
  static constexpr int ELEMENT_BYTES = sizeof(typename Element::Stored), ROW_BYTES = Columns * ELEMENT_BYTES;
  static constexpr int CHUNKS = (ROW_BYTES + CHUNK_BYTES - 1) / CHUNK_BYTES, CHUNK_WORDS = CHUNK_BYTES / 8;
  static constexpr int CHUNK_COLUMNS = CHUNK_BYTES / ELEMENT_BYTES;
  static constexpr int BUFFER_BYTES = WARP_ROWS * CHUNK_BYTES, ROOM = WARP_STAGING_BYTES / BUFFER_BYTES;
  static constexpr int BUFFERS = ROOM < 4 ? ROOM : 4;

  const Output& c;
  unsigned staging;  // WARP_STAGING_BYTES for each warp, aligned to 1024
  int warp, lane;    // in the block
  unsigned words[ROW_BYTES / 8];
  int held_row, held_column, held_map;
  int next_chunk = CHUNKS;
  unsigned buffer = 0;

  __device__ void write(const float (&sums)[Columns / 2], int row, int column, int, int map) {
    if constexpr (Deferred) flush();
    held_row = row, held_column = column, held_map = map, next_chunk = 0;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
#pragma unroll
      for (int i = chunk * CHUNK_WORDS; i < first_byte(chunk) / 8 + CHUNK_WORDS; ++i) {
        if constexpr (ELEMENT_BYTES == 2) {
          words[i] = Element::pack(sums[2 * i], sums[2 * i + 1]);
        } else {
          words[i] = __float_as_uint(sums[i]);
        }
      }
      if constexpr (!Deferred) store(chunk);
    }
  }

  __device__ void resume() {
    if (!Deferred || next_chunk == CHUNKS) return;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      if (chunk == next_chunk) store(chunk);
    }
    ++next_chunk;
  }

  __device__ void finish() {
    if constexpr (Deferred) flush();
    tma_store_wait_read();
  }

 private:
  // The last chunk may overlap the one before.
  static __device__ int first_byte(int chunk) { return min(chunk * CHUNK_BYTES, ROW_BYTES - CHUNK_BYTES); }

  __device__ __forceinline__ void flush() {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      if (chunk >= next_chunk) store(chunk);
    }
    next_chunk = CHUNKS;
  }

  __device__ void sync() const { STORING_WARPS > 1 ? warpgroup_sync(FIRST_STORE_BARRIER + warp / 4) : __syncwarp(); }

  template <int RowBytes = CHUNK_BYTES>
  static __device__ unsigned swizzled(int row, int byte) {
    const unsigned offset = row * RowBytes + byte;
    return offset ^ (offset >> 3 & (RowBytes - 16));
  }

  __device__ __forceinline__ void store(int chunk) {
    const int member = warp % STORING_WARPS;
    const unsigned target =
        staging + (warp - member) * WARP_STAGING_BYTES + buffer++ % BUFFERS * BUFFER_BYTES * STORING_WARPS;
    const unsigned* own = words + first_byte(chunk) / 8;
    tma_store_wait_read<BUFFERS - 1>();
    sync();
#pragma unroll
    for (int byte = 0; byte < CHUNK_BYTES; byte += 32, own += 4) {
      if constexpr (SWAPPED) {
        const int row = byte / 2 + lane / 16 * 8 + lane % 8;
        const unsigned address = target + swizzled<32 * STORING_WARPS>(row, member * 32 + lane / 8 % 2 * 16);
        byte + 16 < CHUNK_BYTES ? store_matrices_transposed(address, own) : store_two_matrices_transposed(address, own);
      } else if constexpr (ELEMENT_BYTES == 2) {
        store_matrices(target + swizzled(lane % 16, byte + lane / 16 * 16), own);
      } else {
        store_shared<8>(target + swizzled(lane / 4, byte + lane % 4 * 8), {own[0], own[1]});
        store_shared<8>(target + swizzled(lane / 4 + 8, byte + lane % 4 * 8), {own[2], own[3]});
      }
    }
    async_proxy_fence();
    sync();
    const int column = held_column + first_byte(chunk) / ELEMENT_BYTES, mapped = c.columns & -(16 / ELEMENT_BYTES);
    if (member == 0 && elect_one()) {
      const TensorMap& map = c.maps[OUTPUT_MAPS > 1 ? held_map : 0];
      if (SWAPPED) tma_store_2d(map, held_row, column, target);
      if (!SWAPPED && (!Ragged || column < mapped)) tma_store_2d(map, column, held_row, target);
      tma_store_commit();
    }
    if (Ragged && unsigned(mapped - column) < CHUNK_COLUMNS) store_row_ends(target, column, mapped);
  }

  // TMA would write on to the end of the 16 bytes in which a row ends.
  __device__ void store_row_ends(unsigned chunk, int column, int mapped) const {
    using Stored = typename Element::Stored;
    if (lane >= WARP_ROWS || held_row + lane >= c.rows) return;
    const unsigned piece = chunk + swizzled(lane, (mapped - column) * ELEMENT_BYTES);
    const auto* in = static_cast<Stored*>(__cvta_shared_to_generic(piece));
    Stored* out = static_cast<Stored*>(c.data) + (held_row + lane) * c.pitch + mapped;
#pragma unroll 1
    for (int i = 0; i < c.columns - mapped; ++i) out[i] = in[i];
  }
};

template <typename Element, int Columns, bool Ragged>
using DeferredEpilogue = StagedEpilogue<Element, Columns, Ragged, true>;

// A map cannot clip at the end of a group, so the one warp whose rows cross it stores from registers.
template <typename Element, int Columns, bool Ragged>
struct GroupedEpilogue : StagedEpilogue<Element, Columns, Ragged> {
  __device__ GroupedEpilogue(const Output& c, unsigned staging, int warp, int lane)
      : StagedEpilogue<Element, Columns, Ragged>{c, staging, warp, lane} {}

  __device__ void write(const float (&sums)[Columns / 2], int row, int column, int row_end, int map) {
    if (row + WARP_ROWS <= row_end) {
      StagedEpilogue<Element, Columns, Ragged>::write(sums, row, column, row_end, map);
    } else {
      DirectEpilogue<Element, Columns, Ragged>{this->c, 0, 0, this->lane}.write(sums, row, column, row_end, map);
    }
  }
};
