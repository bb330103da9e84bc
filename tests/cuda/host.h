// Just enough of CUDA to run our kernels on the host.
//
// Blocks run one after another. A block's threads are fibers, each of which runs until it reaches a
// barrier. They take turns in rising and falling order, so a missing barrier gives a wrong result.
// Warps, and races between blocks, are not modelled.
#include <setjmp.h>
#include <time.h>
#include <ucontext.h>
#include <utility>

// <cmath> has these too, but takes longer to compile than all the rest.
#define MATH(name) \
  static float name(float x) { return __builtin_##name##f(x); } \
  static double name(double x) { return __builtin_##name(x); }
MATH(exp) MATH(log) MATH(sqrt) MATH(tanh)

static unsigned long long globaltimer() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

#define __global__
#define __device__ static
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, blockDim;

template <class T> static void atomicAdd(T* address, T value) { *address += value; }

static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

// A fiber is started once, by setcontext. Later turns use _longjmp, which needs no system call.
struct Fiber { jmp_buf place; bool started, done; char stack[1 << 15]; };
static Fiber fibers[1024];
static jmp_buf scheduler;
static void (*body)();

static void __syncthreads() {
  if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void run_fiber() {
  for (;;) {
    body();
    fibers[threadIdx.x].done = true;
    __syncthreads();
  }
}

// Run this thread up to its next barrier or its end. True if it has ended.
static bool take_turn(Fiber& fiber) {
  if (_setjmp(scheduler)) return fiber.done;
  fiber.done = false;
  if (fiber.started) _longjmp(fiber.place, 1);
  fiber.started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack;
  context.uc_stack.ss_size = sizeof fiber.stack;
  makecontext(&context, run_fiber, 0);
  return setcontext(&context);
}

// False if some threads left while others waited at a barrier, which a GPU does not allow.
static bool run_block() {
  for (unsigned round = blockIdx.x;; round++) {
    unsigned done = 0;
    for (unsigned t = 0; t < blockDim.x; t++) {
      threadIdx.x = round % 2 ? blockDim.x - 1 - t : t;
      done += take_turn(fibers[threadIdx.x]);
    }
    if (done == blockDim.x) return true;
    if (done) break;
  }
  for (Fiber& fiber : fibers) fiber.started = false;
  return false;
}

// As in CUDA, each argument is a pointer to raw bytes, and nothing checks what they are.
template <class... Types>
static bool launch(void (*kernel)(Types...), unsigned blocks, unsigned threads, void** args) {
  static void (*current)(Types...);
  static void** bytes;
  current = kernel, bytes = args;
  body = [] {
    []<size_t... K>(std::index_sequence<K...>) {
      current(*(Types*)bytes[K]...);
    }(std::index_sequence_for<Types...>());
  };
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    if (!run_block()) return false;
  return true;
}
