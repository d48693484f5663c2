// C = A x B^T, put together from a source of work, a producer, a pipeline, the math, a way of summing and an epilogue.
// probes/gemm/sm90/_design.py chooses the parts. Shared memory is the control bytes, the ring, each consumer warp's
// staging, each stage's scales and a cluster's parts, in that order; rules.cuh holds the host's sizes against ours.
#include "chosen_parts.cuh"
#include "gemm/sm90/bias.cuh"
#include "gemm/sm90/block_scales.cuh"
#include "gemm/sm90/epilogue.cuh"
#include "gemm/sm90/producer.cuh"
#include "gemm/sm90/summing.cuh"
#include "gemm/sm90/work.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/wgmma.cuh"

using Place = ClusterPlace<CLUSTER_M, CLUSTER_N, STACKED>;
using Loader = Producer<Place, INPUT_BYTES>;
using Work = WORK<Place, SCHEDULER>;
constexpr bool CLUSTERED = Place::BLOCKS > 1 || STACKED;
constexpr int CONTROL_BYTES = Pipeline::SHARED_BYTES + SCHEDULER_SHARED_BYTES;
constexpr int STAGING_BYTES = STAGED ? TEAMS * CONSUMER_WARPS * WARP_STAGING_BYTES : 0;
constexpr int STAGE_SCALE_BYTES = SCALED ? StageScales::BYTES : 0;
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

__device__ inline StageScales scales_of(const Loader& loader, int stage, const Item& item) {
  return {loader.stages.a(loader.pipeline.stages) + STAGING_BYTES + stage * STAGE_SCALE_BYTES, item.row, item.column};
}

// But for the bias, consumers touch global memory only after a load has arrived, so the producer's wait covers them.
__device__ __forceinline__ void produce(Loader loader, Work work, const ScaleMaps* scale_maps) {
  Item item = work.first();
  wait_for_previous_launch();
  for (bool is_odd = false; item.exists(); item = work.lead(item), is_odd = !is_odd) {
    int first = item.first_step, end = item.end_step, stride = 1;
    // Going back through K, a tile starts on the rows that L2 still has from the one before.
    if (TURNS_BACK && is_odd && end - first == work.plan.tiling.steps) first = end - 1, end = stride = -1;
#pragma unroll 1
    for (int step = first; step != end; step += stride) {
      if (MAY_STREAM && work.plan.in_pairs && step % 2 == 0) loader.wait_for_two_stages();
      const Pipeline filling = loader.pipeline;
      loader.load(item.row, item.b_row, step);
      if (SCALED) scales_of(loader, filling.stage, item).load(*scale_maps, step, filling.full());
    }
  }
  if constexpr (Place::BLOCKS > 1) loader.pipeline.drain();
}

__device__ __forceinline__ void consume(Loader loader, Work work, SUMMING<Place> summing, Turns turns, const Output& c,
                                        unsigned staging, int block_warp, int lane) {
  const int warp = TEAMS > 1 ? block_warp % CONSUMER_WARPS : block_warp;
  Pipeline reading = loader.pipeline, releasing = reading;
  EPILOGUE<OUTPUT, TILE_N, RAGGED> epilogue{c, staging, block_warp, lane};
  Math math;
  math.init(turns.team, warp);
  if (FUSED) wait_for_previous_launch();

  for (Item item = work.first(); item.exists(); item = work.follow(item)) {
    const int steps = item.end_step - item.first_step;
    if (TEAMS > 1 && !turns.take()) {
      reading.skip(steps);
      releasing = reading;
      continue;
    }
#if TRACED
    const Stopwatch watch;
#endif
    // Without a producer warp, the first consumer warp also keeps the ring full.
    auto load = [&](int step) {
      if (SPECIALISED || warp > 0 || step >= steps) return;
      if (lane == 0) loader.load(item.row, item.b_row, item.first_step + step);
      __syncwarp();
    };
    auto release = [&](int step) {
      if constexpr (GROUP_RELEASE) {
        loader.place.release_by_warpgroup(releasing.empty(), warp, lane);
      } else {
        releasing.release<Place::BLOCKS>(lane, loader.place.first_rank());
      }
      releasing.advance();
      load(step + reading.stages);
    };

#if FUSED
    const Bias<OUTPUT, ACTIVATION> bias(c, item.row + warp * WARP_ROWS, item.column, lane);
#endif
    math.begin_tile();
#pragma unroll 1
    for (int step = 0; step < reading.stages; ++step) load(step);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      reading.wait_full();
#if SCALED
      math.scales = scales_of(loader, reading.stage, item);
#endif
      math.start(loader.stages.a(reading.stage), loader.stages.b(reading.stage), warp, lane, step > 0);
      reading.advance();
      math.wait<STEPS_PENDING>();
      if (step >= STEPS_PENDING) release(step - STEPS_PENDING);
      epilogue.resume();
    }
    if (TEAMS > 1) turns.pass(lane);
    math.wait<0>();
    if (STEPS_PENDING) release(steps - 1);
    const int row = item.row + warp * WARP_ROWS;
    const int rows_left = item.row_end - row + warp % STORING_WARPS * WARP_ROWS;
    if (summing.complete(math.sums, item, loader.place, warp, lane, rows_left > 0)) {
      const int below = STACKED ? 0 : item.split * c.rows;  // parts for a second kernel lie one below another
      const int map = (item.row < work.plan.last_row) + 2 * (item.column < work.plan.last_column);
#pragma unroll
      for (int block = 0; block < ROW_BLOCKS; ++block) {
        auto& sums = reinterpret_cast<float(*)[TILE_N / 2]>(math.sums)[block];
#if FUSED
        bias.apply(sums, block, lane);
#endif
        const int down = block * CONSUMER_WARPS * WARP_ROWS;
        if (down < rows_left) epilogue.write(sums, below + row + down, item.column, item.row_end, map);
      }
    }
#if TRACED
    watch.stop(work.plan.laps + item.index, threadIdx.x == 0);
#endif
    if (STACKED) break;
  }
  epilogue.finish();
}

// In a stacked cluster, neighbouring patches are the parts of one sum.
__device__ inline int first_index(const Tiling& tiling) {
  const int patch = blockIdx.x / Place::BLOCKS, stack = tiling.splits.divide(patch);
  return STACKED ? (patch - stack * tiling.splits.value) * tiling.split_patches.value + stack : patch;
}

// Only the rows that A and B have are loaded. The sums of the others are junk, and never stored.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AN_SM)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const __grid_constant__ Output c,
         const __grid_constant__ Plan plan, int stage_count, int a_rows, int loaded_bytes, unsigned* flags,
         float4* parts
#if SCALED
         , const __grid_constant__ ScaleMaps given_maps) {
  const ScaleMaps* scale_maps = &given_maps;
#else
    ) {
  const ScaleMaps* scale_maps = nullptr;
#endif
  extern __shared__ __align__(1024) unsigned char shared[];
  const unsigned base = shared_address(shared), spare = base + Pipeline::SHARED_BYTES;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const Place place{CLUSTERED ? cluster_rank() : 0};
  const Stages stages{base + CONTROL_BYTES, a_rows, TILE_N, loaded_bytes};
  const Loader loader{a, b, stages, place, {base, stage_count}, plan.streams_weights != 0};
  // A design has at most one of the three users of `spare`.
  const Schedule schedule{spare, plan.tiling.count(), first_index(plan.tiling), int(gridDim.x / Place::BLOCKS), flags};
  const Work work{plan, place, SCHEDULER(schedule)};
  const unsigned staging = loader.stages.a(stage_count), apart = staging + STAGING_BYTES + stage_count * STAGE_SCALE_BYTES;
  const SUMMING<Place> summing{{plan, parts, flags, spare, PARTS_APART ? apart : loader.stages.first}};
  const Turns turns{spare, warp / CONSUMER_WARPS};

  if (elect_one()) {
    if (warp == THREADS / 32 - 1) {
      tma_prefetch_map(a);
      tma_prefetch_map(b);
      if (STAGED) tma_prefetch_map(c.maps[0]);
      if (SCALED) tma_prefetch_map(scale_maps->tokens), tma_prefetch_map(scale_maps->weights);
      work.scheduler.init(CONSUMER_WARPS);
    }
    if (warp < CONSUMER_WARPS) summing.init(warp);
    if (TEAMS > 1 && warp < TEAMS) turns.init(warp);
#pragma unroll 1
    for (int stage = warp; stage < stage_count; stage += THREADS / 32) loader.pipeline.init(stage, 1, RELEASES);
    mbarrier_init_fence();
  }
  __syncthreads();
  // Blocks that are only stacked need not wait for each other until their sum.
  if (Place::BLOCKS > 1 || PARTS_APART) cluster_arrive_relaxed();
  if (Place::BLOCKS > 1) cluster_wait();
  if (plan.invites_early) allow_next_launch();

  if (SPECIALISED && warp >= TEAMS * CONSUMER_WARPS) {
#if CONSUMER_REGISTERS
    lower_register_limit<24>();
#endif
    if (warp == TEAMS * CONSUMER_WARPS && elect_one()) produce(loader, work, scale_maps);
    if (STACKED) {
      __syncwarp();
      meet_before_sum<Place>();
    }
  } else {
#if CONSUMER_REGISTERS
    raise_register_limit<CONSUMER_REGISTERS>();
#endif
    consume(loader, work, summing, turns, c, staging, warp, lane);
  }
}
