// Reads the mask of a softmax or a fused attention. See Note [Masks are counted].
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <string>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/difference.hpp"
#include "lovely/detail/divergence/masks.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/numeric/float_environment.hpp"

LOVELY_BEGIN_DETAIL

/// Adds a row of scores that stands for that many `rows`. One with a NaN counts as blind.
inline void add_scores(KeyCounts& counts, c10::ArrayRef<float> scores, uint64_t rows,
                       int64_t query) {
  const double top = *std::max_element(scores.begin(), scores.end());
  const bool is_blind =
      std::any_of(scores.begin(), scores.end(), [](double x) { return is_nan(x); }) ||
      top <= kMildestMask;
  int64_t least = 0;
  int64_t most = 0;
  for (size_t key = 0; key < scores.size() && !is_blind; ++key) {
    if (scores[key] <= std::min(top, 0.0) - 8e3) continue;
    const bool is_surely_seen = scores[key] >= top - 60;
    least += is_surely_seen ? 1 : 0;
    ++most;
    counts.viewers.add(key, is_surely_seen ? rows : 0, rows);
  }
  counts.add_rows(least, most, rows, query);
}

/// `scores` is plain, and broadcasts to `shape`, which ends with the queries and the keys. A bool
/// is true for a key that is seen. Call it `unobserved`.
inline KeyCounts key_counts_in(const at::Tensor& scores, const Sizes& shape, bool is_causal) {
  constexpr int64_t kValuesAtOnce = 1 << 20;
  const int64_t keys = shape.back();
  const int64_t queries = shape[shape.size() - 2];
  Sizes own = scores.sizes().vec();
  own.resize(std::max<size_t>(own.size(), 2) - 2);
  own.insert(own.end(), {queries, keys});
  const at::Tensor rows = scores.expand(own).reshape({-1, keys});
  const auto repeats = static_cast<uint64_t>(c10::multiply_integers(shape) / rows.numel());
  KeyCounts counts;
  counts.viewers.resize(static_cast<size_t>(keys));
  int64_t query = 0;
  for (const at::Tensor& chunk : rows.split(std::max<int64_t>(kValuesAtOnce / keys, 1))) {
    const at::Tensor host =
        chunk.scalar_type() == c10::kBool ? on_host(chunk, false).log() : on_host(chunk, false);
    const auto* row = reinterpret_cast<const float*>(first_element(host));
    for (int64_t i = 0; i < host.size(0); ++i, row += keys, query = (query + 1) % queries) {
      const auto seen = static_cast<size_t>(is_causal ? std::min(query + 1, keys) : keys);
      add_scores(counts, {row, seen}, repeats, queries > 1 ? query : KeyCounts::kNoQuery);
    }
  }
  return counts;
}

inline bool is_attention(const std::string& op) {
  return op == "aten::softmax" || op == "aten::_softmax" || op == "aten::special_softmax" ||
         op == "aten::scaled_dot_product_attention";
}

/// With its axes of size 1. Undefined if it cannot be read, or is one of a batch under vmap.
inline at::Tensor plain_values_of(const at::Tensor& t) {
  const Opened opened = open_values(t, false);
  if (!opened.values.defined() || opened.values.numel() != t.numel()) return {};
  return unobserved([&] { return opened.values.reshape(t.sizes()); });
}

inline KeyCounts key_counts_of_softmax(c10::ArrayRef<const c10::IValue> arguments) {
  const at::Tensor scores = plain_values_of(arguments[0].toTensor());
  if (!scores.defined() || !arguments[1].isInt()) return {};
  return unobserved([&] {
    const at::Tensor rows = scores.movedim(arguments[1].toInt(), -1);
    Sizes shape = rows.sizes().vec();
    shape.insert(shape.begin(), {1, 1});
    return key_counts_in(rows, shape, false);
  });
}

/// The arguments are the query, the key, the value, the mask, the dropout, and `is_causal`.
inline KeyCounts key_counts_of_fused(c10::ArrayRef<const c10::IValue> arguments) {
  const at::Tensor& query = arguments[0].toTensor();
  const at::Tensor& key = arguments[1].toTensor();
  const bool has_mask = arguments[3].isTensor() && arguments[3].toTensor().defined();
  const at::Tensor mask = has_mask ? plain_values_of(arguments[3].toTensor())
                                   : unobserved([] { return at::zeros({1}); });
  if (!mask.defined() || query.dim() < 2 || query.numel() == 0 || key.numel() == 0) return {};
  Sizes shape = query.sizes().vec();
  shape.back() = key.size(-2);
  return unobserved([&] { return key_counts_in(mask, shape, arguments[5].toBool()); });
}

/// For a call that `is_attention` and has not begun to run. It has no rows if it cannot be read.
inline KeyCounts key_counts_of(const RunningCall& running) {
  const DefaultFloatEnvironment environment;
  try {
    return ends_with(running.call->op->name, "softmax") ? key_counts_of_softmax(running.values)
                                                        : key_counts_of_fused(running.values);
  } catch (const std::exception&) {
    // The arguments are nested or do not fit, and it is for the operator to say so.
    return {};
  }
}

LOVELY_END_DETAIL
