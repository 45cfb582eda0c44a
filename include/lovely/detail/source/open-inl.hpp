// The definitions of what open.hpp declares. See Note [Parts].
#pragma once

#include <memory>

#include "lovely/detail/source/decoders.hpp"
#include "lovely/detail/source/nested.hpp"
#include "lovely/detail/source/open.hpp"
#include "lovely/detail/source/sparse.hpp"

LOVELY_BEGIN_DETAIL

LOVELY_PART_API DenseSource open_dense(const Classified& classified) {
  return classified.facts.kind == Kind::Quantized ? quantized_source(in_memory(classified.tensor))
                                                  : strided_source(strided_tensor(classified));
}

LOVELY_PART_API std::unique_ptr<Source> open_source(const Classified& classified) {
  const at::Tensor& t = classified.tensor;
  if (classified.facts.kind == Kind::Sparse)
    return std::make_unique<SparseSource>(in_memory(t, values_part(t)));
  if (classified.facts.kind == Kind::Nested) return std::make_unique<NestedSource>(in_memory(t));
  return std::make_unique<DenseSource>(open_dense(classified));
}

LOVELY_END_DETAIL
