// What one look at one tensor finds. It is plain data, with no tensor.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/counts.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/stats.hpp"
#include "lovely/types/graph_memory.hpp"

LOVELY_BEGIN_DETAIL

/// Of a tensor's values, or of its gradient's.
struct Measure {
  Stats stats;
  /// The finite values that would round to zero, or out of range, in the low precision.
  std::optional<int64_t> underflows = std::nullopt;
  std::optional<int64_t> overflows = std::nullopt;
  /// For TensorBoard: the finite values in each bin, and each bin's upper edge.
  std::vector<int64_t> bins = {};
  std::vector<double> edges = {};

  /// Empty without a finite value.
  std::optional<double> rms() const {
    if (stats.finite == 0) return std::nullopt;
    return std::min(root_mean_square(stats), range_of(Scalar::F64).largest);
  }
  double share_of(int64_t count) const {
    return static_cast<double>(count) / static_cast<double>(value_count(stats));
  }
};

/// A graph that has grown at each look from that step on.
struct GrowingGraph {
  int64_t since;
  GraphMemory memory;
};

struct Reading {
  /// It decides which rules apply. Stored is a buffer, or an optimizer's state.
  enum class Kind { Scalar, Activation, Parameter, Stored };

  std::string name;
  Kind kind = Kind::Activation;
  bool is_float = false;
  /// It is a float of 16 bits or fewer.
  bool is_narrow = false;
  /// Unlike a bias, it has two or more dimensions.
  bool is_matrix = false;
  bool requires_gradient = false;
  /// It was computed with gradients, as a loss is.
  bool has_graph = false;
  /// Why there are no `values`, or no `gradient` though the tensor has one.
  std::string failure = {};
  std::optional<Measure> values = std::nullopt;
  std::optional<Measure> gradient = std::nullopt;
  /// For each unit of an activation, whether all its values are zero.
  std::vector<bool> silent = {};
  /// The size of the change since the last look, over that of the values.
  std::optional<double> update = std::nullopt;
  /// The same for two names of one parameter. While it lives no other tensor gets this address, but
  /// the parameter's memory is not held.
  std::shared_ptr<const void> identity = nullptr;
  /// Of a module's parameter: whether it still exists.
  std::function<bool()> is_alive = nullptr;
  /// An earlier look at this name in this step had a NaN or an Inf.
  bool follows_broken = false;
  std::optional<GrowingGraph> growing_graph = std::nullopt;

  bool is_broken() const {
    return has_nan_or_inf(values->stats) || (gradient && has_nan_or_inf(gradient->stats));
  }
  /// A scalar's value, and else the RMS. Empty without a finite value.
  std::optional<double> level() const {
    return kind == Kind::Scalar ? values->stats.mean() : values->rms();
  }
  /// A scalar's value, whether finite or not.
  Number scalar() const {
    const Stats& stats = values->stats;
    return stats.min.value_or(Number(stats.nan > 0       ? not_a_number()
                                     : stats.pos_inf > 0 ? infinity()
                                                         : -infinity()));
  }
  int64_t units() const { return static_cast<int64_t>(silent.size()); }
  int64_t silent_units() const { return std::count(silent.begin(), silent.end(), true); }
  std::optional<double> dead_share() const {
    if (silent.empty()) return std::nullopt;
    return static_cast<double>(silent_units()) / static_cast<double>(units());
  }
};

LOVELY_END_DETAIL
