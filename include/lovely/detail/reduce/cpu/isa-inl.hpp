// The definition of what isa.hpp declares. See Note [Parts].
#pragma once

#include "lovely/detail/reduce/cpu/isa.hpp"

LOVELY_BEGIN_DETAIL

LOVELY_PART_API Kernels kernels_for([[maybe_unused]] Isa isa, Scalar scalar) {
#if defined(__x86_64__)
  if (isa == Isa::Avx512) return avx512::kernels_for(scalar);
  if (isa == Isa::Avx2) return avx2::kernels_for(scalar);
#endif
  return baseline::kernels_for(scalar);
}

LOVELY_END_DETAIL
