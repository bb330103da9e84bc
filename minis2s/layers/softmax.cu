// The cross-entropy of softmax.py. Both kernels work in place on the (N, V) buffer.

// The largest, or else the sum, of `value` over the block's threads, which are a power of two.
__device__ real reduce(real value, bool largest) {
  __shared__ real partial[BLOCK];
  partial[threadIdx.x] = value;
  __syncthreads();
  for (unsigned stride = blockDim.x / 2; stride > 0; stride /= 2) {
    if (threadIdx.x < stride) {
      real a = partial[threadIdx.x], b = partial[threadIdx.x + stride];
      partial[threadIdx.x] = largest ? (a > b ? a : b) : a + b;
    }
    __syncthreads();
  }
  real result = partial[0];
  __syncthreads();  // all have read it before the next reduction overwrites it
  return result;
}

// A block for each row. Thread t takes the classes t, t + blockDim.x, and so on.
extern "C" __global__ void logits_to_probabilities(
    real* logits, const int64* targets, real* losses, int64 V) {
  real* z = logits + blockIdx.x * V;
  real z_target = z[targets[blockIdx.x]];  // read before the first barrier, written after it

  real top = z_target;
  for (int64 j = threadIdx.x; j < V; j += blockDim.x) top = z[j] > top ? z[j] : top;
  top = reduce(top, true);

  real total = 0;
  for (int64 j = threadIdx.x; j < V; j += blockDim.x) {
    z[j] = exp(z[j] - top);
    total += z[j];
  }
  total = reduce(total, false);

  for (int64 j = threadIdx.x; j < V; j += blockDim.x) z[j] /= total;
  if (threadIdx.x == 0) losses[blockIdx.x] = log(total) - (z_target - top);
}

extern "C" __global__ void probabilities_to_gradient(
    real* probabilities, const int64* targets, const real* dlosses, real smoothing, int64 V) {
  real* p = probabilities + blockIdx.x * V;
  for (int64 j = threadIdx.x; j < V; j += blockDim.x) {
    real q = (1 - smoothing) * (j == targets[blockIdx.x]) + smoothing / V;
    p[j] = (p[j] - q) * dlosses[blockIdx.x];
  }
}
