// Reads the scores of an attention, and the fills that go into them. See Note [Masks are counted].
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/difference.hpp"
#include "lovely/detail/divergence/masks.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/numeric/float_environment.hpp"

LOVELY_BEGIN_DETAIL

/// What is taken for the fill of scores whose making was not seen.
inline constexpr double kUnknownFill = 100;

inline bool is_softmax(const std::string& op) {
  return op == "aten::softmax" || op == "aten::_softmax" || op == "aten::special_softmax";
}

/// With its axes of size 1. Throws if it cannot be read, or is one of a batch under vmap.
inline at::Tensor shaped_values_of(const c10::IValue& argument) {
  const at::Tensor values = values_of(argument.toTensor());
  return unobserved([&] { return values.reshape(argument.toTensor().sizes()); });
}

/// The least by which an argument that goes into scores may mask some of them; infinite if it masks
/// none. A fill is a large step between neighbours or a large constant, and a bias such as ALiBi's
/// has neither.
inline double fill_in(const c10::IValue& argument) {
  constexpr double kLeastFill = 80;
  const auto as_fill = [](double step) {
    return magnitude(step) >= kLeastFill && is_finite(step) ? magnitude(step) : infinity();
  };
  if (argument.isDouble() || argument.isInt()) return as_fill(argument.toScalar().toDouble());
  if (!argument.isTensor() || !argument.toTensor().defined() ||
      argument.toTensor().scalar_type() == c10::kBool || argument.toTensor().numel() == 0)
    return infinity();
  const at::Tensor given = shaped_values_of(argument);
  const at::Tensor bias = unobserved([&] { return on_host(given, false); });
  const auto* values = reinterpret_cast<const float*>(first_element(bias));
  const int64_t width = bias.dim() > 0 ? bias.size(-1) : 1;
  const int64_t area = bias.dim() > 1 ? bias.size(-2) * width : width;
  const auto [lowest, highest] = std::minmax_element(values, values + bias.numel());
  double fill = *lowest == *highest ? as_fill(*lowest) : infinity();
  for (int64_t start = 0; start < bias.numel(); start += width) {
    // The keys may also run down the columns.
    if (start % area > 0) fill = std::min(fill, as_fill(values[start] - values[start - width]));
    for (int64_t i = start + 1; i < start + width; ++i)
      fill = std::min(fill, as_fill(values[i] - values[i - 1]));
  }
  return fill;
}

/// Counts an attention a few queries at a time. `scores_of(first, count)` gives theirs, with the
/// queries and the keys as the last axes. With `is_causal`, no query sees a key of a later place.
template <class ScoresOf>
KeyCounts count_keys(int64_t queries, int64_t scores_each, bool is_causal, double fill,
                     ScoresOf scores_of) {
  const int64_t step = std::max<int64_t>((1 << 20) / scores_each, 1);
  KeyCounts counts(queries, fill);
  for (int64_t first = 0; first < queries; first += step) {
    const int64_t count = std::min(step, queries - first);
    const at::Tensor scores = unobserved([&] { return on_host(scores_of(first, count), false); });
    const int64_t keys = scores.size(-1);
    const auto* row = reinterpret_cast<const float*>(first_element(scores));
    const auto heads = static_cast<uint64_t>(scores.numel() / keys / count);
    for (uint64_t head = 0; head < heads; ++head) {
      const uint64_t factor = factor_of_head(head, heads);
      for (int64_t query = first; query < first + count; ++query, row += keys) {
        counts.add_row({row, static_cast<size_t>(is_causal ? std::min(query + 1, keys) : keys)},
                       query, factor);
      }
    }
  }
  return counts;
}

inline KeyCounts key_counts_of_softmax(c10::ArrayRef<const c10::IValue> arguments, double fill) {
  const at::Tensor given = shaped_values_of(arguments[0]);
  const at::Tensor scores =
      unobserved([&] { return given.movedim(arguments[1].toInt(), -1).unsqueeze(0); });
  return count_keys(scores.size(-2), scores.numel() / scores.size(-2), false, fill,
                    [&](int64_t first, int64_t count) { return scores.narrow(-2, first, count); });
}

/// The arguments are the query, the key, the value, the mask, the dropout, `is_causal`, and the
/// scale.
inline KeyCounts key_counts_of_fused(c10::ArrayRef<const c10::IValue> arguments) {
  const at::Tensor query = shaped_values_of(arguments[0]);
  at::Tensor key = shaped_values_of(arguments[1]);
  const bool has_mask = arguments[3].isTensor() && arguments[3].toTensor().defined();
  const at::Tensor mask = has_mask ? shaped_values_of(arguments[3]) : at::Tensor();
  const int64_t queries = query.size(-2);
  const int64_t keys = key.size(-2);
  const double scale = arguments[6].isDouble() ? arguments[6].toDouble()
                                               : 1 / std::sqrt(static_cast<double>(query.size(-1)));
  unobserved([&] {
    // Several heads may share their keys.
    if (key.dim() > 2 && query.dim() > 2 && query.size(-3) > key.size(-3))
      key = key.repeat_interleave(query.size(-3) / key.size(-3), -3);
    key = key.to(c10::kFloat).mul(scale).mT();
  });
  const auto scores_of = [&](int64_t first, int64_t count) {
    at::Tensor scores = query.narrow(-2, first, count).to(c10::kFloat).matmul(key);
    if (!has_mask) return scores;
    const at::Tensor own =
        mask.dim() > 1 && mask.size(-2) > 1 ? mask.narrow(-2, first, count) : mask;
    return scores.add(own.scalar_type() == c10::kBool ? own.to(c10::kFloat).log() : own);
  };
  return count_keys(queries, query.numel() / query.size(-1) / queries * keys, arguments[5].toBool(),
                    fill_in(arguments[3]), scores_of);
}

/// For an attention that has not begun to run. Empty if it has no scores. `fill` is for a softmax.
inline std::optional<KeyCounts> key_counts_of(const RunningCall& running, double fill) {
  const DefaultFloatEnvironment environment;
  try {
    const std::string& op = running.call->op->name;
    for (size_t i = 0; i < std::min<size_t>(running.arguments.size(), 2); ++i) {
      if (running.arguments[i].tensor.numel() == 0) return std::nullopt;
    }
    if (is_softmax(op)) return key_counts_of_softmax(running.values, fill);
    if (op == "aten::scaled_dot_product_attention") return key_counts_of_fused(running.values);
  } catch (const std::exception&) {
    // The arguments are nested or do not fit, and it is for the operator to say so.
    return KeyCounts();
  }
  return KeyCounts();
}

LOVELY_END_DETAIL
