// Tensor copies by the TMA unit. `x` counts elements along a row, `y` counts rows; one thread issues each copy.
#pragma once

// Made by probes/_common/tensor_map.py. Take it as a `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

__device__ inline void tma_prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// What lies outside the tensor arrives as zeros, and `barrier` is credited with the whole box.
__device__ inline void tma_load_2d(unsigned destination, const TensorMap& map, int x, int y, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          destination),
      "l"(&map), "r"(x), "r"(y), "r"(barrier)
      : "memory");
}

// From a map of three dimensions, at the start of its rows.
__device__ inline void tma_load_3d(unsigned destination, const TensorMap& map, int y, int z, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %2, %3}], [%4];" ::"r"(
          destination),
      "l"(&map), "r"(y), "r"(z), "r"(barrier)
      : "memory");
}

// Each block whose rank is a set bit of `blocks` gets the box, and the credit, at these same addresses.
__device__ inline void tma_multicast_2d(unsigned destination, const TensorMap& map, int x, int y, unsigned barrier,
                                        unsigned short blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(destination),
      "l"(&map), "r"(x), "r"(y), "r"(barrier), "h"(blocks)
      : "memory");
}

// The same three, with a policy from eviction_policy.cuh.
__device__ inline void tma_load_2d(unsigned destination, const TensorMap& map, int x, int y, unsigned barrier,
                                   unsigned long long policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(destination),
      "l"(&map), "r"(x), "r"(y), "r"(barrier), "l"(policy)
      : "memory");
}

__device__ inline void tma_load_3d(unsigned destination, const TensorMap& map, int y, int z, unsigned barrier,
                                   unsigned long long policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {0, %2, %3}], [%4], %5;" ::"r"(destination),
      "l"(&map), "r"(y), "r"(z), "r"(barrier), "l"(policy)
      : "memory");
}

__device__ inline void tma_multicast_2d(unsigned destination, const TensorMap& map, int x, int y, unsigned barrier,
                                        unsigned short blocks, unsigned long long policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5, %6;" ::"r"(destination),
      "l"(&map), "r"(x), "r"(y), "r"(barrier), "h"(blocks), "l"(policy)
      : "memory");
}

// These bring a box into L2 alone.
__device__ inline void tma_prefetch_2d(const TensorMap& map, int x, int y, unsigned long long policy) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%0, {%1, %2}], %3;" ::"l"(&map), "r"(x),
               "r"(y), "l"(policy));
}

__device__ inline void tma_prefetch_3d(const TensorMap& map, int y, int z, unsigned long long policy) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {0, %1, %2}], %3;" ::"l"(&map), "r"(y),
               "r"(z), "l"(policy));
}

// What lies outside the tensor is not written, except that a row is always written to the end of its last 16 bytes.
__device__ inline void tma_store_2d(const TensorMap& map, int x, int y, unsigned source) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(x),
               "r"(y), "r"(source)
               : "memory");
}

// Closes a group of this thread's stores.
__device__ inline void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but the newest `Pending` groups have read their shared memory.
template <int Pending = 0>
__device__ inline void tma_store_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Waits until all but the newest `Pending` groups are written.
template <int Pending = 0>
__device__ inline void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(Pending) : "memory");
}

// Each thread that wrote shared memory calls this before the barrier after which TMA or a tensor core reads it.
__device__ inline void async_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
