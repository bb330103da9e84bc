// The masks of dropout.py, made on the device from the very numbers that NumPy's PCG64 would draw.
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
