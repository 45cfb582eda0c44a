// What an audit can tell from one call alone.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/audit/notes.hpp"
#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/text.hpp"

LOVELY_BEGIN_DETAIL

/// Without "aten::", and without the mark of an operator that works in place.
inline std::string_view plain_name(const Call& call) {
  std::string_view name = call.op->name;
  if (name.substr(0, 6) == "aten::") name.remove_prefix(6);
  return !name.empty() && name.back() == '_' ? name.substr(0, name.size() - 1) : name;
}

inline bool is_named(const Call& call, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), plain_name(call)) != names.end();
}

inline bool is_loss(const Call& call) {
  return plain_name(call).find("_loss") != std::string_view::npos ||
         is_named(call, {"binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div"});
}

/// "dropout" or "batch statistics" if the call does what only training should. Else "".
inline std::string_view training_habit(const RunningCall& running) {
  const std::string_view name = plain_name(*running.call);
  const bool is_norm = name.find("batch_norm") != std::string_view::npos;
  if (!is_norm && name.find("dropout") == std::string_view::npos &&
      !is_named(*running.call,
                {"lstm", "gru", "rnn_tanh", "rnn_relu", "scaled_dot_product_attention"}))
    return "";
  bool is_on = true;
  for (size_t i = 0; i < running.values.size(); ++i) {
    const std::string& parameter = running.role().parameters[i].name;
    const c10::IValue& value = running.values[i];
    if ((parameter == "train" || parameter == "training") && value.isBool())
      is_on &= value.toBool();
    if ((parameter == "p" || parameter == "dropout" || parameter == "dropout_p") &&
        value.isDouble())
      is_on &= value.toDouble() > 0;
    // A norm without running statistics is the same in either mode.
    if (parameter == "running_mean") is_on &= value.isTensor() && value.toTensor().defined();
  }
  return !is_on ? "" : is_norm ? "batch statistics" : "dropout";
}

/// An axis along which a tensor is only expanded has the size 1.
inline std::vector<int64_t> own_shape(const at::Tensor& t) {
  if (storage_of(t) == nullptr || t.is_nested() || impl_of(t).has_symbolic_sizes_strides())
    return {};
  std::vector<int64_t> shape = t.sizes().vec();
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = t.strides()[i] == 0 ? 1 : shape[i];
  return shape;
}

/// The two shapes, if each spreads over the other by what looks like a mistake. Else "".
inline std::string crossed_shapes(const RunningCall& running) {
  const bool of_a_loss = is_loss(*running.call);
  if (running.arguments.size() < 2 ||
      !(of_a_loss ? !is_named(*running.call, {"cross_entropy_loss", "nll_loss", "nll_loss_nd",
                                              "nll_loss2d", "ctc_loss"})
                  : is_named(*running.call, {"sub", "rsub", "subtract", "mul", "add", "div"})))
    return "";
  const at::Tensor& a = running.arguments[0].tensor;
  const at::Tensor& b = running.arguments[1].tensor;
  const std::vector<int64_t> ours = own_shape(a);
  const std::vector<int64_t> theirs = own_shape(b);
  // All pairs are meant where both sides are one tensor, where each has been given its own axis, or
  // where two squared lengths are added.
  if (!of_a_loss &&
      (ours.size() == theirs.size() || memory_of(a) == memory_of(b) ||
       (plain_name(*running.call) == "add" && a.requires_grad() && b.requires_grad())))
    return "";
  bool is_ours_spread = false;
  bool is_theirs_spread = false;
  for (size_t i = 1; i <= std::max(ours.size(), theirs.size()); ++i) {
    const int64_t one = i <= ours.size() ? ours[ours.size() - i] : 1;
    const int64_t other = i <= theirs.size() ? theirs[theirs.size() - i] : 1;
    is_ours_spread |= one == 1 && other > 1;
    is_theirs_spread |= other == 1 && one > 1;
  }
  if (!is_ours_spread || !is_theirs_spread ||
      c10::multiply_integers(ours) != c10::multiply_integers(theirs))
    return "";
  return shape_text(ours) + " and " + shape_text(theirs);
}

inline bool multiplies_by_zero(const RunningCall& running) {
  return is_named(*running.call, {"mul"}) && running.values.size() > 1 &&
         running.values[1].isScalar() && running.values[1].toScalar().equal(0);
}

/// Whether probabilities or logits from `source` are still that after this call.
inline bool keeps_kind(const RunningCall& running, const Call& source) {
  const Call& call = *running.call;
  if (running.role().only_moves) return true;
  const auto has_many = [](const Operand& each) { return !own_shape(each.tensor).empty(); };
  if (std::count_if(running.arguments.begin(), running.arguments.end(), has_many) > 1) return false;
  if (is_named(call, {"add", "mean", "amax", "avg_pool2d", "adaptive_avg_pool2d", "max_pool2d"}))
    return true;
  return is_named(source, {"softmax", "_softmax", "sigmoid"})
             ? is_named(call, {"clamp", "clamp_min", "clip"})
             : is_named(call, {"mul", "div", "relu"});
}

/// `source` is the call that computed the values of the first argument, or null.
inline std::optional<AuditNote> wrong_loss_input(const CallRef& call, const CallRef& source,
                                                 bool is_from_layer) {
  if (!source) return std::nullopt;
  const bool is_softmax = is_named(*source, {"softmax", "_softmax"});
  const bool is_probability = is_softmax || is_named(*source, {"sigmoid"});
  const bool is_log = is_named(*source, {"log_softmax", "log_sigmoid"});
  const std::string loss(plain_name(*call));
  const std::string maker(plain_name(*source));
  const auto note = [&](const char* wanted, const char* got, std::string advice) {
    return AuditNote{Mistake::WrongLossInput,
                     call,
                     loss + " wants " + wanted + ", but gets " + got + " from " + maker,
                     std::move(advice),
                     {},
                     source};
  };
  if (is_named(*call, {"cross_entropy_loss", "binary_cross_entropy_with_logits"})
          ? is_probability
          : loss == "log_softmax" && is_softmax)
    return note("logits", "probabilities",
                "Leave the " + maker + " out, since this applies its own.");
  if (is_named(*call, {"nll_loss", "nll_loss_nd", "nll_loss2d", "kl_div", "ctc_loss"}) &&
      (is_probability || is_from_layer))
    return note("log-probabilities", is_probability ? "probabilities" : "logits",
                "Give it the log_softmax of the logits.");
  if (loss == "binary_cross_entropy" && (is_from_layer || is_log || maker == "tanh"))
    return note("probabilities", is_log ? "log-probabilities" : "logits",
                "Use binary_cross_entropy_with_logits on the logits.");
  return std::nullopt;
}

/// `set_data` is no operator, but it calls this one with the tensor and its new data.
inline bool is_set_data(const Call& call) { return plain_name(call) == kSetDataCheck; }

LOVELY_END_DETAIL
