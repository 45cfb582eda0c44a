#include "cuda/emulator.hpp"

#include <pthread.h>

#include <cmath>
#include <thread>
#include <utility>
#include <vector>

// NOLINTBEGIN: these are CUDA's names.
namespace lovely::detail::cuda_kernel {
namespace {

struct Index {
  unsigned x;
};
thread_local Index threadIdx, blockIdx;
Index blockDim, gridDim;
pthread_barrier_t barrier;

void __syncthreads() { pthread_barrier_wait(&barrier); }
float __uint_as_float(unsigned bits) { return load<float>(&bits); }
double __longlong_as_double(i64 bits) { return load<double>(&bits); }
i64 __double_as_longlong(double x) { return load<i64>(&x); }

unsigned __float_as_uint(float x) { return load<unsigned>(&x); }
float __saturatef(float x) { return x > 0 ? std::fmin(x, 1.0F) : 0; }
u64 __umul64hi(u64 a, u64 b) { return static_cast<u64>(static_cast<__uint128_t>(a) * b >> 64U); }
// This is not atomic, so that ThreadSanitizer would see two threads that share a counter.
void atomicAdd(unsigned* counter, unsigned amount) { *counter += amount; }

#define __device__
#define __shared__ static
#define LOVELY_UNROLL
#define LOVELY_ROLLED
#define LOVELY_DEVICE_CODE(...) __VA_ARGS__
#include "lovely/detail/reduce/cuda/kernels/all.inc"
// NOLINTEND

template <int... kScalars>
void run_thread(const test::Launch& launch, std::integer_sequence<int, kScalars...> /*all*/) {
  constexpr decltype(&scan<0>) kScans[] = {scan<kScalars>...};
  constexpr decltype(&count<0>) kCounts[] = {count<kScalars>...};
  for (blockIdx.x = 0; blockIdx.x < launch.blocks; ++blockIdx.x) {
    if (launch.edges == nullptr) {
      kScans[launch.scalar](launch.array, launch.partials);
    } else {
      kCounts[launch.scalar](launch.array, launch.partials, *launch.edges);
    }
  }
}

void run_grid(const test::Launch& launch) {
  gridDim.x = launch.blocks;
  blockDim.x = launch.threads;
  pthread_barrier_init(&barrier, nullptr, launch.threads);
  std::vector<std::thread> threads(launch.threads);
  for (unsigned i = 0; i < launch.threads; ++i) {
    threads[i] = std::thread([&launch, i] {
      threadIdx.x = i;
      run_thread(launch, std::make_integer_sequence<int, kF64 + 1>());
    });
  }
  for (std::thread& thread : threads) thread.join();
  pthread_barrier_destroy(&barrier);
}

}  // namespace
}  // namespace lovely::detail::cuda_kernel

void lovely::test::emulate(const Launch& launch) { detail::cuda_kernel::run_grid(launch); }
