// One kernel for each cause. A comment of one word marks a line that the tests name.
__device__ __forceinline__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void copy(const float4* in, float4* out, int n) {
  out[thread()] = in[thread()];
}

extern "C" __global__ void gather(const float* in, float* out, int n) {
  float near = in[thread()];  // near
  float far = in[thread() * 32 % n];  // far
  out[thread()] = near + far;  // sum
}

extern "C" __global__ void scatter(const float* in, float* out, int n) {
  float value = in[thread()];
  out[thread() * 32 % n] = value + 1;  // scatter
}

extern "C" __global__ void columns(const float* in, float* out, int n) {
  __shared__ float tile[256 * 32];
  for (int k = 0; k < 32; ++k) tile[k * 256 + threadIdx.x] = k + n;
  __syncthreads();
  float total = 0;
  for (int k = 0; k < 32; ++k)
    total += ((volatile float*)tile)[threadIdx.x * 32 + k];  // column
  out[thread()] = total;
}

extern "C" __global__ void table(const float* in, float* out, int n) {
  float own[64];
  for (int k = 0; k < 64; ++k) own[k] = k * n;  // table
#pragma unroll 1
  for (int k = 0; k < 2; ++k) own[k + n & 63] += in[thread()];
  out[thread()] = own[blockIdx.x & 63];
}

extern "C" __global__ void total(const float* in, float* out, int n) {
  float value = in[thread()];
  atomicAdd(out, value);  // atomic
}

extern "C" __global__ void doubles(const float* in, float* out, int n) {
  double value = in[thread()];
  for (int k = 0; k < 256; ++k)
    value = value * 0.5 + 0.25 * k;  // double
  out[thread()] = value;
}

extern "C" __global__ void sines(const float* in, float* out, int n) {
  float value = in[thread()];
  for (int k = 0; k < 64; ++k)
    value = __sinf(value);  // sine
  out[thread()] = value;
}

extern "C" __global__ void forks(const float* in, float* out, int n) {
  if (thread() < n) {
    float value = in[thread()];
    if (threadIdx.x % 2) {  // fork
      for (int k = 0; k < n >> 16; ++k) value = value * 0.5f + 1;
    } else {
      for (int k = 0; k < n >> 16; ++k) value = value * value - 0.25f;
    }
    out[thread()] = value;
  }
}

extern "C" __global__ void straggler(const float* in, float* out, int n) {
  __shared__ float result;
  if (threadIdx.x < 32) {
    float value = in[blockIdx.x];
    for (int k = 0; k < n >> 15; ++k) value = value * 0.5f + 1;
    result = value;
  }
  __syncthreads();  // barrier
  out[thread()] = result;
}

extern "C" __global__ void chase(const int* in, int* out, int n) {
  int at = blockIdx.x, sum = 0;
#pragma unroll 1
  for (int k = 0; k < n >> 14; ++k) {
    sum += at * k;  // use
    at = __ldcg(in + (at + 4099 * k & n - 1));  // chase
  }
  out[thread()] = sum;
}

extern "C" __global__ void divides(const double* in, double* out, int n) {
  double value = in[thread()] / n;  // divide
  out[thread()] = value;
}

extern "C" __global__ void staged(const float* in, float* out, int n) {
  __shared__ float tile[256];
  unsigned to = __cvta_generic_to_shared(tile + threadIdx.x);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(in + thread() * n));  // async
  asm volatile("cp.async.commit_group;");
  asm volatile("cp.async.wait_group 0;");
  __syncthreads();
  out[thread()] = tile[255 - threadIdx.x];
}

extern "C" __global__ void roots(const float* in, float* out, int n) {
  float value = in[thread()];
  for (int k = 0; k < 256; ++k)
    value = sqrtf(value + k);  // root
  out[thread()] = value;
}

extern "C" __global__ void seldom(const float* in, float* out, int n) {
  if (thread() >= n) return;
  float value = in[thread()];
  if (value < 0.1f) {  // seldom
    for (int k = 0; k < n >> 16; ++k) value = value * 0.5f + 1;
  }
  out[thread()] = value;
}

extern "C" __global__ void leaves(const float* in, float* out, int n) {
  if (thread() >= n) return;
  float value = in[thread()];
  if (threadIdx.x % 8 != value) return;  // leave
  for (int k = 0; k < n >> 16; ++k) value = value * 0.5f + 1;
  out[thread()] = value;
}

extern "C" __global__ void first_lane(const float* in, float* out, int n) {
  if (threadIdx.x % 32) return;  // first
  float value = in[thread()];
  for (int k = 0; k < n >> 16; ++k) value = value * 0.5f + 1;
  out[thread()] = value;
}
