// The one place that decides what kind of tensor this is, and whether it is safe to read.
// The order of the questions matters: most accessors throw on some kind.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/compat.hpp"
#include "lovely/detail/libtorch/cuda/capture.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/python.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/detail/storage/components.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

inline Kind kind_of(const at::Tensor& t) {
  if (t.is_nested()) return Kind::Nested;
  switch (t.layout()) {
    case c10::kStrided:
      if (t.is_quantized()) return Kind::Quantized;
      return t.key_set().has(c10::DispatchKey::ZeroTensor) ? Kind::Zeros : Kind::Dense;
    case c10::kSparse:
    case c10::kSparseCsr:
    case c10::kSparseCsc:
    case c10::kSparseBsr:
    case c10::kSparseBsc:
      return Kind::Sparse;
    case c10::kMkldnn:
      return Kind::Mkldnn;
    default:
      return Kind::Unknown;
  }
}

/// Never asks a symbolic size for its value, which would add a guard to the program being traced.
inline std::vector<int64_t> known_sizes(const at::Tensor& t) {
  std::vector<int64_t> sizes;
  sizes.reserve(t.sym_sizes().size());
  for (const c10::SymInt& size : t.sym_sizes()) {
    sizes.push_back(size.is_heap_allocated() ? kVariableSize : size.as_int_unchecked());
  }
  return sizes;
}

inline void set_nested_shape(Facts& facts, const at::Tensor& t) {
  const bool jagged = is_python_subclass(t);
  if (jagged) facts.shape = known_sizes(t);
  // A jagged tensor keeps its lengths in a tensor, which on the meta device holds nothing.
  if (jagged && t.is_meta()) return;
  const NestedComponents components(t);
  if (!jagged) facts.shape = {static_cast<int64_t>(components.size())};
  int64_t numel = 0;
  components.for_each([&](const at::Tensor& component) {
    const c10::IntArrayRef sizes = component.sizes();
    if (facts.shape.size() == 1) facts.shape.insert(facts.shape.end(), sizes.begin(), sizes.end());
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (facts.shape.at(dim + 1) != sizes[dim]) facts.shape[dim + 1] = kVariableSize;
    }
    numel += component.numel();
  });
  facts.set_count(numel);
  if (!t.is_meta()) components.for_each(require_storage);
}

inline void set_sparse_counts(Facts& facts, const at::Tensor& t) {
  facts.nbytes.reset();
  if (is_python_subclass(t) || has_fake_key(t, 0)) return;
  facts.nnz = sparse_nnz(t);
  uint64_t bytes = 0;
  for (const auto& member : sparse_members(t)) {
    bytes += saturating_bytes(member.second.numel(), member.second.element_size());
  }
  facts.nbytes = bytes;
}

inline void require_quantizer(const at::Tensor& t) {
  try {
    t.qscheme();
  } catch (const c10::Error&) {
    cannot_read("no scale and zero point");
  }
}

inline State state_of(const Facts& facts, const at::Tensor& t) {
  if (facts.numel == 0) return State::Empty;
  if (t.is_meta()) return State::Meta;
  const Kind kind = facts.kind;
  if (kind != Kind::Nested && kind != Kind::Zeros) require_own_data(t);
  const Family family = facts.dtype->family;
  if (family == Family::Opaque || (family == Family::Quantized && kind != Kind::Quantized)) {
    return State::Opaque;
  }
  if (kind == Kind::Unknown) cannot_read("unknown layout");
  if (!facts.numel) cannot_read("the sizes are symbolic");
  require_no_capture(t.device());
  if (kind == Kind::Quantized) require_quantizer(t);
  if (kind == Kind::Dense || kind == Kind::Quantized) require_storage(t);
  if (kind == Kind::Sparse) {
    for (const auto& member : sparse_members(t)) require_storage(member.second);
  }
  return State::Readable;
}

/// Fills in the facts of a tensor without wrappers. Reads no values and never throws. A tensor that
/// is marked unreadable already stays so, and gets whatever metadata it will give.
inline void classify(const at::Tensor& t, Facts& facts) {
  if (!t.defined()) return;
  attempt(facts, [&] {
    facts.dtype = &dtype_of(t);
    facts.element_size = static_cast<int>(t.element_size());
    facts.device = t.device();
    facts.kind = kind_of(t);
    if (facts.kind == Kind::Nested) {
      set_nested_shape(facts, t);
    } else {
      facts.set_shape(known_sizes(t));
      facts.names = dimension_names(t);
      facts.layout = t.layout();
    }
    if (facts.kind == Kind::Sparse) set_sparse_counts(facts, t);
    if (facts.state != State::Unreadable) facts.state = state_of(facts, t);
  });
}

LOVELY_END_DETAIL
