// Eviction priorities in L2: a policy for a copy, and 16-byte loads that skip L1 and have one.
#pragma once
#include "words.cuh"

__device__ inline unsigned long long evict_first_policy() {
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

#define DEFINE_PRIORITY_LOAD(name, priority)                                             \
  __device__ inline Words<16> name(const Words<16>* address) {                           \
    unsigned long long policy;                                                           \
    asm("createpolicy.fractional.L2::" priority ".b64 %0, 1.0;" : "=l"(policy));         \
    Words<16> v;                                                                         \
    asm volatile("ld.global.cg.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], %5;"        \
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])                        \
                 : "l"(address), "l"(policy));                                           \
    return v;                                                                            \
  }

DEFINE_PRIORITY_LOAD(load_evict_first, "evict_first")
DEFINE_PRIORITY_LOAD(load_evict_last, "evict_last")
