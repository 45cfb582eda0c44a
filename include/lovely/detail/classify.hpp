// The one place that decides what kind of tensor this is, and whether it is safe to read.
// The order of the questions matters: most accessors throw on some kind.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/compat.hpp"
#include "lovely/detail/components.hpp"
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
  const bool jagged = is_python_subclass(t);
  if (jagged) facts.shape = known_sizes(t);
  if (jagged && t.is_meta()) return;  // Its lengths are data.
  const Tensors components = nested_components(t);
  if (!jagged) facts.shape = {static_cast<int64_t>(components.size())};
  int64_t numel = 0;
  for (const at::Tensor& component : components) {
    const c10::IntArrayRef sizes = component.sizes();
    if (facts.shape.size() == 1) facts.shape.insert(facts.shape.end(), sizes.begin(), sizes.end());
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (facts.shape.at(dim + 1) != sizes[dim]) facts.shape[dim + 1] = kVariableSize;
    }
    numel += component.numel();
  }
  set_count(facts, numel);
  for (const at::Tensor& component : components) {
    if (!t.is_meta()) require_storage(component);
  }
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

inline void require_quantizer(const at::Tensor& t) {
  try {
    t.qscheme();
  } catch (const c10::Error&) {
    cannot_read("no scale and zero point");
  }
}

inline Summary::State state_of(const Classified& it) {
  const at::Tensor& t = it.tensor;
  if (it.facts.numel == 0) return Summary::State::Empty;
  if (t.is_meta()) return Summary::State::Meta;
  if (it.kind != Kind::Nested && it.kind != Kind::Zeros) require_own_data(t);
  const Family family = dtype_of(t).family;
  if (family == Family::Opaque || (family == Family::Quantized && it.kind != Kind::Quantized)) {
    return Summary::State::Opaque;
  }
  if (it.kind == Kind::Unknown) cannot_read("unknown layout");
  if (!it.facts.numel) cannot_read("the sizes are symbolic");
  require_no_capture(t.device());
  if (it.kind == Kind::Quantized) require_quantizer(t);
  if (it.kind == Kind::Dense || it.kind == Kind::Quantized) require_storage(t);
  if (it.kind == Kind::Sparse) {
    for (const auto& member : sparse_members(t)) require_storage(member.second);
  }
  return Summary::State::Readable;
}

/// The first half of `classify`, which must be outside any RawOperatorScope.
inline Classified unwrapped(const at::Tensor& wrapped) {
  Classified it;
  if (!wrapped.defined()) return it;
  const bool done = attempt(it.facts, [&] {
    Unwrapped inner = unwrap(wrapped);
    it.tensor = std::move(inner.tensor);
    it.facts.batched = inner.batched;
  });
  if (!done) it.tensor = wrapped;
  return it;
}

/// The second half, which must be inside one.
inline void find_facts(Classified& it) {
  const at::Tensor& t = it.tensor;
  if (!t.defined()) return;
  Summary& facts = it.facts;
  attempt(facts, [&] {
    const Dtype& dtype = dtype_of(t);
    facts.dtype = dtype.name;
    facts.is_complex = dtype.family == Family::Complex;
    facts.element_size = static_cast<int>(t.element_size());
    facts.device = t.device() == c10::Device(c10::kCPU) ? "cpu" : t.device().str();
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
    if (facts.state != Summary::State::Unreadable) facts.state = state_of(it);
  });
}

/// Reads no values and never throws. Call it in a QuietScope.
inline Classified classify(const at::Tensor& wrapped) {
  Classified it = unwrapped(wrapped);
  const RawOperatorScope raw;
  find_facts(it);
  return it;
}

LOVELY_END_DETAIL
