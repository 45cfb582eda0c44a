// Finds where in a tensor the bad values are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/numeric/counts.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/detail/source/open.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/detail/trace/provenance.hpp"

LOVELY_BEGIN_DETAIL

inline bool is_bad(const Value& value, Bad bad) {
  const auto real = value.real.as<double>();
  const double x = value.imag ? complex_magnitude(real, *value.imag) : real;
  if (is_finite(x)) return false;
  return bad == (is_nan(x) ? Bad::Nan : has_sign(x) ? Bad::NegInf : Bad::PosInf);
}

/// The place of the first value that is one of `kinds`, if the tensor is dense.
inline std::optional<std::vector<int64_t>> first_bad_index(const at::Tensor& t,
                                                           const std::vector<Bad>& kinds) {
  return inspect(t, kFactsOnly, [&](Subject& subject) {
    int64_t passed = 0;
    std::optional<int64_t> found;
    const auto search = [&](const Tensors& chunk) {
      if (found) return;
      const DenseSource source = strided_source(chunk[0]);
      // Each chunk is first reduced on its device, so that only a bad one is copied.
      const Stats stats = Reduction(source, Options{}, 0).scan();
      int64_t index = std::exchange(passed, passed + chunk[0].numel());
      if (!has_nan_or_inf(stats)) return;
      source.for_each_value([&](const Value& value) {
        if (!found &&
            std::any_of(kinds.begin(), kinds.end(), [&](Bad bad) { return is_bad(value, bad); }))
          found = index;
        ++index;
      });
    };
    if (subject.facts.kind == Kind::Dense && subject.facts.state == State::Readable) {
      attempt(subject.facts, [&] {
        for_each_chunk({strided_tensor(subject)}, t.is_cpu() ? 1 << 16 : 1 << 20, search);
      });
    }
    return found ? std::optional(unravel(*found, subject.facts.shape)) : std::nullopt;
  });
}

/// Applies `work` to the bare values of a dense tensor. Undefined if there are none, or it fails.
template <class Work>
at::Tensor from_dense_values(const at::Tensor& t, Work work) {
  return inspect(t, kFactsOnly, [&](Subject& subject) {
    at::Tensor result;
    if (subject.facts.kind == Kind::Dense && subject.facts.state == State::Readable) {
      attempt(subject.facts, [&] {
        const at::Tensor values = strided_tensor(subject);
        result = work(values.element_size() == 1 ? values.to(c10::kFloat) : values);
      });
    }
    return result;
  });
}

/// A mask of the infinite elements; undefined if the tensor is not dense.
inline at::Tensor inf_places_of(const at::Tensor& t) {
  return from_dense_values(t, [](const at::Tensor& values) { return values.isinf(); });
}

/// A copy of `t` with zero wherever one of the masks is set; undefined if they do not fit its
/// shape.
inline at::Tensor without_places(const at::Tensor& t, const Tensors& masks) {
  return from_dense_values(t, [&](at::Tensor values) {
    for (const at::Tensor& mask : masks)
      values = values.masked_fill(mask.to(values.device()).expand_as(values), 0);
    return values;
  });
}

LOVELY_END_DETAIL
