// Picks the instruction set at run time.
#pragma once

#include <atomic>

#include "lovely/detail/config.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/reduce/cpu/avx2.hpp"
#include "lovely/detail/reduce/cpu/avx512.hpp"
#include "lovely/detail/reduce/cpu/baseline.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"

LOVELY_BEGIN_DETAIL

inline Isa best_isa() {
#if defined(__x86_64__)
  static std::atomic<Isa*> slot{nullptr};
  return made_once(slot, [] {
    return avx512::is_supported() ? Isa::Avx512 : avx2::is_supported() ? Isa::Avx2 : Isa::Baseline;
  });
#else
  return Isa::Baseline;
#endif
}

/// `isa` must be one that this processor has.
LOVELY_PART_API Kernels kernels_for(Isa isa, Scalar scalar);

/// They are null for most encodings.
inline DirectKernels direct_kernels([[maybe_unused]] Isa isa, [[maybe_unused]] Encoding encoding) {
#if defined(__x86_64__)
  if (isa == Isa::Avx512) return avx512::direct_kernels(encoding);
  if (isa == Isa::Avx2) return avx2::direct_kernels(encoding);
#endif
  return {};
}

/// May be null.
template <bool kScans>
JudgeQuietPairs quiet_pair_kernel([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::Avx512) return avx512::judge_quiet_pairs<kScans>;
  if (isa == Isa::Avx2) return avx2::judge_quiet_pairs<kScans>;
#endif
  return nullptr;
}

/// It is bound by the divider, which AVX-512 does not widen.
template <class Lane, bool kSkipNonFinite>
auto pair_kernel([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa >= Isa::Avx2) return avx2::judge_pairs<Lane, kSkipNonFinite>;
#endif
  return baseline::judge_pairs<Lane, kSkipNonFinite>;
}

LOVELY_END_DETAIL

#if !defined(LOVELY_PART)
#include "lovely/detail/reduce/cpu/isa-inl.hpp"
#endif
