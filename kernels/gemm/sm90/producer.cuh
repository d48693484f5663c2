// Fills pipeline stages by TMA. A piece is 128 bytes of K. A stage holds its scales if it has any, DEPTH pieces of B's
// rows, and as many of A's.
#pragma once
#include "gemm/pipeline.cuh"
#include "ptx/eviction_policy.cuh"
#include "ptx/tma.cuh"

constexpr int PIECE_BYTES = 128, MOST_BOX_ROWS = 256;
constexpr bool STACKED = STACK > 1;

struct Stages {
  unsigned first;    // aligned to 1024
  int bytes;         // from one to the next
  int a_rows;        // a multiple of 8
  int loaded_bytes;  // of each: rows that a matrix lacks are not loaded

  // Within a stage.
  __device__ int b_at(int piece) const { return SCALE_BYTES + piece * TILE_N * PIECE_BYTES; }
  __device__ int a_at(int piece) const { return b_at(DEPTH) + piece * a_rows * PIECE_BYTES; }
};

// A block's place in a patch of tiles. If STACKED, the cluster has a patch for each part of K.
struct Place {
  static constexpr int ROWS = CLUSTER_M, COLUMNS = CLUSTER_N, BLOCKS = ROWS * COLUMNS;
  static constexpr int FILLERS = ROWS + COLUMNS - 1;  // of one block's stage: its row and its column
  unsigned rank;

  __device__ int row() const { return rank % ROWS; }
  __device__ int column() const { return rank / ROWS % COLUMNS; }
  __device__ int first_rank() const { return STACKED ? rank / BLOCKS * BLOCKS : 0; }
  __device__ unsigned short same_column() const { return ((1 << ROWS) - 1) << first_rank() + column() * ROWS; }
  __device__ unsigned short same_row() const { return ((1 << BLOCKS) - 1) / ((1 << ROWS) - 1) << first_rank() + row(); }

  // A warpgroup's wgmmas end together, so each filler of the stage need hear from only one of its warps.
  __device__ void release_by_warpgroup(unsigned empty, int warp, int lane) const {
    const int other = 4 * lane + warp % 4;
    if (other < BLOCKS && (other % ROWS == row() || other / ROWS == column())) {
      mbarrier_arrive_remote(empty, first_rank() + other);
    }
  }
};

// By one thread. Blocks that need the same rows each load a slice of them for all, so a map's box is one slice.
struct Producer {
  const TensorMap &a, &b;
  Stages stages;
  Place place;
  Pipeline pipeline;

  __device__ unsigned stage() const { return stages.first + pipeline.stage * stages.bytes; }

  __device__ void claim_stage() const {
    pipeline.wait_empty();
    mbarrier_arrive_expect(pipeline.full(), stages.loaded_bytes);
  }

  // `row` and `column` are the tile's first rows in A and in B.
  __device__ void load(int row, int column, int step) const {
#pragma unroll
    for (int piece = 0; piece < DEPTH; ++piece) {
      const unsigned a_tile = stage() + stages.a_at(piece), b_tile = stage() + stages.b_at(piece);
      if constexpr (FOLDS > 1) {
        const int first = (step * DEPTH + piece) * FOLDS;
        with_policy<true>([&](auto... policy) { tma_load_3d(a_tile, a, row, first, pipeline.full(), policy...); });
        tma_load_3d(b_tile, b, 0, first, pipeline.full());
      } else {
        const int k = (step * DEPTH + piece) * (PIECE_BYTES / INPUT_BYTES);
        load_slice<Place::COLUMNS, SWAPPED>(a, a_tile, k, row, stages.a_rows, place.column(), place.same_row());
        load_slice<Place::ROWS, !SWAPPED>(b, b_tile, k, column, TILE_N, place.row(), place.same_column());
        if constexpr (Place::ROWS == 1 && TILE_N > MOST_BOX_ROWS) {
          load_slice<1, !SWAPPED>(b, b_tile + TILE_N / 2 * PIECE_BYTES, k, column + TILE_N / 2, 0, 0, 0);
        }
      }
    }
  }

  // Asks L2 for the weights that this block will load, which are B, or A if SWAPPED. No result can depend on it.
  __device__ void prefetch(int row, int column, int step) const {
#pragma unroll
    for (int piece = step * DEPTH, i = 0; i < DEPTH; ++i, ++piece) {
      const int k = piece * (PIECE_BYTES / INPUT_BYTES);
      if constexpr (FOLDS > 1) {
        tma_prefetch_3d(a, row, piece * FOLDS, evict_first_policy());
      } else if constexpr (SWAPPED) {
        tma_prefetch_2d(a, k, row + place.column() * (stages.a_rows / Place::COLUMNS), evict_first_policy());
      } else {
        tma_prefetch_2d(b, k, column + place.row() * (TILE_N / Place::ROWS), evict_first_policy());
      }
    }
  }

 private:
  // Even the default policy must not be passed: it costs up to a fifth where neighbouring SMs read the same rows.
  template <bool IsWeights, typename Copy>
  __device__ void with_policy(Copy copy) const {
    if constexpr (STREAMS && IsWeights) {
      copy(evict_first_policy());
    } else {
      copy();
    }
  }

  template <int Sharers, bool IsWeights>
  __device__ void load_slice(const TensorMap& map, unsigned tile, int k, int first_row, int rows, int slice,
                             unsigned short sharers) const {
    with_policy<IsWeights>([&](auto... policy) {
      if constexpr (Sharers == 1) {
        tma_load_2d(tile, map, k, first_row, pipeline.full(), policy...);
      } else {
        const int offset = slice * (unsigned(rows) / Sharers);
        tma_multicast_2d(tile + offset * PIECE_BYTES, map, k, first_row + offset, pipeline.full(), sharers, policy...);
      }
    });
  }
};
