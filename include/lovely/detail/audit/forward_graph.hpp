// The forward calls of the latest steps, with what each took. Unlike autograd's graph, it also has
// the paths that carry no gradient.
#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/audit/notes.hpp"
#include "lovely/detail/audit/operators.hpp"
#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

struct ForwardCall {
  struct Input {
    /// The number of the call that made it.
    uint64_t maker;
    bool requires_grad;
  };

  CallRef call;
  InModel place;
  c10::SmallVector<Input, 2> inputs = {};
  /// The trainable parameters that it took.
  c10::SmallVector<size_t, 2> parameters = {};
  bool gives_grad = false;
  /// The call that computed the values, where this one only moves them.
  CallRef source = {};
  /// The first `detach` of its result.
  CallRef detacher = {};
  /// See `training_habit`.
  std::string_view habit = {};
  /// What is wrong with it, should it be a part of a loss.
  std::optional<AuditNote> fault = std::nullopt;
  /// It took a tensor with a graph from before the last step, which that call made.
  CallRef older = {};
  /// A backward pass has started from something that it leads to.
  bool leads_to_loss = false;
};

/// Hold a TracerLock.
class ForwardGraph {
 public:
  size_t size() const { return calls_.size(); }

  void add(ForwardCall call) {
    ForwardCall& added = calls_.emplace_back(std::move(call));
    by_number_[added.call->number] = &added;
  }

  /// Null if it is not known.
  ForwardCall* find(uint64_t number) const {
    const auto found = by_number_.find(number);
    return found == by_number_.end() ? nullptr : found->second;
  }

  /// A backward pass starts from that call. The loss is what lies between it and the model.
  void start_backward(uint64_t root, AuditNotes& notes) {
    std::unordered_set<uint64_t> in_loss{root};
    std::unordered_set<uint64_t> leading{root};
    for (auto each = calls_.rbegin(); each != calls_.rend() && !leading.empty(); ++each) {
      if (leading.erase(each->call->number) == 0) continue;
      const bool is_in_loss = in_loss.count(each->call->number) > 0 &&
                              !(each->place.is_exact && !each->call->op->role.is_simple);
      if (is_in_loss && each->fault) notes.add(*each->fault);
      each->leads_to_loss = true;
      // A nearest neighbour, for one, is meant to be found among all pairs.
      const bool picks_among_pairs =
          is_named(*each->call, {"min", "amin", "max", "amax", "topk", "logsumexp"});
      for (const ForwardCall::Input& input : each->inputs) {
        leading.insert(input.maker);
        if (is_in_loss && !picks_among_pairs) in_loss.insert(input.maker);
      }
    }
  }

  /// Calls `visit(call, is_training)` for those of the first `count` that have a habit of training,
  /// and belong to the model. A side branch of a pass that is trained counts as training.
  template <class Visit>
  void for_each_habit(size_t count, Visit visit) const {
    std::unordered_set<uint64_t> before_model;
    for (auto each = calls_.rbegin(); each != calls_.rend(); ++each) {
      if (!each->place.is_exact && before_model.count(each->call->number) == 0) continue;
      for (const ForwardCall::Input& input : each->inputs) before_model.insert(input.maker);
    }
    std::unordered_set<uint64_t> trained;
    for (size_t i = 0; i < count; ++i) {
      const ForwardCall& each = calls_[i];
      const auto is_trained = [&](const ForwardCall::Input& input) {
        return input.requires_grad && trained.count(input.maker) > 0;
      };
      const bool is_training =
          each.leads_to_loss || (each.call->builds_graph &&
                                 std::any_of(each.inputs.begin(), each.inputs.end(), is_trained));
      if (is_training && each.place.source == InModel::Source::Activation)
        trained.insert(each.call->number);
      if (!each.habit.empty() && (each.place.source == InModel::Source::Activation ||
                                  before_model.count(each.call->number) > 0))
        visit(each, is_training);
    }
  }

  struct Cut {
    CallRef call;
    /// Such as "is detached".
    std::string cause;
    std::string advice;
  };

  /// For each of the parameters that a pass of training has used, where its gradient is cut off.
  std::unordered_map<size_t, Cut> cuts_of(const std::vector<bool>& parameters) const {
    // Going backwards, each call learns the best cut behind its result. One on the way to the loss
    // is better than one in a side branch, such as a metric.
    std::unordered_map<uint64_t, std::pair<int, Cut>> behind;
    std::unordered_map<size_t, Cut> cuts;
    for (auto each = calls_.rbegin(); each != calls_.rend(); ++each) {
      const auto found = behind.find(each->call->number);
      const int rank = each->leads_to_loss ? 3 : 1;
      std::pair<int, Cut> own =
          !each->gives_grad
              ? std::pair(rank, each->call->builds_graph || each->call->op->name == "aten::item"
                                    ? Cut{each->call,
                                          "goes through " + each->call->op->name +
                                              ", which has no gradient",
                                          "Compute the loss from the tensor before it."}
                                    : Cut{each->call, "has gradients switched off",
                                          "Take this out of the NoGradGuard, or freeze the "
                                          "parameters with requires_grad_(false)."})
          : found != behind.end()
              ? found->second
              : std::pair(
                    2,
                    Cut{each->call, "never reaches the loss",
                        "Use this result, or freeze the parameters with requires_grad_(false)."});
      for (const size_t parameter : each->parameters) {
        if (parameters[parameter] && (each->gives_grad || each->leads_to_loss))
          cuts.insert_or_assign(parameter, own.second);
      }
      for (const ForwardCall::Input& input : each->inputs) {
        const ForwardCall* maker = find(input.maker);
        if (maker == nullptr || !maker->gives_grad) continue;
        const auto offer =
            input.requires_grad
                ? own
                : std::pair(rank, Cut{maker->detacher ? maker->detacher : each->call, "is detached",
                                      "Drop the detach() or data(), or freeze the parameters with "
                                      "requires_grad_(false)."});
        auto& held = behind[input.maker];
        if (offer.first >= held.first) held = offer;
      }
    }
    return cuts;
  }

  size_t count_before(uint64_t number) const {
    const auto is_later = [&](const ForwardCall& each) { return each.call->number >= number; };
    return static_cast<size_t>(std::find_if(calls_.begin(), calls_.end(), is_later) -
                               calls_.begin());
  }

  void forget(size_t count) {
    for (; count > 0; --count) {
      by_number_.erase(calls_.front().call->number);
      calls_.pop_front();
    }
  }

 private:
  std::deque<ForwardCall> calls_;
  std::unordered_map<uint64_t, ForwardCall*> by_number_;
};

LOVELY_END_DETAIL
