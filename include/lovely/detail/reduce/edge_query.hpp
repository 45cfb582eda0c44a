// Counts for edges in any order, which may lie outside the range of the values.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

class EdgeQuery {
 public:
  /// `stats` must have a range.
  EdgeQuery(std::vector<Number> edges, const Stats& stats)
      : edges_(std::move(edges)), stats_(stats) {
    inside_.reserve(edges_.size());
    for (const Number edge : edges_) {
      if (is_inside(edge)) inside_.push_back(like_the_data(edge));
    }
    if (!std::is_sorted(inside_.begin(), inside_.end(), is_less))
      std::sort(inside_.begin(), inside_.end(), is_less);
    inside_.erase(std::unique(inside_.begin(), inside_.end()), inside_.end());
  }

  const std::vector<Number>& edges() const { return edges_; }
  /// Those that a reducer must count.
  const Edges& inside() const { return inside_; }

  /// From the reducer's counts, how many values are at or above each of the given edges.
  EdgeCounts answer(const EdgeCounts& counts) const {
    EdgeCounts above;
    above.reserve(edges_.size());
    size_t next = 0;
    for (const Number edge : edges_) {
      if (is_inside(edge)) {
        // They mostly come in order.
        const Number wanted = like_the_data(edge);
        if (next == inside_.size() || inside_[next] != wanted)
          next = static_cast<size_t>(
              std::lower_bound(inside_.begin(), inside_.end(), wanted, is_less) - inside_.begin());
        above.push_back(counts[next++]);
      } else {
        above.push_back(stats_.pos_inf + (is_less(*stats_.min, edge) ? 0 : stats_.finite));
      }
    }
    return above;
  }

 private:
  bool is_inside(Number edge) const {
    return is_less(*stats_.min, edge) && !is_less(*stats_.max, edge);
  }

  /// Converts an edge to the kind of number that the data has, rounding up.
  Number like_the_data(Number edge) const {
    const Number::Kind kind = stats_.min->kind();
    if (kind == Number::Kind::Float || edge.kind() != Number::Kind::Float) return edge;
    const double whole = std::ceil(edge.as<double>());
    return kind == Number::Kind::Signed ? Number(static_cast<int64_t>(whole))
                                        : Number(static_cast<uint64_t>(whole));
  }

  std::vector<Number> edges_;
  Stats stats_;
  Edges inside_;
};

LOVELY_END_DETAIL
