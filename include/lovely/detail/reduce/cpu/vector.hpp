// What kernels/all.inc needs from outside its instruction set's namespace.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"

LOVELY_BEGIN_DETAIL

template <class T, size_t kBytes>
struct VectorOf {
  // g++ drops the attribute from a dependent `using`.
  typedef T type __attribute__((vector_size(kBytes)));  // NOLINT(modernize-use-using)
};

LOVELY_END_DETAIL
