// What a fused epilogue applies to an FP32 sum and its bias.
// The tensor cores wait for these, so each is a few instructions with no branch. NaN stays NaN.
#pragma once

struct Identity {
  static __device__ float of(float x) { return x; }
};

// x Phi(x), which is max(x, 0) - |x| Phi(-|x|), to within 1e-6. That takes half the instructions of erff.
struct Gelu {
  static __device__ float of(float x) {
    // The polynomial that meets log2 Phi(-t) at the eight Chebyshev points from 0 to 6, the highest power first.
    constexpr float TAIL[] = {-1.991437e-6f, 6.487906e-5f, -9.57603e-4f, 8.619216e-3f,
                              -5.4196645e-2f, -0.4582224f, -1.1513455f,  -0.9999891f};
    const float t = fminf(fabsf(x), 6);
    float power = TAIL[0];
#pragma unroll
    for (int i = 1; i < 8; ++i) power = fmaf(power, t, TAIL[i]);
    return fmaf(-t, exp2f(power), x < 0 ? 0 : x);
  }
};

constexpr float LOG2_E = 1.442695041f;

// x (1 + tanh u) / 2, which is x / (1 + exp(-2u)). The tanh instruction would lose the small values of a negative x.
struct GeluTanh {
  static __device__ float of(float x) {
    constexpr float LINEAR = -2 * LOG2_E * 0.7978845608f, CUBIC = LINEAR * 0.044715f;
    return __fdividef(x, 1 + exp2f(x * fmaf(x * x, CUBIC, LINEAR)));
  }
};

struct Silu {
  static __device__ float of(float x) { return __fdividef(x, 1 + exp2f(-LOG2_E * x)); }
};
