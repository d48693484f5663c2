// One fp32 function, over and over, in independent chains. Defines: INTRINSIC, CHAINS, STEPS (a chain, a trip).

// The compiler cannot know that `zero` is zero, so each call waits for the one before and no part of it is hoisted.
// This is argument ^ (result & zero). Written so, two arguments would take three instructions.
__device__ inline float after(float result, float argument, int zero) {
  asm("lop3.b32 %0, %0, %1, %2, 0x78;" : "+f"(argument) : "f"(result), "r"(zero));
  return argument;
}

// `inputs` holds pairs of arguments, which the grid goes through again and again. Their count is `last` + 1.
template <class Function>
__device__ void repeat(Function function, const float2* inputs, unsigned last, int zero, int trips, float* out) {
  const unsigned first = blockIdx.x * blockDim.x * CHAINS + threadIdx.x;
  float2 own[CHAINS];
  float results[CHAINS] = {};
  for (int chain = 0; chain < CHAINS; ++chain) own[chain] = inputs[(first + chain * blockDim.x) & last];
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
#pragma unroll
    for (int call = 0; call < STEPS * CHAINS; ++call) {
      float& result = results[call % CHAINS];
      result = function(after(result, own[call % CHAINS].x, zero), after(result, own[call % CHAINS].y, zero));
    }
  }
  for (int chain = 0; chain < CHAINS; ++chain) out[first + chain * blockDim.x] = results[chain];
}

#define DEFINE_ENTRY(name, expression)                                                           \
  extern "C" __global__ void __launch_bounds__(1024, 1)                                          \
      repeat_##name(const float2* inputs, unsigned last, int zero, int trips, float* out) {      \
    repeat([](float x, float y) { return expression; }, inputs, last, zero, trips, out);         \
  }

#if INTRINSIC
DEFINE_ENTRY(exp, __expf(x))
DEFINE_ENTRY(log, __logf(x))
DEFINE_ENTRY(sin, __sinf(x))
DEFINE_ENTRY(tanh, __tanhf(x))
DEFINE_ENTRY(pow, __powf(x, y))
DEFINE_ENTRY(divide, __fdividef(x, y))
DEFINE_ENTRY(rsqrt, rsqrtf(x))
#else
DEFINE_ENTRY(exp, expf(x))
DEFINE_ENTRY(log, logf(x))
DEFINE_ENTRY(sin, sinf(x))
DEFINE_ENTRY(tanh, tanhf(x))
DEFINE_ENTRY(pow, powf(x, y))
DEFINE_ENTRY(divide, x / y)
DEFINE_ENTRY(rsqrt, 1 / sqrtf(x))
#endif
