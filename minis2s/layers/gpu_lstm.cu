// One step of the LSTM, as lstm.py and the loop of recurrent.py compute it.
// Each kernel has a thread for each entry of the step's h, which is (n, H). z and dz are (n, 4H).

__device__ real sigmoid(real z) { return real(0.5) * tanh(real(0.5) * z) + real(0.5); }

// z holds the sum of the two products, without their biases.
extern "C" __global__ void lstm_forward(
    const real* z, const real* b_ih, const real* b_hh, const real* h_prev, const real* c_prev,
    real* i, real* f, real* g, real* o, real* tanh_c, real* c, real* h, real* h_prev_copy,
    int64 n, int64 H) {
  int64 k = THREAD_INDEX, row = k / H, unit = k % H;
  if (row >= n) return;

  real gates[4];
  for (int gate = 0; gate < 4; gate++) {
    int64 column = gate * H + unit;
    gates[gate] = z[row * 4 * H + column] + b_ih[column] + b_hh[column];
  }
  real input = sigmoid(gates[0]), forget = sigmoid(gates[1]);
  real candidate = tanh(gates[2]), output = sigmoid(gates[3]);
  real cell = forget * c_prev[k] + input * candidate;
  real squashed = tanh(cell);

  i[k] = input, f[k] = forget, g[k] = candidate, o[k] = output, tanh_c[k] = squashed;
  c[k] = cell;
  h[k] = output * squashed;
  h_prev_copy[k] = h_prev[k];  // dW_hh needs all steps' rows in one array, and this saves a launch
}

// `carries` is 0 where truncation cuts the gradient off from the step before.
extern "C" __global__ void lstm_backward(
    const real* dy, const real* dh_next, const real* dc_next,
    const real* i, const real* f, const real* g, const real* o,
    const real* c_prev, const real* tanh_c, real* dz, real* dc_prev, int64 carries,
    int64 n, int64 H) {
  int64 k = THREAD_INDEX, row = k / H, unit = k % H;
  if (row >= n) return;

  real input = i[k], forget = f[k], candidate = g[k], output = o[k], squashed = tanh_c[k];
  real dh = dy[k] + dh_next[k];
  real dc = dh * output * (1 - squashed * squashed) + dc_next[k];

  real* dgates = dz + row * 4 * H + unit;
  dgates[0] = dc * candidate * input * (1 - input);
  dgates[H] = dc * c_prev[k] * forget * (1 - forget);
  dgates[2 * H] = dc * input * (1 - candidate * candidate);
  dgates[3 * H] = dh * squashed * output * (1 - output);
  if (carries) dc_prev[k] += dc * forget;
}
