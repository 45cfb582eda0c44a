// Reads a tensor of the reference or of the run.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/layouts.hpp"
#include "lovely/detail/divergence/sample.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/summarize.hpp"

LOVELY_BEGIN_DETAIL

/// The distance from 1 to the next number of the dtype; 0 for integers, which are exact.
inline double epsilon_of(const Dtype& dtype) {
  if (dtype.family == Family::Quantized) return 0x1p-7;
  if (dtype.family == Family::Float4) return 0.5;
  return is_floating(dtype.scalar) ? power_of_two(-mantissa_bits(dtype.scalar)) : 0;
}

/// The values at row-major places; of complex ones, the real parts. Call it inside `inspect`.
inline Sample values_at(const at::Tensor& t, Places places) {
  const Scalar scalar = dtype_of(t).scalar;
  at::Tensor host = t;
  if (!t.is_cpu()) {
    const at::Tensor index =
        at::from_blob(places.data(), {static_cast<int64_t>(places.size())}, c10::kLong);
    host = reinterpret(t, plain_dtype_of_size(t.element_size()))
               .reshape(-1)
               .index_select(0, index.to(t.device()))
               .cpu();
    std::iota(places.begin(), places.end(), 0);
  }
  const char* first = first_element(host);
  const bool is_contiguous = host.is_contiguous();
  const int64_t size = host.element_size();
  Sample sample;
  if (is_contiguous && scalar == Scalar::F32) {
    sample.resize(places.size());
    std::transform(places.begin(), places.end(), sample.begin(),
                   [&](int64_t place) { return reinterpret_cast<const float*>(first)[place]; });
    return sample;
  }
  sample.reserve(places.size());
  for (int64_t place : places) {
    int64_t offset = is_contiguous ? std::exchange(place, 0) : 0;
    for (int64_t dim = host.dim(); place > 0 && dim-- > 0; place /= host.size(dim))
      offset += place % host.size(dim) * host.stride(dim);
    sample.push_back(decode(scalar, first + offset * size).as<double>());
  }
  return sample;
}

struct Opened {
  /// Strided and plain, without axes of size 1; undefined if there is a `failure`.
  at::Tensor values;
  Sizes shape;
  double epsilon = 0;
  Sample sample;
  std::string failure = {};
  bool is_empty = false;
  /// It should have values, but they cannot be read.
  bool is_damaged = false;
};

/// Never throws. A sparse tensor is made dense only `if_sparse`.
inline Opened open_values(const at::Tensor& t, bool if_sparse) {
  return inspect(t, kFactsOnly, [&](Subject& subject) {
    Facts& facts = subject.facts;
    Opened opened;
    if (facts.state == State::Readable) {
      attempt(facts, [&] {
        if (facts.kind == Kind::Nested) cannot_read("it is nested");
        if (facts.kind == Kind::Sparse && !if_sparse) cannot_read("it is sparse");
        at::Tensor values =
            facts.kind == Kind::Sparse ? subject.tensor.to_dense() : open_dense(subject).values();
        if (values.is_neg()) values = values.resolve_neg();
        if (std::count(values.sizes().begin(), values.sizes().end(), 1) > 0)
          values = values.squeeze();
        opened = {values, facts.shape, epsilon_of(*facts.dtype),
                  values_at(values, sample_places(values.numel()))};
      });
    }
    opened.failure = state_text(facts.state, facts.reason, false);
    opened.is_empty = facts.state == State::Empty;
    opened.is_damaged = facts.state == State::Unreadable && facts.kind != Kind::Nested;
    return opened;
  });
}

/// The same for an output of a run, which keeps its axes of size 1. Most need no operator to be
/// read.
inline Opened open_output(const at::Tensor& t) {
  const c10::DispatchKeySet rest = t.key_set() -
                                   c10::autograd_dispatch_keyset_with_ADInplaceOrView -
                                   c10::autocast_dispatch_keyset;
  const bool is_plain =
      rest == c10::DispatchKeySet(c10::DispatchKey::CPU) &&
      (t.scalar_type() == c10::kFloat || t.scalar_type() == c10::kBFloat16) && t.numel() > 0 &&
      has_real_storage(t) && t.is_contiguous() &&
      static_cast<size_t>(t.storage_offset()) * t.itemsize() + t.nbytes() <= t.storage().nbytes();
  if (!is_plain) return open_values(t, false);
  return {t, t.sizes().vec(), epsilon_of(dtype_of(t)), values_at(t, sample_places(t.numel()))};
}

/// Throws if there are none.
inline at::Tensor values_of(const at::Tensor& t) {
  Opened opened = open_values(t, true);
  if (!opened.values.defined()) cannot_read(opened.failure);
  return std::move(opened.values);
}

/// A list of integers, such as tokens, stands for a tensor of them.
inline Contents with_tokens_as_tensor(Contents result) {
  const auto is_integer = [](const NamedValue& named) { return named.value.isInt(); };
  if (!result.tensors.empty() || result.values.empty() ||
      !std::all_of(result.values.begin(), result.values.end(), is_integer))
    return result;
  const at::Tensor tokens = unobserved(
      [&] { return at::empty({static_cast<int64_t>(result.values.size())}, c10::kLong); });
  std::transform(result.values.begin(), result.values.end(), tokens.data_ptr<int64_t>(),
                 [](const NamedValue& named) { return named.value.toInt(); });
  result.tensors.push_back({"", tokens});
  return result;
}

LOVELY_END_DETAIL
