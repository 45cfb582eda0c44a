// Picks the reducer of host memory. Includes no LibTorch header: threads come in as `Parallel`.
#pragma once

#include <memory>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/reduce/cpu/blocks.hpp"
#include "lovely/detail/reduce/cpu/float8_reducer.hpp"
#include "lovely/detail/reduce/cpu/host_reducer.hpp"
#include "lovely/detail/reduce/cpu/isa.hpp"
#include "lovely/detail/reduce/cpu/vector_reducer.hpp"

LOVELY_BEGIN_DETAIL

inline std::unique_ptr<HostReducer> make_host_reducer(Encoding encoding, Parallel parallel,
                                                      Isa isa = best_isa()) {
  if (is_floating(encoding.scalar) && size_of(encoding.scalar) == 1) {
    return std::make_unique<Float8Reducer>(encoding.scalar, parallel);
  }
  return std::make_unique<VectorReducer>(encoding, isa, parallel);
}

LOVELY_END_DETAIL
