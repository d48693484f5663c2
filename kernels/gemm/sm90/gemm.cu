// C = A x B^T, put together from a source of work, a producer, a pipeline, the math, a way of summing and an epilogue.
// probes/gemm/sm90/_design.py chooses the parts and lays out shared memory, and rules.cuh asserts that each part fits.
#include "chosen_parts.cuh"
#include "gemm/sm90/bias.cuh"
#include "gemm/sm90/block_scales.cuh"
#include "gemm/sm90/cluster_sum.cuh"
#include "gemm/sm90/epilogue.cuh"
#include "gemm/sm90/folds.cuh"
#include "gemm/sm90/producer.cuh"
#include "gemm/sm90/work.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/wgmma.cuh"

using Work = WORK<SCHEDULER>;
constexpr int RELEASES = GROUP_RELEASE ? CONSUMER_WARPS / 4 * Place::FILLERS : CONSUMER_WARPS * Place::BLOCKS;
// With more than one stage, a step's multiplies are issued while those of the step before still run.
constexpr int STEPS_PENDING = PIPELINED ? 1 : 0;
#include "gemm/sm90/rules.cuh"

// Ping-pong: two teams of consumers take alternate items, so that one stores while the other multiplies.
struct Turns {
  unsigned barriers;
  int team;
  int count = 0;

  __device__ void init(int of_team) const { mbarrier_init(barriers + of_team * MBARRIER_BYTES, CONSUMER_WARPS); }

  // Waits for the team's turn, unless the next item is the other team's.
  __device__ bool take() {
    if (count++ % 2 != team) return false;
    mbarrier_wait(barriers + team * MBARRIER_BYTES, (count / 2 + 1) % 2);
    return true;
  }

  __device__ void pass(int lane) const {
    if (lane == 0) mbarrier_arrive(barriers + (1 - team) * MBARRIER_BYTES);
  }
};

// The compiler would work a value out where it is used, which is on the path from one launch to the next.
template <typename... Values>
__device__ void settle(Values&... values) {
  ((values = __shfl_sync(~0u, values, 0)), ...);
}

__device__ inline Item settled(Item item) {
  settle(item.row, item.column, item.b_row);
  if (IN_PARTS || STACKED) settle(item.split, item.first_step, item.end_step);
  return item;
}

// By one thread. Its loop sets the pace of small tiles, and is far slower outside the uniform registers.
__device__ __forceinline__ void produce(Producer loader, Work work, Item item, const ScaleMaps* scale_maps) {
  if constexpr (STREAMS) {
    const int end = min(item.first_step + work.plan.prefetched, item.end_step);
#pragma unroll 1
    for (int step = item.first_step; step < end; ++step) loader.prefetch(item.row, item.b_row, step);
  }
  bool must_wait = !work.plan.is_independent;
  for (bool is_odd = false; item.exists(); item = work.lead(item), is_odd = !is_odd) {
    const int steps = item.end_step - item.first_step;
#pragma unroll 1
    for (int i = 0; i < steps; ++i) {
      // Going back through K, a tile starts on the rows that L2 still has from the one before.
      const int step = TURNS_BACK && is_odd ? steps - 1 - i : item.first_step + i;
      loader.claim_stage();
      // As late as can be: all that comes after it adds to the time between two launches.
      if (must_wait) wait_for_previous_launch();
      loader.load(item.row, item.b_row, step);
      if (SCALED) StageScales{loader.stage(), item.row, item.column}.load(*scale_maps, step, loader.pipeline.full());
      must_wait = false;
      loader.pipeline.advance();
    }
  }
  if constexpr (Place::BLOCKS > 1) loader.pipeline.drain();
}

__device__ __forceinline__ void consume(Producer loader, Work work, ClusterSum parts, Turns turns, const Output& c,
                                        unsigned staging, int block_warp, int lane) {
  const int warp = TEAMS > 1 ? block_warp % CONSUMER_WARPS : block_warp;
  Pipeline reading = loader.pipeline;
  EPILOGUE<OUTPUT, STORED_N, RAGGED> epilogue{c, staging, block_warp, lane};
  Math math;
  math.init(turns.team, warp);
  // Not only for the bias: a wait for the first stage has a deadline, which the launch before might outlast.
  if (!work.plan.is_independent) wait_for_previous_launch();
  if (work.plan.invites_early) allow_next_launch();

  for (Item item = settled(work.first()); item.exists(); item = work.follow(item)) {
    const int steps = item.end_step - item.first_step;
    if (TEAMS > 1 && !turns.take()) {
      reading.skip(steps);
      continue;
    }
#if TRACED
    const Stopwatch watch;
#endif
    // Without a producer warp, the first consumer warp also keeps the ring full.
    auto load = [&](int step) {
      if (SPECIALISED || warp > 0 || step >= steps) return;
      if (lane == 0) {
        loader.claim_stage();
        loader.load(item.row, item.b_row, item.first_step + step);
        loader.pipeline.advance();
      }
      __syncwarp();
    };
    auto release = [&](const Pipeline& read, int step) {
      if constexpr (GROUP_RELEASE) {
        loader.place.release_by_warpgroup(read.empty(), warp, lane);
      } else {
        read.release<Place::BLOCKS>(lane, loader.place.first_rank());
      }
      load(step + reading.stages);
    };

    const int row = item.row + warp * WARP_ROWS, column = item.column + parts.first_column(item.split, warp);
#if FOLDS > 1
    const FoldedStore<OUTPUT, ACTIVATION> folded(c, item.row, lane);
#elif FUSED
    const Bias<OUTPUT, ACTIVATION> bias(c, row, column, lane);
#endif
    math.begin_tile();
#pragma unroll 1
    for (int step = 0; step < reading.stages; ++step) load(step);
    Pipeline before = reading;
    int step = 0;
#pragma unroll 1
    do {
      reading.wait_full();
      math.start(loader.stages, reading.stage, item, warp, lane, step > 0);
      math.wait<STEPS_PENDING>();
      if (step >= STEPS_PENDING) release(STEPS_PENDING ? before : reading, step - STEPS_PENDING);
      before = reading;
      reading.advance();
      epilogue.resume();
    } while (++step < steps);
    if (TEAMS > 1) turns.pass(lane);
    math.wait<0>();
    if (STEPS_PENDING) release(before, steps - 1);
#if FOLDS > 1
    folded.write(math.sums, staging, warp, lane);
#else
    const int rows_left = item.row_end - row + warp % STORING_WARPS * WARP_ROWS;
    if (parts.complete(math.sums, item.split, loader.place, warp, lane, rows_left > 0)) {
      const int below = IN_PARTS ? item.split * c.rows : 0;  // parts for a second kernel lie one below another
      const int map = (item.row < work.plan.last_row) + 2 * (item.column < work.plan.last_column);
#pragma unroll
      for (int block = 0; block < ROW_BLOCKS; ++block) {
        auto& sums = reinterpret_cast<float(*)[STORED_N / 2]>(math.sums)[block];
#if FUSED
        bias.apply(sums, block, lane);
#endif
        const int down = block * CONSUMER_WARPS * WARP_ROWS;
        if (down < rows_left) epilogue.write(sums, below + row + down, column, item.row_end, map);
      }
    }
#endif
#if TRACED
    watch.stop(work.plan.laps + item.index, threadIdx.x == 0);
#endif
    if (STACKED) break;
  }
  epilogue.finish();
  if (work.plan.is_independent && blockIdx.x == 0) wait_for_previous_launch();  // so that launches still end in order
}

// Only the rows that A and B have are loaded. The sums of the others are junk, and never stored.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const __grid_constant__ Output c,
         const __grid_constant__ Plan plan
#if SCALED
         , const __grid_constant__ ScaleMaps given_maps) {
  const ScaleMaps* scale_maps = &given_maps;
#else
    ) {
  const ScaleMaps* scale_maps = nullptr;
#endif
  extern __shared__ __align__(1024) unsigned char shared[];
  unsigned base = shared_address(shared);
  int warp = threadIdx.x / 32;
  settle(base, warp);
  const unsigned spare = base + Pipeline::SHARED_BYTES;  // a design has at most one of its three users
  const Place place{Place::BLOCKS > 1 || STACKED ? cluster_rank() : 0};
  const Stages stages{base + RING_AT, plan.stage_bytes, plan.a_rows, plan.loaded_bytes};
  const Producer loader{a, b, stages, place, {base, plan.stage_count}};
  const int cluster = blockIdx.x / Place::BLOCKS, clusters = gridDim.x / Place::BLOCKS;
  Work work{plan, place, SCHEDULER({spare, plan.tiling.count(), cluster, clusters, plan.counter})};
  auto meet = [] {
    __syncwarp();
    asm volatile("barrier.sync.aligned 0;" ::: "memory");  // __syncthreads() must be one call for all
    if (Place::BLOCKS > 1) cluster_arrive_relaxed(), cluster_wait();
  };

  // The producer finds its first tile while the consumers set up the barriers.
  if (const int producer = warp - TEAMS * CONSUMER_WARPS; SPECIALISED && producer >= 0) {
    if (producer == 0 && elect_one()) {
      tma_prefetch_map(a), tma_prefetch_map(b);
      if (SCALED) tma_prefetch_map(scale_maps->tokens), tma_prefetch_map(scale_maps->weights);
    }
    const Item first = settled(work.first());
    meet();
#if CONSUMER_REGISTERS
    lower_register_limit<24>();
#endif
    // With nothing after it, the compiler keeps this in uniform registers.
    if (producer == 0 && elect_one()) produce(loader, work, first, scale_maps);
  } else {
    const ClusterSum parts{spare, base + STAGING_AT};
    const Turns turns{spare, warp / CONSUMER_WARPS};
    if (elect_one()) {
      if (warp == 0) work.scheduler.init(CONSUMER_WARPS);
      if (STACKED) parts.init(warp);
      if (TEAMS > 1 && warp < TEAMS) turns.init(warp);
#pragma unroll 1
      for (int first = warp; warp < 4 && first < plan.stage_count; first += 16) {
#pragma unroll
        for (int i = 0; i < 16; i += 4) loader.pipeline.init(first + i, 1, RELEASES);
      }
      mbarrier_init_fence();
    }
    meet();
    ClusterSum::announce();
    if (STAGED && warp == 0 && elect_one()) tma_prefetch_map(c.maps[0]);
#if CONSUMER_REGISTERS
    raise_register_limit<CONSUMER_REGISTERS>();
#endif
    consume(loader, work, parts, turns, c, base + STAGING_AT, warp, threadIdx.x % 32);
  }
}
