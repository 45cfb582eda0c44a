// The definitions of what inspect.hpp declares. See Note [Parts].
#pragma once

#include <memory>
#include <utility>

#include "lovely/detail/classify/classify.hpp"
#include "lovely/detail/classify/unwrap.hpp"
#include "lovely/detail/inspect/inspect.hpp"

LOVELY_BEGIN_DETAIL

LOVELY_PART_API Subject begin_opening(const at::Tensor& t, Reach reach) {
  Subject subject;
  if (!t.defined()) return subject;
  const bool is_unwrapped = attempt(subject.facts, [&] {
    Unwrapped inner = unwrap(t);
    subject.tensor = std::move(inner.tensor);
    subject.batch_dims = std::move(inner.batch_dims);
  });
  if (!is_unwrapped) subject.tensor = t;
  if ((reach & kAutograd) != 0) subject.autograd = autograd_facts(t);
  if ((reach & kTangent) != 0) subject.tangent = tangent_of(t);
  if ((reach & kGradient) != 0 && subject.autograd.grad.defined()) {
    subject.grad = std::make_unique<Subject>(begin_opening(subject.autograd.grad, kAutograd));
  }
  return subject;
}

LOVELY_PART_API void finish_opening(Subject& subject, Reach reach) {
  Facts& facts = subject.facts;
  facts.batched = !subject.batch_dims.empty();
  if (facts.batched) {
    attempt(facts,
            [&] { subject.tensor = with_batches_first(subject.tensor, subject.batch_dims); });
  }
  classify(subject.tensor, facts);
  if ((reach & kValues) != 0 && facts.state == State::Readable) {
    attempt(facts, [&] { subject.source = open_source(subject); });
  }
  if (subject.grad) finish_opening(*subject.grad, reach);
}

LOVELY_PART_API Subject slice_of(const Subject& whole, int64_t index) {
  Subject slice;
  slice.autograd = whole.autograd;
  Facts& facts = slice.facts = whole.facts;
  facts.batched = false;
  facts.numel = facts.nnz = std::nullopt;
  facts.nbytes.reset();
  if (!facts.names.empty()) facts.names.erase(facts.names.begin());
  facts.set_shape({whole.facts.shape.begin() + 1, whole.facts.shape.end()});
  if (whole.source) attempt(facts, [&] { slice.source = whole.source->slice(index, facts); });
  if (facts.numel == 0) {
    facts.state = State::Empty;
    slice.source.reset();
  }
  // set_data can leave a gradient of another shape, whose slices would not be this one's.
  if (whole.grad && whole.grad->facts.shape == whole.facts.shape) {
    slice.grad = std::make_unique<Subject>(slice_of(*whole.grad, index));
  }
  return slice;
}

LOVELY_END_DETAIL
