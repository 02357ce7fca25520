// One recurrent layer through time, forward and back. `recurrent.rs` describes the arrays.
//
// It is compiled with H, LSTM (or else a GRU) and MULTIPLIES. A block takes one env through steps
// `first..last`. Unless MULTIPLIES, that is one step, and cuBLAS makes the recurrent product.

constexpr int G = LSTM ? 4 : 3, WIDTH = G * H;
constexpr int THREADS = MULTIPLIES ? WIDTH : (H < 1024 ? H : 1024);
using Index = long long;

__device__ float sigmoid(float x) { return 1.f / (1.f + expf(-x)); }

// `weights` are transposed, [H, WIDTH].
extern "C" __global__ void __launch_bounds__(THREADS)
    forward(float* gates, float* recurrent, float* before, float* result, const bool* keep,
            const float* __restrict__ weights, const float* bias, int steps, int first, int last) {
  const Index envs = gridDim.x, rows = steps * envs;
  for (int t = first; t < last; ++t) {
    const Index row = t * envs + blockIdx.x, next = row + envs;
    float *gate = gates + row * WIDTH, *product = recurrent + (LSTM ? blockIdx.x : row) * WIDTH;
    float *h_before = before + row * H, *c_before = h_before + rows * H;
#if MULTIPLIES
    __shared__ __align__(16) float state[H];
    if (threadIdx.x < H) state[threadIdx.x] = h_before[threadIdx.x];
    __syncthreads();
    float sum = 0.f;
#pragma unroll 64
    for (int k = 0; k < H; ++k) sum += state[k] * weights[k * WIDTH + threadIdx.x];
    product[threadIdx.x] = sum;
    __syncthreads();
#endif
    for (int unit = threadIdx.x; unit < H; unit += THREADS) {
      float x[G], r[G], h, c;
      for (int g = 0; g < G; ++g) {
        x[g] = gate[g * H + unit];
        r[g] = product[g * H + unit] + bias[g * H + unit];
      }
      x[0] = sigmoid(x[0] + r[0]);
      x[1] = sigmoid(x[1] + r[1]);
#if LSTM
      x[2] = tanhf(x[2] + r[2]);
      x[3] = sigmoid(x[3] + r[3]);
      c = x[1] * c_before[unit] + x[0] * x[2];
      h = x[3] * tanhf(c);
#else
      x[2] = tanhf(x[2] + x[0] * r[2]);
      h = x[2] + x[1] * (h_before[unit] - x[2]);
      product[2 * H + unit] = r[2];
#endif
      for (int g = 0; g < G; ++g) gate[g * H + unit] = x[g];
      result[row * H + unit] = h;
      if (next < rows) {
        h_before[envs * H + unit] = keep[next] ? h : 0.f;
        if (LSTM) c_before[envs * H + unit] = keep[next] ? c : 0.f;
      } else if (LSTM) {
        result[next * H + unit] = c;
      }
    }
  }
}

// `weights` are [WIDTH, H]. `carried` is the gradient of h and c before the step that ran last.
extern "C" __global__ void __launch_bounds__(THREADS)
    backward(float* gates, float* recurrent, const float* before, const float* d_result,
             const bool* keep, const float* __restrict__ weights, float* carried, int steps,
             int first, int last) {
  const Index envs = gridDim.x, rows = steps * envs;
  float *d_h_carried = carried + Index(blockIdx.x) * H, *d_c_carried = d_h_carried + envs * H;
  for (int t = last - 1; t >= first; --t) {
    const Index row = t * envs + blockIdx.x, next = row + envs;
    float *gate = gates + row * WIDTH, *product = LSTM ? gate : recurrent + row * WIDTH;
    const bool goes_on = next < rows && keep[next];
    for (int unit = threadIdx.x; unit < H; unit += THREADS) {
      const float d_h = d_result[row * H + unit] + (goes_on ? d_h_carried[unit] : 0.f);
#if LSTM
      const float i = gate[unit], f = gate[H + unit], g = gate[2 * H + unit], o = gate[3 * H + unit];
      const float c_before = before[(rows + row) * H + unit], tanh_c = tanhf(f * c_before + i * g);
      const float later = next >= rows ? d_result[next * H + unit] : goes_on ? d_c_carried[unit] : 0.f;
      const float d_c = later + d_h * o * (1.f - tanh_c * tanh_c);
      gate[unit] = d_c * g * i * (1.f - i);
      gate[H + unit] = d_c * c_before * f * (1.f - f);
      gate[2 * H + unit] = d_c * i * (1.f - g * g);
      gate[3 * H + unit] = d_h * tanh_c * o * (1.f - o);
      d_c_carried[unit] = d_c * f;
      d_h_carried[unit] = 0.f;
#else
      const float r = gate[unit], z = gate[H + unit], n = gate[2 * H + unit];
      const float d_n = d_h * (1.f - z) * (1.f - n * n);
      gate[unit] = product[unit] = d_n * product[2 * H + unit] * r * (1.f - r);
      gate[H + unit] = product[H + unit] = d_h * (before[row * H + unit] - n) * z * (1.f - z);
      gate[2 * H + unit] = d_n;
      product[2 * H + unit] = d_n * r;
      d_h_carried[unit] = d_h * z;
#endif
    }
#if MULTIPLIES
    // Each gate's share of the sum has threads of its own.
    __shared__ __align__(16) float d_product[WIDTH], shares[WIDTH];
    const int start = threadIdx.x / H * H, unit = threadIdx.x % H;
    __syncthreads();
    d_product[threadIdx.x] = product[threadIdx.x];
    __syncthreads();
    float sum = 0.f;
#pragma unroll 64
    for (int k = 0; k < H; ++k) sum += d_product[start + k] * weights[(start + k) * H + unit];
    shares[threadIdx.x] = sum;
    __syncthreads();
    for (int g = 0; g < G && start == 0; ++g) d_h_carried[unit] += shares[g * H + unit];
#endif
  }
}
