// Notices a tensor whose autograd graph has more nodes at each look, and still has its first one.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "lovely/detail/classify/graph_memory.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/watch/reading.hpp"

LOVELY_BEGIN_DETAIL

/// For one name. Walking a graph takes time, so it skips most looks while nothing grows.
class GraphGrowth {
 public:
  /// Not empty once, when the graph has grown at `looks` looks in a row.
  std::optional<GrowingGraph> look(int64_t step, const at::Tensor& t, int64_t looks) {
    if (has_said_ || rest_-- > 0) return std::nullopt;
    return inspect(t, kAutograd, [&](const Subject& subject) -> std::optional<GrowingGraph> {
      const GraphExtent extent = extent_of_graph(subject.autograd.node);
      const bool grows = extent.oldest == last_.oldest && extent.nodes > last_.nodes;
      last_ = extent;
      streak_ = grows ? streak_ + 1 : 0;
      if (!grows) since_ = step;
      rest_ = grows || !std::exchange(has_begun_, true) ? 0 : 7;
      has_said_ = streak_ >= looks;
      if (!has_said_) return std::nullopt;
      return GrowingGraph{since_, graph_memory_of(t, subject.autograd.node)};
    });
  }

 private:
  GraphExtent last_;
  int64_t since_ = 0;
  int64_t streak_ = 0;
  int rest_ = 0;
  bool has_begun_ = false;
  bool has_said_ = false;
};

LOVELY_END_DETAIL
