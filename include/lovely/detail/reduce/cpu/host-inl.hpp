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

LOVELY_END_DETAIL
