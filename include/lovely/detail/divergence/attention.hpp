// Finds the attentions of a run, and reads their scores. See Note [Masks are counted].
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/difference.hpp"
#include "lovely/detail/divergence/flow.hpp"
#include "lovely/detail/divergence/masks.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/numeric/float_environment.hpp"

LOVELY_BEGIN_DETAIL

inline bool is_softmax(const std::string& op) {
  return op == "aten::softmax" || op == "aten::_softmax" || op == "aten::special_softmax";
}

/// Tells the operators of an attention from those of a classifier or a router. docs/porting.md has
/// the rule, and lovely_record.py follows it too.
class AttentionFinder {
 public:
  /// Call it as each operator starts. `is_weight` takes the index of an argument.
  template <class IsWeight>
  bool is_attention(const Operator& op, c10::ArrayRef<Measured> arguments, IsWeight is_weight) {
    const std::string& name = op.name;
    const Measured& first = arguments[0];
    if (is_softmax(name)) {
      const bool is_of_layer = latest_ == Latest::Convolution || first.width == layer_width_;
      // An additive attention gets each score from a layer with one output.
      const bool has_scores =
          latest_ == Latest::Product || (latest_ == Latest::Layer && layer_width_ == 1);
      if (!has_scores && (first.axes < 3 || is_of_layer)) return false;
      weights_numel_ = first.numel;
      return true;
    }
    // Weights are summed to be normalised again, once a mask has been applied to them.
    if (name == "aten::sum") return first.numel == weights_numel_;
    has_exp_ |= first.numel >= product_numel_ && (name == "aten::exp" || name == "aten::exp_" ||
                                                  name == "aten::exp2" || name == "aten::sigmoid");
    if (op.role.is_simple) return false;
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    if (has("attention") || has("attn") || has("_transformer_")) return true;
    if (has("::linear") || has("::conv")) {
      start(has("::conv") ? Latest::Convolution : Latest::Layer);
      return false;
    }
    if (!ends_with(name, "mm") && name != "aten::matmul" && name != "aten::einsum") return false;
    bool takes_weight = false;
    bool takes_exp = false;
    for (size_t i = std::max<size_t>(arguments.size(), 2) - 2; i < arguments.size(); ++i) {
      takes_weight |= arguments[i].axes <= 2 && is_weight(i);
      takes_exp |= has_exp_ && arguments[i].numel == product_numel_;
    }
    start(takes_weight ? Latest::Layer : Latest::Product);
    return takes_exp && !takes_weight;
  }

  /// Call it as an operator ends, with its first result.
  void note_result(const Measured& result) {
    if (!std::exchange(is_running_, false)) return;
    if (latest_ == Latest::Product) product_numel_ = result.numel;
    if (latest_ == Latest::Layer) layer_width_ = result.width;
  }

 private:
  /// A Layer is a product with weights.
  enum class Latest : uint8_t { Layer, Convolution, Product };

  void start(Latest kind) {
    latest_ = kind;
    is_running_ = true;
    has_exp_ = false;
    weights_numel_ = -1;
  }

  Latest latest_ = Latest::Layer;
  bool is_running_ = false;
  bool has_exp_ = false;
  int64_t layer_width_ = -1;
  int64_t product_numel_ = -1;
  /// That of an attention's softmax, until the next product.
  int64_t weights_numel_ = -1;
};

/// With its axes of size 1. Throws if it cannot be read, or is one of a batch under vmap.
inline at::Tensor shaped_values_of(const c10::IValue& argument) {
  const at::Tensor values = values_of(argument.toTensor());
  return unobserved([&] { return values.reshape(argument.toTensor().sizes()); });
}

/// Counts an attention a few queries at a time. `scores_of(first, count)` gives theirs, with the
/// queries and the keys as the last axes. With `is_causal`, no query sees a key of a later place.
template <class ScoresOf>
KeyCounts count_keys(int64_t queries, int64_t scores_each, bool is_causal, ScoresOf scores_of) {
  const int64_t step = std::max<int64_t>((1 << 20) / scores_each, 1);
  KeyCounts counts;
  for (int64_t first = 0; first < queries; first += step) {
    const int64_t count = std::min(step, queries - first);
    const at::Tensor scores = unobserved([&] { return on_host(scores_of(first, count), false); });
    const int64_t keys = scores.size(-1);
    const auto* row = reinterpret_cast<const float*>(first_element(scores));
    const int64_t rows = scores.numel() / keys;
    for (int64_t i = 0; i < rows; ++i, row += keys) {
      const int64_t middle_of_head = 2 * (i - i % count) + count;
      const int64_t query = first + i % count;
      counts.add_row({row, static_cast<size_t>(is_causal ? std::min(query + 1, keys) : keys)},
                     queries > 1 ? query : Sight::kNoQuery,
                     static_cast<double>(middle_of_head) / static_cast<double>(rows));
    }
  }
  return counts;
}

inline KeyCounts key_counts_of_softmax(c10::ArrayRef<const c10::IValue> arguments) {
  const at::Tensor given = shaped_values_of(arguments[0]);
  const at::Tensor scores =
      unobserved([&] { return given.movedim(arguments[1].toInt(), -1).unsqueeze(0); });
  return count_keys(scores.size(-2), scores.numel() / scores.size(-2), false,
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
                    scores_of);
}

/// For an attention that has not begun to run. Empty if it has no scores.
inline std::optional<KeyCounts> key_counts_of(const RunningCall& running) {
  const DefaultFloatEnvironment environment;
  try {
    const std::string& op = running.call->op->name;
    for (size_t i = 0; i < std::min<size_t>(running.arguments.size(), 2); ++i) {
      if (running.arguments[i].tensor.numel() == 0) return std::nullopt;
    }
    if (is_softmax(op)) return key_counts_of_softmax(running.values);
    if (op == "aten::scaled_dot_product_attention") return key_counts_of_fused(running.values);
  } catch (const std::exception&) {
    // The arguments are nested or do not fit, and it is for the operator to say so.
    return KeyCounts();
  }
  return KeyCounts();
}

LOVELY_END_DETAIL
