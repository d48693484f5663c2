// Work items, and the two sources that hand them to a block. Each source has this interface:
//   first()       the block's first item
//   lead(item)    the next one, for the producer's one thread, once it has issued the loads of `item`
//   follow(item)  the next one, for each whole consumer warp, once it has finished `item`
#pragma once
#include "gemm/scheduler.cuh"
#include "gemm/sm90/producer.cuh"
#include "gemm/tiling.cuh"
#include "stopwatch.cuh"

// A tile of one problem, and a range of its K.
struct Item {
  int index = NO_MORE_WORK;
  int row, column;  // the tile's corner in C
  int b_row;        // where its columns are in B
  int row_end;      // rows from here on are not the tile's to store
  int split, first_step, end_step;

  __device__ bool exists() const { return index != NO_MORE_WORK; }
};

// The product, as probes/gemm/sm90/_launch.py describes it.
struct Plan {
  const int* sizes;   // if GROUPED, the rows of each group; if TRACED, each row of tiles' steps, after which A is zero
  Lap* laps;          // if TRACED, one for each tile
  unsigned* counter;  // the atomic scheduler's
  Tiling tiling;
  int rows, columns;
  int last_row, last_column;  // tiles that would start further out are pulled in to here, and overlap their neighbours
  int groups;
  int stage_count, stage_bytes, a_rows, loaded_bytes;  // as in `Stages`
  int prefetched;      // if STREAMS: the steps of weights that L2 is asked for before the wait for the last launch
  int invites_early;   // the next launch may start while this one runs, and not only as it ends
  int is_independent;  // the launch before touches nothing of this one's, and has itself waited for all before it
};

__device__ inline Item item_of(const Plan& plan, Place place, int index) {
  // In a stacked cluster, neighbouring indices are the parts of one sum.
  Patch patch = IN_PARTS ? plan.tiling.patch(index) : plan.tiling.whole_patch(unsigned(index) / STACK);
  if (STACKED) {
    const unsigned split = unsigned(index) % STACK, steps = plan.tiling.steps;
    patch.split = split, patch.first_step = steps * split / STACK, patch.end_step = steps * (split + 1) / STACK;
  }
  const int row = (patch.row * Place::ROWS + place.row()) * (TILE_M / FOLDS);
  const int column = (patch.column * Place::COLUMNS + place.column()) * TILE_N;
  const int pulled_column = min(column, plan.last_column);
  const bool is_outside = Place::BLOCKS > 1 && (row >= plan.rows || column >= plan.columns);
  return {index,       min(row, plan.last_row), pulled_column, pulled_column, is_outside ? 0 : plan.rows,
          patch.split, patch.first_step,        TRACED ? plan.sizes[patch.row] : patch.end_step};
}

// Whole tiles, or equal parts of their K, in the order that a scheduler gives.
template <typename Scheduler>
struct TiledWork {
  const Plan& plan;
  Place place;
  Scheduler scheduler;

  __device__ Item first() const { return item_of(plan, place, scheduler.first()); }
  __device__ Item lead(const Item& item) { return at(scheduler.lead(item.index)); }
  __device__ Item follow(const Item& item) { return at(scheduler.follow(item.index)); }
  __device__ Item at(int index) const { return index == NO_MORE_WORK ? Item{} : item_of(plan, place, index); }
};

// Groups of rows, each with a B of its own. Only the device knows their sizes, so each warp walks through them.
template <typename Scheduler>
struct GroupedWork {
  const Plan& plan;
  Place place;
  Scheduler scheduler;
  int group = 0, group_row = 0, group_index = 0;

  __device__ Item first() { return at(scheduler.first()); }
  __device__ Item lead(const Item& item) { return at(item.index + scheduler.schedule.clusters); }
  __device__ Item follow(const Item& item) { return lead(item); }

 private:
  __device__ Item at(int index) {
    const int columns = (plan.columns + TILE_N - 1) / TILE_N;
#pragma unroll 1
    for (; group < plan.groups; ++group) {
      const int size = __ldg(plan.sizes + group), rows = (size + TILE_M - 1) / TILE_M, within = index - group_index;
      if (within < rows * columns) {
        const int row = group_row + within % rows * TILE_M, column = within / rows * TILE_N;
        return {index, row, column, group * plan.columns + column, group_row + size, 0, 0, plan.tiling.steps};
      }
      group_row += size, group_index += rows * columns;
    }
    return {};
  }
};
