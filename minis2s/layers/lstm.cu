// The equations of lstm.py, with a thread for each (sequence, hidden unit).
// zx, zh and dz are (n, 4H); all other arrays are (n, H), and count is n * H.

__device__ real sigmoid(real z) { return real(0.5) * tanh(real(0.5) * z) + real(0.5); }

extern "C" __global__ void lstm_forward(
    const real* zx, const real* zh, const real* c_prev,
    real* i, real* f, real* g, real* o, real* c, real* tanh_c, real* h, int64 count, int64 H) {
  int64 k = THREAD_INDEX;
  if (k >= count) return;
  int64 z = k / H * 4 * H + k % H;  // this unit's input gate; the other gates follow H apart

  i[k] = sigmoid(zx[z] + zh[z]);
  f[k] = sigmoid(zx[z + H] + zh[z + H]);
  g[k] = tanh(zx[z + 2 * H] + zh[z + 2 * H]);
  o[k] = sigmoid(zx[z + 3 * H] + zh[z + 3 * H]);
  c[k] = f[k] * c_prev[k] + i[k] * g[k];
  tanh_c[k] = tanh(c[k]);
  h[k] = o[k] * tanh_c[k];
}

extern "C" __global__ void lstm_backward(
    const real* dh, const real* dc_next,
    const real* i, const real* f, const real* g, const real* o,
    const real* c_prev, const real* tanh_c,
    real* dz, real* dc, real* dc_prev, int64 count, int64 H) {
  int64 k = THREAD_INDEX;
  if (k >= count) return;
  int64 z = k / H * 4 * H + k % H;

  real d_o = dh[k] * tanh_c[k];
  dc[k] = dh[k] * o[k] * (1 - tanh_c[k] * tanh_c[k]) + dc_next[k];

  real df = dc[k] * c_prev[k];
  dc_prev[k] = dc[k] * f[k];
  real di = dc[k] * g[k];
  real dg = dc[k] * i[k];

  dz[z + 3 * H] = d_o * o[k] * (1 - o[k]);
  dz[z + 2 * H] = dg * (1 - g[k] * g[k]);
  dz[z + H] = df * f[k] * (1 - f[k]);
  dz[z] = di * i[k] * (1 - i[k]);
}
