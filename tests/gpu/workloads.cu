// Kernels whose calls differ from replays of them.
__device__ void spin_for(long long nanoseconds) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
}

extern "C" __global__ void chase(const unsigned* ring, int* out) {
  unsigned at = 0;
  for (int hop = 0; hop < 1024; ++hop) at = __ldcg(ring + at);
  *out = at;
}

extern "C" __global__ void chase_and_keep(const unsigned* ring, int* out) {
  unsigned long long policy;
  asm volatile("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
  unsigned at = 0;
  for (int hop = 0; hop < 1024; ++hop)
    asm volatile("ld.global.L2::cache_hint.u32 %0, [%1], %2;" : "=r"(at) : "l"(ring + at), "l"(policy));
  *out = at;
}

extern "C" __global__ void sort_columns(float* table) {  // 128 rows of 4096
  float* column = table + blockIdx.x * blockDim.x + threadIdx.x;
  for (int row = 1; row < 128; ++row) {
    const float key = column[row * 4096];
    int place = row;
    for (; place > 0 && column[(place - 1) * 4096] > key; --place) column[place * 4096] = column[(place - 1) * 4096];
    column[place * 4096] = key;
  }
}

extern "C" __global__ void spins_once(long long* cycles) {
  for (const long long end = clock64() + *cycles; clock64() < end;) {
  }
  *cycles = 0;
}

extern "C" __global__ void lets_the_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  spin_for(100000);
}

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

extern "C" __global__ void one_of_20_turns(unsigned long long loop, int* turns) {
  spin_for(50000);
  cudaGraphSetConditional(loop, ++*turns % 20 != 0);
}
