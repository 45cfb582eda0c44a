// A tensor opened for summarizing, and the way from there to its Summary.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "lovely/detail/autograd.hpp"
#include "lovely/detail/classify.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/detail/source/open.hpp"

LOVELY_BEGIN_DETAIL

struct Subject {
  Summary facts;
  /// Null unless Readable.
  std::unique_ptr<Source> source;
  std::unique_ptr<Subject> grad;
};

/// Never throws. Call it in a QuietScope.
inline Subject open_subject(const at::Tensor& t, bool with_values, bool with_grad) {
  Classified it = classify(t);
  std::unique_ptr<Source> source;
  if (with_values && it.facts.state == Summary::State::Readable) {
    const RawOperatorScope raw;
    attempt(it.facts, [&] { source = open_source(it); });
  }
  Subject subject{std::move(it.facts), std::move(source), nullptr};
  AutogradFacts autograd = autograd_facts(t);
  subject.facts.grad_state = autograd.state;
  subject.facts.grad_fn = std::move(autograd.grad_fn);
  if (with_grad && autograd.grad.defined()) {
    subject.grad = std::make_unique<Subject>(open_subject(autograd.grad, true, false));
  }
  return subject;
}

/// A slice keeps the autograd facts of the whole, and has the same slice of its gradient.
inline Subject slice_of(const Subject& whole, int64_t index) {
  Subject slice{whole.facts, nullptr, nullptr};
  Summary& facts = slice.facts;
  facts.batched = false;
  facts.numel = facts.nnz = std::nullopt;
  facts.nbytes.reset();
  if (!facts.names.empty()) facts.names.erase(facts.names.begin());
  set_shape(facts, {whole.facts.shape.begin() + 1, whole.facts.shape.end()});
  if (whole.source) attempt(facts, [&] { slice.source = whole.source->slice(index, facts); });
  if (facts.numel == 0) {
    facts.state = Summary::State::Empty;
    slice.source.reset();
  }
  // set_data can leave a gradient of another shape, whose slices would not be this one's.
  if (whole.grad && whole.grad->facts.shape == whole.facts.shape) {
    slice.grad = std::make_unique<Subject>(slice_of(*whole.grad, index));
  }
  return slice;
}

inline constexpr int64_t kMostListed = 10;

inline void list_values(Summary& summary, const Source& source) {
  if (value_count(*summary.stats) > kMostListed) return;
  // A nested tensor can have few values among very many empty components.
  if (!summary.shape.empty() && summary.shape[0] > kMostListed) return;
  source.for_each_value([&](const Value& value) { summary.values.push_back(value); });
  summary.value_shapes = source.value_shapes();
}

/// Never throws. Call it in a QuietScope and a RawOperatorScope.
inline Summary summary_of(const Subject& subject, const Options& options, int depth) {
  Summary summary = subject.facts;
  summary.options = options;
  if (summary.state == Summary::State::Empty) summary.stats.emplace();
  if (subject.source) {
    attempt(summary, [&] {
      reduce(*subject.source, options, summary);
      list_values(summary, *subject.source);
    });
  }
  if (subject.grad) summary.grad = std::make_shared<Summary>(summary_of(*subject.grad, options, 0));
  if (depth > 0 && summary.shape.size() > 1 && summary.shape[0] != kVariableSize) {
    const int64_t shown = std::min<int64_t>(summary.shape[0], options.deeper_width);
    for (int64_t i = 0; i < shown; ++i) {
      summary.slices.push_back(summary_of(slice_of(subject, i), options, depth - 1));
    }
    summary.omitted_slices = summary.shape[0] - shown;
  }
  return summary;
}

LOVELY_END_DETAIL
