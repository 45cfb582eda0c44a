// From a tensor's kind to the source of its values.
#pragma once

#include <memory>

#include "lovely/detail/classify.hpp"
#include "lovely/detail/source/nested.hpp"
#include "lovely/detail/source/sparse.hpp"

LOVELY_BEGIN_DETAIL

/// The strided tensor that holds the values of a Dense, Zeros or Mkldnn one.
inline at::Tensor strided_tensor(const Classified& it) {
  const at::Tensor& t = it.tensor;
  if (it.kind == Kind::Zeros) return expanded_zero(t.scalar_type(), t.sizes());
  if (it.kind == Kind::Mkldnn) return t.to_dense();
  if (!is_python_subclass(t)) return t.is_cpu() || t.numel() > kSmallTensor ? t : copy_to_host(t);
  at::Tensor bare = reinterpret(t, t.scalar_type());
  bare._set_neg(t.is_neg());
  bare._set_conj(t.is_conj());
  return bare;
}

/// The elements of such a tensor as integers of the same size, whatever they mean.
inline DenseSource stored_bits(const Classified& it) {
  const at::Tensor t = strided_tensor(it);
  require_storage(t);
  return DenseSource({reinterpret(t, plain_dtype_of_size(t.element_size()))});
}

/// For a Readable tensor that is neither sparse nor nested.
inline DenseSource open_dense(const Classified& it) {
  return it.kind == Kind::Quantized ? quantized_source(it.tensor)
                                    : strided_source(strided_tensor(it));
}

/// For a Readable tensor.
inline std::unique_ptr<Source> open_source(const Classified& it) {
  if (it.kind == Kind::Sparse) return std::make_unique<SparseSource>(it.tensor);
  if (it.kind == Kind::Nested) return std::make_unique<NestedSource>(it.tensor);
  return std::make_unique<DenseSource>(open_dense(it));
}

LOVELY_END_DETAIL
