// The definitions of what host.hpp declares. See Note [Parts].
#pragma once

#include <memory>
#include <optional>

#include "lovely/detail/reduce/cpu/float8_reducer.hpp"
#include "lovely/detail/reduce/cpu/host.hpp"
#include "lovely/detail/reduce/cpu/isa.hpp"
#include "lovely/detail/reduce/cpu/vector_reducer.hpp"

LOVELY_BEGIN_DETAIL

LOVELY_PART_API std::unique_ptr<HostReducer> make_host_reducer(Encoding encoding, Parallel parallel,
                                                               std::optional<Isa> isa) {
  if (is_floating(encoding.scalar) && size_of(encoding.scalar) == 1) {
    return std::make_unique<Float8Reducer>(encoding.scalar, parallel);
  }
  return std::make_unique<VectorReducer>(encoding, isa.value_or(best_isa()), parallel);
}

LOVELY_PART_API bool are_finite_on_host(const char* data, size_t bytes, uint64_t exponents) {
#if defined(__x86_64__)
  if (best_isa() >= Isa::Avx2) return avx2::are_finite(data, bytes, exponents);
#endif
  return baseline::are_finite(data, bytes, exponents);
}

LOVELY_END_DETAIL
