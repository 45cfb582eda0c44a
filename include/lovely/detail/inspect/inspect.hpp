// The one way for a feature to open a tensor:
//
//     inspect(t, kValues, [&](Subject& subject) { ... subject.facts, subject.source ... });
//
// Note [Order of scopes]
// All of it runs in a QuietScope. Wrappers and autograd facts come first, while the program's own
// dispatch modes are still in force, because both can run operators that belong to the program.
// Everything after that, the feature's own code included, runs in a RawOperatorScope. So that code
// must not call `inspect` or `summarize` again; it has `open_part` for the tensors that it finds.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/classify/autograd.hpp"
#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/scopes.hpp"
#include "lovely/detail/reduce/cpu/host_reducer.hpp"
#include "lovely/detail/source/open.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// What to open beside the facts. Combine them with `|`.
using Reach = unsigned;
inline constexpr Reach kFactsOnly = 0;
inline constexpr Reach kValues = 1;
inline constexpr Reach kAutograd = 2;
/// With kAutograd, opens the gradient as far as the tensor.
inline constexpr Reach kGradient = 4;
inline constexpr Reach kTangent = 8;

/// What a reduction found, and how.
struct Reduced {
  Stats stats;
  /// These mean what they do in a Summary.
  const char* reducer;
  std::string reducer_reason;
};

/// An open tensor. Its sources must not outlive the `inspect` call that made it.
struct Subject : Classified {
  /// With kValues, if the state is Readable; else null.
  std::unique_ptr<Source> source;
  AutogradFacts autograd;
  std::unique_ptr<Subject> grad;
  /// The forward-mode gradient, not opened.
  at::Tensor tangent;
  std::vector<int64_t> batch_dims;
  /// Set if the source has been reduced already.
  std::optional<Reduced> reduced;
  /// Set if this has scanned all the values already; a Batch goes on from there.
  std::unique_ptr<HostReducer> first_pass;
};

/// The part of opening that needs the program's modes; see Note [Order of scopes].
LOVELY_PART_API Subject begin_opening(const at::Tensor& t, Reach reach);

/// The part of opening that must be hidden from the program's modes.
LOVELY_PART_API void finish_opening(Subject& subject, Reach reach);

/// Opens `t`, and returns `use(subject)`. Opening never throws: the facts say what went wrong.
template <class Use>
auto inspect(const at::Tensor& t, Reach reach, Use use) {
  const QuietScope quiet;
  Subject subject = begin_opening(t, reach);
  const RawOperatorScope raw;
  finish_opening(subject, reach);
  return use(subject);
}

/// The same for tensors that must be open together. `use` gets a vector of them, in their order.
template <class Use>
auto inspect_all(at::TensorList tensors, Reach reach, Use use) {
  const QuietScope quiet;
  std::vector<Subject> subjects;
  subjects.reserve(tensors.size());
  for (const at::Tensor& t : tensors) subjects.push_back(begin_opening(t, reach));
  const RawOperatorScope raw;
  for (Subject& subject : subjects) finish_opening(subject, reach);
  return use(subjects);
}

/// Runs operators on lovely's own tensors, unseen by the program.
template <class Work>
auto unobserved(Work work) {
  return inspect_all({}, kFactsOnly, [&](const std::vector<Subject>& /*none*/) { return work(); });
}

/// Inside `inspect`, opens a plain tensor that a subject is made of, such as its scales.
inline Subject open_part(const at::Tensor& part, Reach reach) {
  Subject subject;
  subject.tensor = part;
  finish_opening(subject, reach);
  return subject;
}

/// One slice along the first dimension. It keeps the autograd facts of the whole, and has the same
/// slice of the gradient. It has a source and facts, but no tensor.
LOVELY_PART_API Subject slice_of(const Subject& whole, int64_t index);

LOVELY_END_DETAIL

#if !defined(LOVELY_PART)
#include "lovely/detail/inspect/inspect-inl.hpp"
#endif
