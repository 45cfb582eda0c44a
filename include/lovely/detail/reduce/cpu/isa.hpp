// Picks the instruction set at run time.
#pragma once

#include "lovely/detail/reduce/cpu/avx2.hpp"
#include "lovely/detail/reduce/cpu/baseline.hpp"

LOVELY_BEGIN_DETAIL

enum class Isa { Baseline, Avx2 };

inline Isa best_isa() {
#if defined(__x86_64__)
  static const Isa best = avx2::is_supported() ? Isa::Avx2 : Isa::Baseline;
  return best;
#else
  return Isa::Baseline;
#endif
}

/// Calls `use` with the Kernels of an instruction set that this processor has.
template <class Use>
auto with_kernels([[maybe_unused]] Isa isa, Use use) {
#if defined(__x86_64__)
  if (isa == Isa::Avx2) return use(avx2::Kernels{});
#endif
  return use(baseline::Kernels{});
}

LOVELY_END_DETAIL
