// Reduces an open tensor, and puts its Summary together.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/numeric/counts.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// A summary lists the values of a tensor that has at most this many.
inline constexpr int64_t kMostListed = 10;

inline std::string device_name(const Facts& facts) {
  if (!facts.device) return "";
  // Device::str() is slow enough to show in the time of a small tensor.
  return *facts.device == c10::Device(c10::kCPU) ? "cpu" : facts.device->str();
}

inline std::string layout_name(const Facts& facts) {
  if (facts.kind == Kind::Nested) return "nested";
  return facts.layout ? layout_name(*facts.layout) : "";
}

/// Writes the facts in the words of a Summary.
inline void put_facts(Summary& summary, Facts facts) {
  summary.state = facts.state;
  summary.reason = std::move(facts.reason);
  summary.shape = std::move(facts.shape);
  summary.names = std::move(facts.names);
  if (facts.dtype != nullptr) summary.dtype = facts.dtype->name;
  summary.layout = layout_name(facts);
  summary.device = device_name(facts);
  summary.batched = facts.batched;
  summary.numel = facts.numel;
  summary.nnz = facts.nnz;
  summary.nbytes = facts.nbytes;
  summary.element_size = facts.element_size;
  summary.is_complex = facts.is_complex();
  if (facts.state == State::Empty) summary.stats.emplace();
}

/// All the values of a tensor with these statistics, or none if they are too many to list.
inline std::vector<Value> listed_values(const Subject& subject, const Stats& stats) {
  std::vector<Value> values;
  const std::vector<int64_t>& shape = subject.facts.shape;
  // A nested tensor can have few values among very many empty components.
  if (value_count(stats) > kMostListed || (!shape.empty() && shape[0] > kMostListed)) return values;
  values.reserve(kMostListed);
  subject.source->for_each_value([&](const Value& value) { values.push_back(value); });
  return values;
}

inline Reduced result_of(const Reduction& reduction, const Facts& facts) {
  const bool was_copied = reduction.ran_on_host() && !facts.device->is_cpu();
  return {reduction.stats(), reduction.reducer_name(),
          was_copied && reduction.reducer_reason().empty() ? "few enough stored elements to copy"
                                                           : reduction.reducer_reason()};
}

inline size_t bins_of_line(const Options& options) { return options.show_histogram ? kBins : 0; }

/// Writes what the values tell. If reading them throws, the summary gets no statistics.
inline void put_contents(Summary& summary, Subject& subject, const Options& options) {
  if (!subject.reduced) {
    Reduction reduction(*subject.source, options, bins_of_line(options));
    reduction.scan();
    subject.reduced = result_of(reduction, subject.facts);
  }
  std::vector<Value> values = listed_values(subject, subject.reduced->stats);
  if (!values.empty()) summary.value_shapes = subject.source->value_shapes();
  summary.values = std::move(values);
  summary.stats = subject.reduced->stats;
  summary.reducer = subject.reduced->reducer;
  summary.reducer_reason = std::move(subject.reduced->reducer_reason);
}

/// Writes all that needs no values. It uses the subject up.
inline void put_metadata(Summary& summary, Subject&& subject, const Options& options) {
  put_facts(summary, std::move(subject.facts));
  summary.grad_state = subject.autograd.state;
  summary.grad_fn = std::move(subject.autograd.node_name);
  summary.options = options;
}

/// With `depth` levels of slices. It uses the subject up, and never throws.
inline Summary summary_of(Subject&& subject, const Options& options, int depth) {
  Summary summary;
  const std::vector<int64_t>& shape = subject.facts.shape;
  if (depth > 0 && shape.size() > 1 && shape[0] != kVariableSize) {
    const int64_t shown = std::min<int64_t>(shape[0], options.deeper_width);
    for (int64_t i = 0; i < shown; ++i) {
      summary.slices.push_back(summary_of(slice_of(subject, i), options, depth - 1));
    }
    summary.omitted_slices = shape[0] - shown;
  }
  if (subject.source) attempt(subject.facts, [&] { put_contents(summary, subject, options); });
  if (subject.grad) {
    summary.grad = std::make_shared<Summary>(summary_of(std::move(*subject.grad), options, 0));
  }
  put_metadata(summary, std::move(subject), options);
  return summary;
}

LOVELY_END_DETAIL
