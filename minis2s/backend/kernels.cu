// The kernels that kernels.py launches. Each has a plain twin in NumPy, which it is tested against.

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

// Each block sums the squares of its own `width` entries of x.
extern "C" __global__ void sum_of_squares(const real* x, real* sums, int64 count, int64 width) {
  int64 start = blockIdx.x * width;
  real sum = 0;
  for (int64 k = start + threadIdx.x; k < start + width && k < count; k += blockDim.x)
    sum += x[k] * x[k];
  sum = reduce(sum, false);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// The masks of dropout_mask, made on the device from the very numbers that NumPy's PCG64 would draw.
// So a seed means the same run on both devices, and no mask is uploaded.
//
// PCG64 steps a 128-bit state by s -> a s + c. Steps compose into a map of the same form, so a
// thread reaches its own place in the stream by repeated squaring.

struct Wide { uint64 high, low; };

__device__ Wide multiply_add(Wide a, Wide s, Wide c) {
  uint64 low = a.low * s.low + c.low;
  uint64 high = __umul64hi(a.low, s.low) + a.low * s.high + a.high * s.low + c.high;
  return {high + (low < c.low), low};
}

// Thread k makes draw k, whose 64 bits decide four entries.
extern "C" __global__ void dropout_mask(
    real* mask, int64 count, uint64 dropped, real scale,
    uint64 state_high, uint64 state_low, uint64 increment_high, uint64 increment_low) {
  int64 k = THREAD_INDEX;
  if (4 * k >= count) return;

  Wide s = {state_high, state_low};
  Wide a = {0x2360ed051fc65da4, 0x4385df649fccf645}, c = {increment_high, increment_low};
  for (int64 steps = k + 1; steps > 0; steps /= 2) {
    if (steps % 2) s = multiply_add(a, s, c);
    c = multiply_add(a, c, c);  // twice the map: a (a s + c) + c
    a = multiply_add(a, a, {0, 0});
  }
  uint64 folded = s.high ^ s.low, turn = s.high >> 58;
  uint64 draw = (folded >> turn) | (folded << ((64 - turn) % 64));

  for (int64 j = 4 * k; j < 4 * k + 4 && j < count; j++, draw >>= 16)
    mask[j] = (draw & 0xffff) >= dropped ? scale : real(0);
}

// Threads with the same id add to the same entry, so the add is atomic. Their order is not fixed,
// and the last bits of the sum vary from run to run.
extern "C" __global__ void scatter_add(
    real* table, const int64* ids, const real* rows, int64 count, int64 width) {
  int64 k = THREAD_INDEX;
  if (k >= count) return;
  atomicAdd(&table[ids[k / width] * width + k % width], rows[k]);
}

// adam_update of tuning.py, with a thread for each weight.
// It takes 1 - beta, since float32 would lose digits in working that out.
extern "C" __global__ void adam_update(
    real* w, const real* grad, real* m, real* v, int64 count,
    real scale, real one_less_beta1, real one_less_beta2, real rate, real eps) {
  int64 k = THREAD_INDEX;
  if (k >= count) return;
  real g = scale * grad[k];
  m[k] += one_less_beta1 * (g - m[k]);
  v[k] += one_less_beta2 * (g * g - v[k]);
  w[k] -= rate * m[k] / (sqrt(v[k]) + eps);
}
