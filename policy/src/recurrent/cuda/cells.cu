// One step of each cell: the sums of `fused/cells.rs`, with a thread for each of N x H units.
//
//   gates      [N, G*H]   the input's product; then the gates; then that product's gradient
//   recurrent  [N, G*H]   the state's product, without its bias; then its gradient
//   before     [P, N, H]  h, and for an LSTM c, already masked
//   keep       [N]        the next step's mask, or null at the last step

typedef long long Index;

struct Unit {
  Index index, column, hidden, count, first_gate;
  bool exists, is_kept;

  __device__ Unit(Index envs, Index hidden, int gates, const bool* keep)
      : index((Index)blockIdx.x * blockDim.x + threadIdx.x), hidden(hidden), count(envs * hidden) {
    Index env = index / hidden;
    column = index - env * hidden;
    first_gate = env * gates * hidden + column;
    exists = env < envs;
    is_kept = exists && (!keep || keep[env]);
  }

  __device__ Index gate(int number) const { return first_gate + number * hidden; }
  __device__ Index bias(int number) const { return column + number * hidden; }
  __device__ Index cell() const { return count + index; }
  // Chooses rather than multiplies, so that NaN is cleared too.
  __device__ float kept(float value) const { return is_kept ? value : 0.0f; }
};

__device__ float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

// `after` is the next step's `before`.
#define FORWARD(name)                                                                      \
  extern "C" __global__ void name(Index envs, Index hidden, float* gates, float* recurrent, \
                                  const float* before, const bool* keep, const float* bias, \
                                  float* after, float* output)

// `carried` goes from the gradient of `after` to the part of that of `before` which bypasses the
// recurrent product.
#define BACKWARD(name)                                                                     \
  extern "C" __global__ void name(Index envs, Index hidden, float* gates, float* recurrent, \
                                  const float* before, const bool* keep,                    \
                                  const float* d_output, float* carried)

FORWARD(gru_forward) {
  Unit u(envs, hidden, 3, keep);
  if (!u.exists) return;
  float r = sigmoid(gates[u.gate(0)] + recurrent[u.gate(0)] + bias[u.bias(0)]);
  float z = sigmoid(gates[u.gate(1)] + recurrent[u.gate(1)] + bias[u.bias(1)]);
  float hn = recurrent[u.gate(2)] + bias[u.bias(2)];
  float n = tanhf(gates[u.gate(2)] + r * hn);
  float h = n + z * (before[u.index] - n);
  gates[u.gate(0)] = r;
  gates[u.gate(1)] = z;
  gates[u.gate(2)] = n;
  recurrent[u.gate(2)] = hn;
  output[u.index] = h;
  after[u.index] = u.kept(h);
}

BACKWARD(gru_backward) {
  Unit u(envs, hidden, 3, keep);
  if (!u.exists) return;
  float r = gates[u.gate(0)], z = gates[u.gate(1)], n = gates[u.gate(2)];
  float d_h = d_output[u.index] + u.kept(carried[u.index]);
  float d_n = d_h * (1.0f - z) * (1.0f - n * n);
  float d_z = d_h * (before[u.index] - n) * z * (1.0f - z);
  float d_r = d_n * recurrent[u.gate(2)] * r * (1.0f - r);
  gates[u.gate(0)] = recurrent[u.gate(0)] = d_r;
  gates[u.gate(1)] = recurrent[u.gate(1)] = d_z;
  gates[u.gate(2)] = d_n;
  recurrent[u.gate(2)] = d_n * r;
  carried[u.index] = d_h * z;
}

FORWARD(lstm_forward) {
  Unit u(envs, hidden, 4, keep);
  if (!u.exists) return;
  float sums[4];
  for (int k = 0; k < 4; k++) sums[k] = gates[u.gate(k)] + recurrent[u.gate(k)] + bias[u.bias(k)];
  float i = sigmoid(sums[0]), f = sigmoid(sums[1]), g = tanhf(sums[2]), o = sigmoid(sums[3]);
  float c = f * before[u.cell()] + i * g;
  float h = o * tanhf(c);
  float saved[4] = {i, f, g, o};
  for (int k = 0; k < 4; k++) gates[u.gate(k)] = saved[k];
  output[u.index] = h;
  after[u.index] = u.kept(h);
  after[u.cell()] = u.kept(c);
}

BACKWARD(lstm_backward) {
  Unit u(envs, hidden, 4, keep);
  if (!u.exists) return;
  float i = gates[u.gate(0)], f = gates[u.gate(1)], g = gates[u.gate(2)], o = gates[u.gate(3)];
  float c_before = before[u.cell()];
  float tanh_c = tanhf(f * c_before + i * g);
  float d_h = d_output[u.index] + u.kept(carried[u.index]);
  float d_c = u.kept(carried[u.cell()]) + d_h * o * (1.0f - tanh_c * tanh_c);
  float d_sums[4] = {d_c * g * i * (1.0f - i), d_c * c_before * f * (1.0f - f),
                     d_c * i * (1.0f - g * g), d_h * tanh_c * o * (1.0f - o)};
  for (int k = 0; k < 4; k++) gates[u.gate(k)] = recurrent[u.gate(k)] = d_sums[k];
  carried[u.index] = 0.0f;
  carried[u.cell()] = d_c * f;
}
