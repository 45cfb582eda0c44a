// The bits that each operator of a run gives, for the exact mode.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <optional>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/threads.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/flow.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/hash.hpp"

LOVELY_BEGIN_DETAIL

/// What an operator is called for: the arguments that it writes, or else its results.
inline c10::SmallVector<at::Tensor, 2> outputs_of(const RunningCall& running, bool& writes) {
  c10::SmallVector<at::Tensor, 2> outputs;
  for (const Operand& argument : running.arguments) {
    if (argument.is_written && !running.role().changes_only_metadata &&
        running.role().parameters[argument.position].name.rfind("running_", 0) != 0)
      outputs.push_back(argument.tensor);
  }
  writes = !outputs.empty();
  for (size_t i = 0; !writes && i < running.results.size(); ++i)
    outputs.push_back(running.results[i].tensor);
  return outputs;
}

/// Safe on any thread.
class OperatorHasher {
 public:
  /// Empty for a call that computes nothing, and for a DataLoader's worker, which runs ahead by
  /// chance.
  std::optional<uint64_t> hash_of(const RunningCall& running) const {
    const auto is_parameter = [](const Operand& argument) { return argument.is_parameter; };
    bool& is_followed = is_followed_.get();
    is_followed |= running.call->thread == home_thread_ || running.call->phase != Phase::Forward ||
                   std::any_of(running.arguments.begin(), running.arguments.end(), is_parameter);
    bool writes = false;
    const auto outputs = outputs_of(running, writes);
    if (!is_followed || running.threw || running.is_still_writing || running.role().allocates ||
        outputs.empty() ||
        (!writes && (!running.results[0].is_new || is_copy(running.call->op->name))))
      return std::nullopt;
    uint64_t hash = 0;
    try {
      // A further result may be a workspace that is only partly written.
      for (size_t i = 0; i < (writes || running.role().is_foreach ? outputs.size() : 1); ++i)
        hash = hash * 31 + hash_tensor_data(outputs[i]);
    } catch (const std::exception&) {
      return std::nullopt;  // It has no data.
    }
    return hash;
  }

 private:
  uint64_t home_thread_ = next_node_number().thread;
  PerThread<bool> is_followed_;
};

/// Each operator must give bits that a recorded one gave, in any order. Hold a TracerLock.
class RecordedBits {
 public:
  RecordedBits(const at::Tensor& table, const std::string& names) {
    std::istringstream lines(names);
    for (std::string name; std::getline(lines, name);) names_.push_back(name);
    const at::Tensor stored = values_of(table);
    const at::Tensor rows = unobserved([&] { return stored.cpu().to(c10::kLong).contiguous(); });
    const auto* numbers = reinterpret_cast<const int64_t*>(first_element(rows));
    for (int64_t i = 0; i + 1 < rows.numel(); i += 2) {
      rows_.emplace_back(static_cast<size_t>(numbers[i]), static_cast<uint64_t>(numbers[i + 1]));
      ++left_[rows_.back().second];
    }
  }

  void add(const CallRef& call, uint64_t hash) {
    if (first_) return;
    const auto found = left_.find(hash);
    if (found == left_.end() || found->second == 0) {
      first_ = call;
    } else {
      --found->second;
      ++count_;
    }
  }

  /// The first call whose bits differ, or null.
  const CallRef& first() const { return first_; }
  /// The number of calls before it.
  size_t count() const { return count_; }
  bool is_complete() const { return count_ == rows_.size(); }

  /// The name of the first recorded operator that the run has not matched.
  std::string first_missing() const {
    std::unordered_map<uint64_t, int64_t> left = left_;
    std::string name;
    for (auto row = rows_.rbegin(); row != rows_.rend(); ++row) {
      if (left[row->second]-- > 0)
        name = row->first < names_.size() ? names_[row->first] : "an operator";
    }
    return name;
  }

 private:
  std::vector<std::string> names_;
  /// The name and the hash of each operator, in their order.
  std::vector<std::pair<size_t, uint64_t>> rows_;
  std::unordered_map<uint64_t, int64_t> left_;
  CallRef first_;
  size_t count_ = 0;
};

LOVELY_END_DETAIL
