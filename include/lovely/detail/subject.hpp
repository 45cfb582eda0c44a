// A tensor opened for summarizing, and the way from there to its Summary.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "lovely/detail/autograd.hpp"
#include "lovely/detail/classify.hpp"
#include "lovely/detail/facts.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/detail/source/open.hpp"

LOVELY_BEGIN_DETAIL

struct Subject : Classified {
  /// Null unless Readable.
  std::unique_ptr<Source> source;
  std::unique_ptr<Subject> grad;
};

/// What must be found outside a RawOperatorScope. Never throws. Call it in a QuietScope.
inline Subject subject_of(const at::Tensor& t, bool with_grad) {
  Subject subject{unwrapped(t), nullptr, nullptr};
  AutogradFacts autograd = autograd_facts(t);
  subject.facts.grad_state = autograd.state;
  subject.facts.grad_fn = std::move(autograd.grad_fn);
  if (with_grad && autograd.grad.defined()) {
    subject.grad = std::make_unique<Subject>(subject_of(autograd.grad, false));
  }
  return subject;
}

/// The rest, inside one. Never throws.
inline void find_source(Subject& subject, bool with_values) {
  find_facts(subject);
  if (with_values && subject.facts.state == Summary::State::Readable) {
    attempt(subject.facts, [&] { subject.source = open_source(subject); });
  }
  if (subject.grad) find_source(*subject.grad, with_values);
}

/// Both steps, for the values without the gradient.
inline Subject open_subject(const at::Tensor& t) {
  Subject subject = subject_of(t, false);
  const RawOperatorScope raw;
  find_source(subject, true);
  return subject;
}

/// A slice keeps the autograd facts of the whole, and has the same slice of its gradient.
inline Subject slice_of(const Subject& whole, int64_t index) {
  Subject slice{{whole.facts, Kind::Unknown, {}}, nullptr, nullptr};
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
  summary.values.reserve(kMostListed);
  source.for_each_value([&](const Value& value) { summary.values.push_back(value); });
  summary.value_shapes = source.value_shapes();
}

/// Never throws. Call it in a QuietScope and a RawOperatorScope.
inline Summary summary_of(Subject&& subject, const Options& options, int depth) {
  Summary& summary = subject.facts;
  if (depth > 0 && summary.shape.size() > 1 && summary.shape[0] != kVariableSize) {
    const int64_t shown = std::min<int64_t>(summary.shape[0], options.deeper_width);
    std::vector<Summary> slices;
    for (int64_t i = 0; i < shown; ++i) {
      slices.push_back(summary_of(slice_of(subject, i), options, depth - 1));
    }
    summary.slices = std::move(slices);
    summary.omitted_slices = summary.shape[0] - shown;
  }
  summary.options = options;
  if (summary.state == Summary::State::Empty) summary.stats.emplace();
  if (subject.source) {
    attempt(summary, [&] {
      reduce(*subject.source, options, summary);
      list_values(summary, *subject.source);
    });
  }
  if (subject.grad) {
    summary.grad = std::make_shared<Summary>(summary_of(std::move(*subject.grad), options, 0));
  }
  return std::move(summary);
}

LOVELY_END_DETAIL
