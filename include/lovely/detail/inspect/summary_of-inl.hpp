// The definitions of what summary_of.hpp declares. See Note [Parts].
#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "lovely/detail/inspect/summary_of.hpp"

LOVELY_BEGIN_DETAIL

LOVELY_PART_API void put_facts(Summary& summary, Facts facts) {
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

LOVELY_PART_API void put_contents(Summary& summary, Subject& subject, const Options& options) {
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

LOVELY_PART_API Summary summary_of(Subject&& subject, const Options& options, int depth) {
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

LOVELY_PART_API Summary summary_in_operator(const at::Tensor& t, const Options& given,
                                            bool histogram) {
  const Options options = options_in_operator(given, histogram);
  return inspect(t, kValues,
                 [&](Subject& subject) { return summary_of(std::move(subject), options, 0); });
}

LOVELY_END_DETAIL
