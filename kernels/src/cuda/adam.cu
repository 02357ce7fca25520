// One step of AMSGrad, in one pass over memory. It is compiled with the two RATEs.

// `coefficients` are the scale, the step size and epsilon. A scale of zero only zeroes the gradients.
extern "C" __global__ void step(float* parameters, float* gradients, float* means, float* mean_squares,
                                float* peaks, const float* coefficients, int count) {
  const int place = blockIdx.x * blockDim.x + threadIdx.x;
  if (place >= count) return;
  const float scale = coefficients[0], gradient = gradients[place] * scale;
  gradients[place] = 0.f;
  if (scale == 0.f) return;
  const float mean = means[place] += (gradient - means[place]) * RATE_1;
  const float square = mean_squares[place] += (gradient * gradient - mean_squares[place]) * RATE_2;
  const float peak = peaks[place] = fmaxf(peaks[place], square);
  parameters[place] -= coefficients[1] * mean / (sqrtf(peak) + coefficients[2]);
}
