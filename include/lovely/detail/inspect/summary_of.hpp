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
LOVELY_PART_API void put_facts(Summary& summary, Facts facts);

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
LOVELY_PART_API void put_contents(Summary& summary, Subject& subject, const Options& options);

/// Writes all that needs no values. It uses the subject up.
inline void put_metadata(Summary& summary, Subject&& subject, const Options& options) {
  put_facts(summary, std::move(subject.facts));
  summary.grad_state = subject.autograd.state;
  summary.grad_fn = std::move(subject.autograd.node_name);
  summary.options = options;
}

/// With `depth` levels of slices. It uses the subject up, and never throws.
LOVELY_PART_API Summary summary_of(Subject&& subject, const Options& options, int depth);

/// Of the program's options, only the choice of reducer matters to a tracer.
inline Options options_in_operator(const Options& given, bool histogram) {
  Options options;
  options.show_histogram = histogram;
  options.verbose_grad = false;
  options.cuda_kernel = given.cuda_kernel;
  return options;
}

/// For a tracer in the middle of an operator, where the facts of autograd are only half set and so
/// are left out.
LOVELY_PART_API Summary summary_in_operator(const at::Tensor& t, const Options& given,
                                            bool histogram);

LOVELY_END_DETAIL

#if !defined(LOVELY_PART)
#include "lovely/detail/inspect/summary_of-inl.hpp"
#endif
