// Picks the instruction set at run time.
#pragma once

#include <atomic>

#include "lovely/detail/config.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/reduce/cpu/avx2.hpp"
#include "lovely/detail/reduce/cpu/baseline.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"

LOVELY_BEGIN_DETAIL

enum class Isa { Baseline, Avx2 };

inline Isa best_isa() {
#if defined(__x86_64__)
  static std::atomic<Isa*> slot{nullptr};
  return made_once(slot, [] { return avx2::is_supported() ? Isa::Avx2 : Isa::Baseline; });
#else
  return Isa::Baseline;
#endif
}

/// `isa` must be one that this processor has.
inline Kernels kernels_for([[maybe_unused]] Isa isa, Scalar scalar) {
#if defined(__x86_64__)
  if (isa == Isa::Avx2) return avx2::kernels_for(scalar);
#endif
  return baseline::kernels_for(scalar);
}

template <class Lane, bool kSkipNonFinite>
auto pair_kernel([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::Avx2) return avx2::judge_pairs<Lane, kSkipNonFinite>;
#endif
  return baseline::judge_pairs<Lane, kSkipNonFinite>;
}

LOVELY_END_DETAIL
