// Holds the fused kernels against the CPU, the first time that they are used for a dtype on a
// device.
#pragma once

#include <ATen/ops/arange.h>

#include <array>
#include <mutex>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/reduce/cpu/reducer.hpp"
#include "lovely/detail/reduce/cuda/module.hpp"
#include "lovely/detail/reduce/cuda/reducer.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/readback.hpp"

LOVELY_BEGIN_DETAIL

/// Smooth values with zeros, infinities and NaN among them, and then arbitrary bits. They come as
/// integers of the same size, which every device can copy.
inline at::Tensor hard_sample(c10::ScalarType dtype, int64_t half) {
  const at::Tensor wave = at::arange(half, c10::kDouble).sin().mul(50).add(60);
  wave.slice(0, 0, half, 97).zero_();
  if (c10::isFloatingType(dtype)) {
    wave[1001].fill_(infinity());
    wave[2002].fill_(-infinity());
    wave[3003].fill_(not_a_number());
  }
  const auto size = static_cast<int64_t>(c10::elementSize(dtype));
  at::Tensor sample = reinterpret(wave.to(dtype), plain_dtype_of_size(size)).repeat({2});
  char* const arbitrary = static_cast<char*>(sample.data_ptr()) + half * size;
  uint64_t state = 1;
  for (int64_t i = 0; i < half * size; ++i) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    arbitrary[i] = static_cast<char>(state >> 56U);
  }
  return sample;
}

/// Which of the device's results is wrong, or null.
inline const char* first_difference(const cuda_api::Runtime& runtime,
                                    const cuda_api::Module& kernels, const at::Tensor& here,
                                    const at::Tensor& there) {
  CpuReducer host(dtype_of(here).encoding());
  host.scan(here, 1);
  const Stats right = host.stats();
  const Edges edges = edges_between(*right.min, *right.max);
  host.count(here, 1, edges);

  CudaReducer device(runtime, kernels, there, true);
  Readback readback;
  device.scan(there, 1, readback);
  readback.fetch();
  device.end_round();
  const Stats found = device.stats();
  const auto counts = [](const Stats& stats) {
    return std::array{stats.finite, stats.nan, stats.pos_inf, stats.neg_inf, stats.zeros};
  };
  if (counts(found) != counts(right)) return "counts";
  if (found.min != right.min || found.max != right.max) return "range";
  const double tolerance = 1e-5 * *right.stddev();
  if (!(magnitude(*found.mean() - *right.mean()) <= tolerance &&
        magnitude(*found.stddev() - *right.stddev()) <= tolerance))
    return "moments";
  return device.edge_counts() == host.edge_counts(edges) ? nullptr : "histogram";
}

/// Throws cuda_api::Failure, now and at every later call, if the kernels are wrong or missing.
inline cuda_api::Module checked_module_for(cuda_api::Runtime& runtime, const at::Tensor& part) {
  const Scalar scalar = dtype_of(part).scalar;
  cuda_api::Module kernels = module_for(runtime, part.device().index(), scalar);
  if (kernels.is_checked) return kernels;

  constexpr int64_t kHalf = 24000;
  const at::Tensor here = hard_sample(part.scalar_type(), kHalf);
  const at::Tensor there = here.to(part.device());
  // The first view is misaligned and of odd length, and the second has gaps.
  const auto views = [&](const at::Tensor& bits) {
    const at::Tensor t = reinterpret(bits, part.scalar_type());
    return std::array{t.narrow(0, 1, kHalf - 3), t.view({-1, 100}).narrow(1, 3, 91)};
  };
  for (size_t i = 0; i < 2 && kernels.failure.empty(); ++i) {
    if (const char* wrong = first_difference(runtime, kernels, views(here)[i], views(there)[i])) {
      kernels.failure = std::string("the fused kernel failed its self-check, in the ") + wrong;
    }
  }
  kernels.is_checked = true;
  {
    const std::lock_guard<std::mutex> lock(runtime.mutex);
    runtime.modules[{part.device().index(), static_cast<int>(scalar)}] = kernels;
  }
  if (!kernels.failure.empty()) throw cuda_api::Failure(kernels.failure);
  return kernels;
}

LOVELY_END_DETAIL
