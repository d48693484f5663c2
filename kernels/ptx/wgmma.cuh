// All of wgmma but the multiply itself, which probes/_common/wgmma.py generates for each shape and type.
// Every thread of a warpgroup makes these calls together.
#pragma once

constexpr int WARPGROUP_THREADS = 128;

// Comes before the first wgmma, and again after other instructions have written its registers.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most `Pending` committed groups are still running.
template <int Pending>
__device__ inline void wgmma_wait() {
  static_assert(Pending >= 0 && Pending <= 7, "at most 7 groups may stay pending");
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The compiler takes a wgmma to be complete once issued. These emit nothing, but keep it from moving
// an access to the registers across a wgmma_fence() or a wgmma_wait().
__device__ inline void fence_registers(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ inline void fence_registers(int& value) { asm volatile("" : "+r"(value)::"memory"); }
__device__ inline void fence_registers(unsigned& value) { asm volatile("" : "+r"(value)::"memory"); }

template <typename Element, int Count>
__device__ inline void fence_registers(Element (&values)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) fence_registers(values[i]);
}

// Describes an operand in shared memory. `swizzle_bytes` is 0, 32, 64 or 128, and a swizzled tile starts on
// a multiple of 8 x swizzle_bytes. For a K-major operand `stride_bytes` leads from 8 rows to the next 8, and
// `leading_bytes` from 16 bytes of K to the next, which counts only without a swizzle.
__device__ constexpr unsigned long long wgmma_descriptor(unsigned address, unsigned leading_bytes,
                                                         unsigned stride_bytes, unsigned swizzle_bytes) {
  const unsigned long long mode = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : swizzle_bytes == 32 ? 3 : 0;
  const unsigned long long stride = stride_bytes >> 4;
  return (address & 0x3FFFF) >> 4 | (leading_bytes >> 4) << 16 | stride << 32 | mode << 62;
}

// The same operand, `bytes` further on in shared memory.
__device__ constexpr unsigned long long advance_descriptor(unsigned long long descriptor, unsigned bytes) {
  // The address cannot carry into the upper word, and saying so saves an instruction.
  return (descriptor & 0xFFFFFFFF00000000) | (unsigned(descriptor) + (bytes >> 4));
}

// These move registers between warpgroups. The kernel needs __launch_bounds__(threads, 1), or they are dropped.
template <int Count>
__device__ inline void raise_register_limit() {
  static_assert(Count >= 24 && Count <= 256 && Count % 8 == 0, "a multiple of 8 from 24 to 256");
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ inline void lower_register_limit() {
  static_assert(Count >= 24 && Count <= 256 && Count % 8 == 0, "a multiple of 8 from 24 to 256");
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

__device__ inline void warpgroup_sync(int barrier) { asm volatile("bar.sync %0, 128;" ::"r"(barrier) : "memory"); }

// One warpgroup signals another through a named barrier, from 1 to 15.
__device__ inline void warpgroup_signal(int barrier) { asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory"); }

// The loop runs once. It keeps ptxas from putting off earlier arithmetic until after the wait. `site` is not
// negative and differs between calls, or ptxas would learn the answer at the first.
__device__ inline void warpgroup_await(int barrier, int site) {
  asm volatile("{.reg .pred p; AGAIN: bar.sync %0, 256; setp.eq.s32 p, %0, %1; @p bra.uni AGAIN;}"
               :
               : "r"(barrier), "r"(-site)
               : "memory");
}
