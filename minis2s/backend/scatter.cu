// Threads with the same id add to the same entry, so the add is atomic. Their order is not fixed,
// and the last bits of the sum vary from run to run.
extern "C" __global__ void scatter_add(
    real* table, const int64* ids, const real* rows, int64 count, int64 width) {
  int64 k = THREAD_INDEX;
  if (k >= count) return;
  atomicAdd(&table[ids[k / width] * width + k % width], rows[k]);
}
