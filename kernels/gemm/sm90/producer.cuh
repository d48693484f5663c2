// Fills pipeline stages by TMA. A stage holds rows of A, then rows of B, each 128 bytes of K long.
#pragma once
#include "gemm/pipeline.cuh"
#include "ptx/eviction_policy.cuh"
#include "ptx/tma.cuh"

constexpr int STAGE_ROW_BYTES = 128, MOST_BOX_ROWS = 256;

struct Stages {
  unsigned first;      // aligned to 1024
  int a_rows, b_rows;  // multiples of 8
  int loaded_bytes;    // of each stage: rows that a matrix lacks are not loaded

  __device__ constexpr int bytes() const { return (a_rows + b_rows) * STAGE_ROW_BYTES; }
  __device__ unsigned a(int stage) const { return first + stage * bytes(); }
  __device__ unsigned b(int stage) const { return a(stage) + a_rows * STAGE_ROW_BYTES; }
};

// A block's place in a patch of Rows x Columns tiles. If `Stacked`, the cluster has a patch for each part of K.
template <int Rows, int Columns, bool Stacked>
struct ClusterPlace {
  static constexpr int ROWS = Rows, COLUMNS = Columns, BLOCKS = Rows * Columns;
  static constexpr int FILLERS = Rows + Columns - 1;  // of one block's stage: its row and its column
  unsigned rank;

  __device__ int row() const { return rank % Rows; }
  __device__ int column() const { return rank / Rows % Columns; }
  __device__ int first_rank() const { return Stacked ? rank / BLOCKS * BLOCKS : 0; }
  __device__ unsigned short same_column() const { return ((1 << Rows) - 1) << first_rank() + column() * Rows; }
  __device__ unsigned short same_row() const { return ((1 << BLOCKS) - 1) / ((1 << Rows) - 1) << first_rank() + row(); }

  // A warpgroup's wgmmas end together, so each filler of the stage need hear from only one of its warps.
  __device__ void release_by_warpgroup(unsigned empty, int warp, int lane) const {
    const int other = 4 * lane + warp % 4;
    if (other < BLOCKS && (other % Rows == row() || other / Rows == column())) {
      mbarrier_arrive_remote(empty, first_rank() + other);
    }
  }
};

// Blocks that need the same rows each load a slice of them for all, so a map's box is one slice.
template <typename Place, int ElementBytes>
struct Producer {
  const TensorMap &a, &b;
  Stages stages;
  Place place;
  Pipeline pipeline;
  bool streams_weights;  // which are B, or A if SWAPPED

  // By one thread. `row` and `column` are the tile's first rows in A and in B.
  __device__ void load(int row, int column, int step) {
    pipeline.wait_empty();
    mbarrier_arrive_expect(pipeline.full(), stages.loaded_bytes);
    const int k = step * (STAGE_ROW_BYTES / ElementBytes);
    const unsigned a_tile = stages.a(pipeline.stage), b_tile = stages.b(pipeline.stage);
    load_slice<Place::COLUMNS, SWAPPED>(a, a_tile, k, row, stages.a_rows, place.column(), place.same_row());
    load_slice<Place::ROWS, !SWAPPED>(b, b_tile, k, column, TILE_N, place.row(), place.same_column());
    if constexpr (Place::ROWS == 1 && TILE_N > MOST_BOX_ROWS) {
      load_slice<1, !SWAPPED>(b, b_tile + TILE_N / 2 * STAGE_ROW_BYTES, k, column + TILE_N / 2, 0, 0, 0);
    }
    pipeline.advance();
  }

  // The next two loads then leave together, and ask DRAM for neighbouring bytes of each row.
  __device__ void wait_for_two_stages() const {
    Pipeline next = pipeline;
    next.advance();
    next.wait_empty();
  }

 private:
  template <int Sharers, bool IsWeights>
  __device__ void load_slice(const TensorMap& map, unsigned tile, int k, int first_row, int rows, int slice,
                             unsigned short sharers) const {
    auto copy = [&](auto... policy) {
      if constexpr (Sharers == 1) {
        tma_load_2d(tile, map, k, first_row, pipeline.full(), policy...);
      } else {
        const int offset = slice * (rows / Sharers);
        const unsigned target = tile + offset * STAGE_ROW_BYTES;
        tma_multicast_2d(target, map, k, first_row + offset, pipeline.full(), sharers, policy...);
      }
    };
    // Even the default policy must not be passed: it costs up to a fifth where neighbouring SMs read the same rows.
    MAY_STREAM && IsWeights && streams_weights ? copy(evict_first_policy()) : copy();
  }
};
