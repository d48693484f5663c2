// Flags in global memory, by which one block hands data to another. One thread makes each call.
#pragma once
#include "ptx/barriers.cuh"
#include "ptx/mbarrier.cuh"

__device__ inline void raise_flag(unsigned* flag) {
  asm volatile("st.release.gpu.global.u32 [%0], 1;" ::"l"(flag) : "memory");
}

// A wait past the deadline traps.
__device__ inline void wait_and_lower_flag(unsigned* flag) {
  const long long deadline = clock64() + MBARRIER_DEADLINE_CYCLES;
  unsigned raised;
  do {
    raised = load_acquire_gpu(flag);
    if (clock64() > deadline) __trap();
  } while (!raised);
  *flag = 0;
}
