// Each thread sums all the fields of a record. Defines: BYTES, THREADS, FIELDS.
#include "memory/checksums.cuh"
#include "ptx/global_memory.cuh"

// The two steps, in elements, are all that tells an array of structures from a structure of arrays.
extern "C" __global__ void __launch_bounds__(THREADS)
    sum_fields(const Words<BYTES>* data, unsigned records, unsigned record_step, unsigned field_step, unsigned* sums) {
  unsigned sum = 0;
#pragma unroll 1
  for (unsigned record = blockIdx.x * THREADS + threadIdx.x; record < records; record += gridDim.x * THREADS) {
    Words<BYTES> loaded[FIELDS];
#pragma unroll
    for (int i = 0; i < FIELDS; ++i) loaded[i] = load_default(data + (record * record_step + i * field_step));
    for (const auto& one : loaded) sum += one.sum();
  }
  record_warp_sum(sum, sums);
}
