// The one place that decides what kind of tensor this is, and whether it is safe to read.
// The order of the questions matters: most accessors throw on some kind.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/unbind.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/compat.hpp"
#include "lovely/detail/storage.hpp"
#include "lovely/detail/unreadable.hpp"
#include "lovely/detail/unwrap.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

enum class Kind { Dense, Zeros, Quantized, Sparse, Mkldnn, Nested, Unknown };

struct Classified {
  /// All that is known without reading a value.
  Summary facts;
  Kind kind = Kind::Unknown;
  /// Without its wrappers.
  at::Tensor tensor;
};

inline bool is_python_subclass(const at::Tensor& t) {
  return t.key_set().has(c10::DispatchKey::Python);
}

inline Kind kind_of(const at::Tensor& t) {
  if (t.is_nested()) return Kind::Nested;
  switch (t.layout()) {
    case c10::kStrided:
      return t.is_quantized() ? Kind::Quantized : t._is_zerotensor() ? Kind::Zeros : Kind::Dense;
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

/// The tensors that a sparse one is made of, under PyTorch's names; the values come last.
inline std::vector<std::pair<const char*, at::Tensor>> sparse_members(const at::Tensor& t) {
  if (t.layout() == c10::kSparse) return {{"indices", t._indices()}, {"values", t._values()}};
  if (t.layout() == c10::kSparseCsr || t.layout() == c10::kSparseBsr) {
    return {{"crow_indices", t.crow_indices()},
            {"col_indices", t.col_indices()},
            {"values", t.values()}};
  }
  return {
      {"ccol_indices", t.ccol_indices()}, {"row_indices", t.row_indices()}, {"values", t.values()}};
}

inline uint64_t saturating_bytes(int64_t count, int64_t element_size) {
  uint64_t bytes = 0;
  return __builtin_mul_overflow(count, element_size, &bytes) ? UINT64_MAX : bytes;
}

/// Sets the count, and the bytes that it would take in a dense tensor.
inline void set_count(Summary& facts, int64_t numel) {
  const Dtype* dtype = dtype_named(facts.dtype);
  const int packed = dtype != nullptr && dtype->family == Family::Quantized ? dtype->packed : 1;
  facts.numel = numel;
  facts.nbytes = saturating_bytes(numel / packed + (numel % packed != 0), facts.element_size);
}

/// The product of sizes that belong to a tensor, where only a zero can be preceded by an overflow.
inline int64_t count_of(c10::IntArrayRef sizes) {
  uint64_t count = 1;
  for (const int64_t size : sizes) count *= static_cast<uint64_t>(size);
  return static_cast<int64_t>(count);
}

inline void set_shape(Summary& facts, std::vector<int64_t> shape) {
  facts.shape = std::move(shape);
  if (std::find(facts.shape.begin(), facts.shape.end(), kVariableSize) == facts.shape.end()) {
    set_count(facts, count_of(facts.shape));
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

inline void set_nested_shape(Summary& facts, const at::Tensor& t) {
  if (is_python_subclass(t)) {  // Jagged: only its Python class knows the lengths.
    facts.shape = known_sizes(t);
    int64_t numel = 0;
    for (const at::Tensor& component : at::unbind(t)) numel += component.numel();
    set_count(facts, numel);
    return;
  }
  const at::Tensor table = t._nested_tensor_size().contiguous();
  const auto components = table.dim() == 2 ? table.size(0) : 0;
  const auto rank = static_cast<size_t>(components == 0 ? 0 : table.size(1));
  facts.shape = {components};
  int64_t numel = 0;
  for (size_t i = 0; i < static_cast<size_t>(components); ++i) {
    const c10::IntArrayRef sizes(reinterpret_cast<const int64_t*>(first_element(table)) + i * rank,
                                 rank);
    if (i == 0) facts.shape.insert(facts.shape.end(), sizes.begin(), sizes.end());
    for (size_t dim = 0; dim < rank; ++dim) {
      if (facts.shape[dim + 1] != sizes[dim]) facts.shape[dim + 1] = kVariableSize;
    }
    numel += count_of(sizes);
  }
  set_count(facts, numel);
}

inline void set_sparse_counts(Summary& facts, const at::Tensor& t) {
  facts.nbytes.reset();
  if (is_python_subclass(t) || has_fake_key(t, 0)) return;
  facts.nnz = t._nnz();
  uint64_t bytes = 0;
  for (const auto& member : sparse_members(t)) {
    bytes += saturating_bytes(member.second.numel(), member.second.element_size());
  }
  facts.nbytes = bytes;
}

inline Summary::State state_of(const Classified& it) {
  const at::Tensor& t = it.tensor;
  if (it.facts.numel == 0) return Summary::State::Empty;
  if (t.is_meta()) return Summary::State::Meta;
  if (has_fake_key(t, 0) || (has_real_storage(t) && t.storage().device().is_meta())) {
    cannot_read("fake tensor has no data");
  }
  const Family family = dtype_of(t).family;
  if (family == Family::Opaque || (family == Family::Quantized && it.kind != Kind::Quantized)) {
    return Summary::State::Opaque;
  }
  if (it.kind == Kind::Unknown) cannot_read("unknown layout");
  // Running a subclass's own operators could do anything, a collective included. One that has
  // real storage is read from there.
  if (is_python_subclass(t) && it.kind != Kind::Nested &&
      (it.kind != Kind::Dense || !it.facts.numel || !has_real_storage(t) ||
       t.storage().data() == nullptr)) {
    cannot_read("a Python subclass holds the data");
  }
  if (it.kind == Kind::Dense || it.kind == Kind::Quantized) require_storage(t);
  return Summary::State::Readable;
}

/// Reads no values and never throws. Call it in a QuietScope.
inline Classified classify(const at::Tensor& wrapped) {
  Classified it;
  if (!wrapped.defined()) return it;
  Summary& facts = it.facts;
  it.tensor = wrapped;
  const bool unwrapped = attempt(facts, [&] {
    Unwrapped inner = unwrap(wrapped);
    it.tensor = std::move(inner.tensor);
    facts.batched = inner.batched;
  });
  attempt(facts, [&] {
    const RawOperatorScope raw;
    const at::Tensor& t = it.tensor;
    facts.dtype = dtype_of(t).name;
    facts.complex = dtype_of(t).family == Family::Complex;
    facts.element_size = static_cast<int>(t.element_size());
    facts.device = t.device().str();
    it.kind = kind_of(t);
    if (it.kind == Kind::Nested) {
      facts.layout = "nested";
      set_nested_shape(facts, t);
    } else {
      set_shape(facts, known_sizes(t));
      facts.names = dimension_names(t);
      facts.layout = layout_name(t.layout());
    }
    if (it.kind == Kind::Sparse) set_sparse_counts(facts, t);
    if (unwrapped) facts.state = state_of(it);
  });
  return it;
}

LOVELY_END_DETAIL
