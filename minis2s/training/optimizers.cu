// adam_update of optimizers.py, with a thread for each weight.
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
