// Finds the attentions of a run, by following what each tensor was computed from.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/flow.hpp"
#include "lovely/detail/divergence/scores.hpp"

LOVELY_BEGIN_DETAIL

/// What a tensor is to an attention.
struct Lineage {
  /// A result has the latest kind among its arguments, unless its operator starts anew.
  enum class Kind : uint8_t {
    /// No operator has written it yet.
    Allocated,
    Other,
    /// It was computed from a layer or an input.
    Activation,
    /// An attention's softmax has made it.
    Shares,
    /// A product of two activations has made it, or a mask of Shares.
    Scores,
  };
  Kind kind = Kind::Other;
  /// For Scores, the mildest fill that has gone into them.
  double fill = infinity();
};

/// What an operator is to an attention.
struct AttentionStep {
  bool is_attention = false;
  /// An attention could have run here unseen: in the operator, or in what made its input.
  bool may_hide_one = false;
  Lineage result = {};
  /// It is a product with weights.
  bool is_layer = false;
  /// It is any other product, or a whole attention.
  bool mixes_values = false;
  /// It is the product that takes an attention's Shares.
  bool ends_attention = false;
  /// For a softmax, that of its scores.
  double fill = kUnknownFill;
  /// The memory of the tensors that may be biases or fills of the result. Numbers may then be too.
  std::optional<c10::SmallVector<const void*, 2>> biases = std::nullopt;

  /// Reads the arguments, so hold no lock. Returns the counts of an attention that has scores.
  std::optional<KeyCounts> read(const RunningCall& running) {
    const auto is_bias = [&](const c10::IValue& value) {
      return !value.isTensor() ||
             (value.toTensor().defined() &&
              std::count(biases->begin(), biases->end(), memory_of(value.toTensor())) > 0);
    };
    try {
      for (size_t i = 0; biases && i < running.values.size(); ++i) {
        const DefaultFloatEnvironment environment;
        if (is_bias(running.values[i]))
          result.fill = std::min(result.fill, fill_in(running.values[i]));
      }
    } catch (const std::exception&) {
      result.fill = std::min(result.fill, kUnknownFill);
    }
    return is_attention ? key_counts_of(running, fill) : std::nullopt;
  }
};

/// Tells the operators of an attention from those of a classifier or a router. docs/porting.md has
/// the rule, and lovely_record.py follows it too. Hold a TracerLock.
class AttentionFinder {
 public:
  /// Call it as each operator starts, with the tensors that it reads. `is_weight` takes an index.
  template <class IsWeight>
  AttentionStep step_of(const Operator& op, c10::ArrayRef<Measured> arguments, IsWeight is_weight) {
    if (op.role.allocates) return {false, false, {Kind::Allocated}};
    if (arguments.empty()) return {};
    const std::string& name = op.name;
    // These take only the dtype or the shape of their second tensor.
    if (name == "aten::to" || ends_with(name, "_as")) arguments = arguments.slice(0, 1);
    Kinds kinds;
    AttentionStep step{false, false, {Kind::Allocated}};
    for (const Measured& argument : arguments) {
      Lineage lineage = lineages_.find(memory_of(argument.tensor)).value_or(Lineage());
      if (argument.epsilon == 0) lineage = {};
      kinds.push_back(lineage.kind);
      step.result = {std::max(step.result.kind, lineage.kind),
                     std::min(step.result.fill, lineage.fill)};
    }
    const bool is_product =
        ends_with(name, "mm") || name == "aten::matmul" || name == "aten::einsum";
    const auto is_matrix_of_weights = [&](size_t i) {
      return arguments[i].axes <= 2 && is_weight(i);
    };
    const size_t last = arguments.size() - 1;
    const size_t left = last > 0 ? last - 1 : 0;
    if (is_softmax(name)) {
      take_softmax(step, arguments[0]);
    } else if (has_any_of(name, {"attention", "attn", "_transformer_"})) {
      step = {true, false, {Kind::Activation}, false, true};
    } else if (has_any_of(name, {"::linear", "::conv", "::lstm", "::gru", "::rnn"})) {
      take_layer(step, arguments[0], has_any_of(name, {"::conv"}));
    } else if (is_own_kernel(name)) {
      step = {false,
              step.result.kind >= Kind::Activation,
              {std::clamp(step.result.kind, Kind::Other, Kind::Activation)}};
    } else if (is_product && (is_matrix_of_weights(left) || is_matrix_of_weights(last))) {
      take_layer(step, arguments[is_matrix_of_weights(last) ? left : last], false);
    } else if (is_product) {
      take_product(step, arguments, kinds);
      step.mixes_values = true;
      step.ends_attention = std::count(kinds.begin(), kinds.end(), Kind::Shares) > 0;
    } else {
      take_other(step, op, arguments, kinds);
    }
    return step;
  }

  /// Call it as the operator ends, with its `outputs_of`.
  void note_results(const AttentionStep& step, const RunningCall& running, bool writes,
                    c10::ArrayRef<Measured> outputs) {
    if (!outputs.empty() && std::exchange(awaits_width_, false)) layer_width_ = outputs[0].width;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (writes || running.results[i].is_new) note(outputs[i].tensor, step.result);
    }
  }

  bool is_activation(const at::Tensor& t) {
    return lineages_.find(memory_of(t)).value_or(Lineage()).kind >= Kind::Activation;
  }

  void note(const at::Tensor& t, const Lineage& lineage) {
    lineages_.update(t, [&](Lineage& own) { own = lineage; });
  }

 private:
  using Kind = Lineage::Kind;
  using Kinds = c10::SmallVector<Kind, 4>;
  /// A Layer is a product with weights.
  enum class Latest : uint8_t { Layer, Convolution, Product };

  void take_softmax(AttentionStep& step, const Measured& scores) {
    const bool is_of_layer = latest_ == Latest::Convolution || scores.width == layer_width_;
    // An additive attention gets each score from a layer with one output.
    const bool has_scores =
        latest_ == Latest::Product || (latest_ == Latest::Layer && layer_width_ == 1);
    const bool is_of_product = step.result.kind == Kind::Scores;
    step.is_attention = has_scores || (scores.axes >= 3 && (is_of_product || !is_of_layer));
    if (is_of_product) step.fill = step.result.fill;
    step.result = {step.is_attention ? Kind::Shares : Kind::Activation};
    if (step.is_attention) shares_numel_ = scores.numel;
  }

  void take_layer(AttentionStep& step, const Measured& input, bool is_convolution) {
    start(is_convolution ? Latest::Convolution : Latest::Layer);
    awaits_width_ = !is_convolution;
    // What a layer takes is no scores, though a product may have made it.
    lineages_.visit(memory_of(input.tensor),
                    [](Lineage& lineage) { lineage = {std::min(lineage.kind, Kind::Activation)}; });
    const bool is_from_nowhere = step.result.kind < Kind::Activation;
    step = {false, is_from_nowhere, {Kind::Activation}, true};
  }

  /// A product that takes scores mixes values by them, so they are an attention without a softmax.
  void take_product(AttentionStep& step, c10::ArrayRef<Measured> arguments, const Kinds& kinds) {
    start(Latest::Product);
    const Kind last = kinds.back();
    const Kind left = kinds[kinds.size() > 1 ? kinds.size() - 2 : 0];
    if (std::min(left, last) < Kind::Activation) {
      step.result = {std::min(step.result.kind, Kind::Activation)};
    } else if (std::max(left, last) > Kind::Activation) {
      step = {std::max(left, last) == Kind::Scores, false, {Kind::Activation}};
    } else {
      step.result.kind = Kind::Scores;
      if (kinds.size() > 2 && kinds[0] != Kind::Allocated)
        step.biases = {memory_of(arguments[0].tensor)};
    }
  }

  void take_other(AttentionStep& step, const Operator& op, c10::ArrayRef<Measured> arguments,
                  const Kinds& kinds) const {
    const std::string& name = op.name;
    // Shares are summed to be normalised again, once a mask has been applied to them.
    step.is_attention = name == "aten::sum" && arguments[0].numel == shares_numel_;
    step.may_hide_one = op.role.is_simple && !op.role.only_moves &&
                        std::count(kinds.begin(), kinds.end(), Kind::Allocated) > 0;
    if (op.role.is_embedding) step.result = {Kind::Activation};
    if (step.result.kind == Kind::Shares) {
      const auto many = std::count_if(arguments.begin(), arguments.end(),
                                      [](const Measured& each) { return each.numel > 1; });
      if (has_any_of(name, {"::tri"}) ||
          (many > 1 && has_any_of(name, {"mul", "fill", "where", "put"})))
        step.result = {Kind::Scores};
    } else if (step.result.kind == Kind::Scores &&
               has_any_of(name, {"add", "sub", "fill", "where", "put"})) {
      step.biases.emplace();
      for (size_t i = 0; i < arguments.size(); ++i) {
        if (kinds[i] != Kind::Scores) step.biases->push_back(memory_of(arguments[i].tensor));
      }
    }
  }

  void start(Latest kind) {
    latest_ = kind;
    shares_numel_ = -1;
  }

  StorageMap<Lineage> lineages_;
  Latest latest_ = Latest::Layer;
  bool awaits_width_ = false;
  int64_t layer_width_ = -1;
  /// That of an attention's softmax, until the next product.
  int64_t shares_numel_ = -1;
};

LOVELY_END_DETAIL
