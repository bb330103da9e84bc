// Just enough of CUDA to run our kernels on the host.
//
// Blocks run one after another. A block's threads are fibers, each of which runs until it reaches a
// barrier. They take turns in rising and falling order, so a missing barrier gives a wrong result.
// Warps, and races between blocks, are not modelled.
#include <chrono>
#include <cmath>
#include <ucontext.h>
#include <utility>

using std::exp, std::log, std::sqrt, std::tanh;  // with their float overloads

#define __global__
#define __device__ static
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, blockDim;

template <class T> static void atomicAdd(T* address, T value) { *address += value; }

static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

struct Fiber { ucontext_t context; bool done; char stack[1 << 15]; };
static Fiber fibers[1024];
static ucontext_t scheduler;
static void (*body)();

static void __syncthreads() { swapcontext(&fibers[threadIdx.x].context, &scheduler); }

static void run_fiber() {
  body();
  fibers[threadIdx.x].done = true;
}

// False if some threads left while others waited at a barrier, which a GPU does not allow.
static bool run_block_with_barriers() {
  for (unsigned t = 0; t < blockDim.x; t++) {
    Fiber& fiber = fibers[t];
    fiber.done = false;
    getcontext(&fiber.context);
    fiber.context.uc_stack.ss_sp = fiber.stack;
    fiber.context.uc_stack.ss_size = sizeof fiber.stack;
    fiber.context.uc_link = &scheduler;
    makecontext(&fiber.context, run_fiber, 0);
  }
  for (unsigned round = blockIdx.x;; round++) {
    unsigned done = 0;
    for (unsigned t = 0; t < blockDim.x; t++) {
      threadIdx.x = round % 2 ? blockDim.x - 1 - t : t;
      swapcontext(&scheduler, &fibers[threadIdx.x].context);
      done += fibers[threadIdx.x].done;
    }
    if (done) return done == blockDim.x;
  }
}

// As in CUDA, each argument is a pointer to raw bytes, and nothing checks what they are.
template <class... Types>
static bool launch(void (*kernel)(Types...), unsigned blocks, unsigned threads, void** args,
                   bool barriers) {
  static void (*current)(Types...);
  static void** bytes;
  current = kernel, bytes = args;
  body = [] {
    []<size_t... K>(std::index_sequence<K...>) {
      current(*(Types*)bytes[K]...);
    }(std::index_sequence_for<Types...>());
  };
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    if (barriers && !run_block_with_barriers()) return false;
    for (threadIdx.x = 0; !barriers && threadIdx.x < threads; threadIdx.x++) body();
  }
  return true;
}
