// Compares the values of pairs of tensors, which share the waits for their devices.
#pragma once

#include <algorithm>
#include <array>
#include <iterator>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/compare/pairing.hpp"
#include "lovely/detail/compare/tally.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/detail/source/dense.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/compare.hpp"

LOVELY_BEGIN_DETAIL

/// What keeps two tensors from being close, whatever their values.
struct Obstacle {
  enum class Cause {
    None,
    BothUndefined,
    ActualHasNoValues,
    ExpectedHasNoValues,
    ReadingFailed,
    Shapes,
    PartShapes,
    Dtypes
  };

  Cause cause = Cause::None;
  /// Of the tensor that has no values or failed.
  State state = State::Readable;
  std::string reason = {};
};

/// A Comparison with only its numbers.
struct JudgedPair {
  Comparison result;
  Obstacle obstacle;
  /// Either both are null, or they have begun the summaries of the two tensors.
  FirstPasses passes;

  bool is_close() const {
    return obstacle.cause == Obstacle::Cause::None && result.mismatches == 0;
  }
};

/// What the caller will show of a pair that is close.
enum class ShownIfClose {
  /// A pair on a device then gets no worst errors, which saves a wait.
  Nothing,
  Errors,
  /// The summaries will go on from the pair's `passes`.
  ErrorsAndSummaries,
};

/// Judges two subjects that were opened without kValues.
class PairJob {
 public:
  PairJob(Subject& actual, Subject& expected, const Tolerance& tolerance, ShownIfClose shown)
      : subjects_{&actual, &expected}, tolerance_(tolerance), shown_(shown) {}

  /// Returns whether it needs a fetch and another call.
  bool advance(Readback& readback) {
    bool waits = false;
    if (Facts failure; !attempt(failure, [&] { waits = (this->*next_)(readback); }))
      judged.obstacle = {Obstacle::Cause::ReadingFailed, failure.state, failure.reason};
    if (waits) return true;
    // They may hold copies of the tensors.
    for (Subject* subject : subjects_) subject->source.reset();
    copies_ = {};
    return false;
  }

  JudgedPair judged;

 private:
  using Cause = Obstacle::Cause;
  using Worst = std::array<std::optional<Comparison::Difference>, 2>;

  const Facts& ours() const { return subjects_[0]->facts; }
  const Facts& theirs() const { return subjects_[1]->facts; }
  const DenseSource* dense(size_t side) const {
    return dynamic_cast<const DenseSource*>(subjects_[side]->source.get());
  }

  bool has_obstacle() {
    judged.obstacle = [&]() -> Obstacle {
      if (ours().state == State::Undefined && theirs().state == State::Undefined)
        return {Cause::BothUndefined};
      if (!ours().has_values()) return {Cause::ActualHasNoValues, ours().state, ours().reason};
      if (!theirs().has_values())
        return {Cause::ExpectedHasNoValues, theirs().state, theirs().reason};
      return {ours().shape != theirs().shape || ours().numel != theirs().numel ? Cause::Shapes
                                                                               : Cause::None};
    }();
    return judged.obstacle.cause != Cause::None;
  }

  bool start(Readback& readback) {
    if (has_obstacle()) return false;
    for (size_t side = 0; side < 2; ++side) {
      Subject& subject = *subjects_[side];
      if (subject.facts.state == State::Readable && is_copied_when_opened(subject))
        attempt(subject.facts, [&] { copies_[side] = readback.request(subject.tensor); });
    }
    next_ = &PairJob::open;
    return copies_[0] || copies_[1] || open(readback);
  }

  bool open(Readback& readback) {
    for (size_t side = 0; side < 2; ++side) {
      Subject& subject = *subjects_[side];
      if (subject.facts.state != State::Readable) continue;
      attempt(subject.facts, [&] { subject.source = open_source(subject, copies_[side]); });
    }
    if (has_obstacle()) return false;
    Comparison& result = judged.result;
    const auto [rtol, atol] =
        std::max(default_tolerance(*ours().dtype), default_tolerance(*theirs().dtype));
    result.rtol = tolerance_.rtol.value_or(rtol);
    result.atol = tolerance_.atol.value_or(atol);
    // Values are compared even if the dtypes differ, since that is the next thing to ask.
    if (tolerance_.check_dtype && ours().dtype != theirs().dtype) judged.obstacle = {Cause::Dtypes};
    return ours().state != State::Empty && judge(readback);
  }

  bool judge(Readback& readback) {
    // An infinite rtol would make the limit of a zero NaN.
    const Closeness closeness{std::min(judged.result.rtol, range_of(Scalar::F64).largest),
                              judged.result.atol, tolerance_.equal_nan};
    const bool are_alike =
        (ours().kind == Kind::Nested) == (theirs().kind == Kind::Nested) &&
        ours().dtype->values_per_element() == theirs().dtype->values_per_element();
    if (are_alike && dense(0) != nullptr && dense(1) != nullptr &&
        DeviceComparison::can_judge(*dense(0), *dense(1))) {
      on_device_ = std::make_unique<DeviceComparison>(*dense(0), *dense(1), closeness);
      next_ = &PairJob::judge_on_device;
      return judge_on_device(readback);
    }
    if (Pairing pairing(closeness);
        are_alike &&
        pairing.add(*subjects_[0]->source, *subjects_[1]->source,
                    shown_ == ShownIfClose::ErrorsAndSummaries ? &judged.passes : nullptr)) {
      put_counts(pairing.tally());
      put_worst(pairing.worst());
    } else {
      judged.obstacle = {Cause::PartShapes};
    }
    return false;
  }

  bool judge_on_device(Readback& readback) {
    if (on_device_->advance(readback)) return true;
    const PairTally tally = on_device_->tally();
    put_counts(tally);
    if (tally.worst[0].error < 0 || (judged.is_close() && shown_ == ShownIfClose::Nothing))
      return false;
    for (size_t i = 0; i < copies_.size(); ++i)
      copies_[i] = readback.request(dense(i % 2)->element_of(tally.worst[i / 2].index).values());
    next_ = &PairJob::take_worst_values;
    return true;
  }

  bool take_worst_values(Readback& /*readback*/) {
    const PairTally tally = on_device_->tally();
    Worst worst;
    for (size_t kind = 0; kind < 2; ++kind) {
      const int64_t index = tally.worst[kind].index;
      const auto value = [&](size_t side) {
        return strided_source(copies_[2 * kind + side].get())
            .value_at(index % ours().dtype->values_per_element());
      };
      worst[kind] = {tally.worst[kind].error, {index}, value(0), value(1)};
    }
    put_worst(std::move(worst));
    return false;
  }

  void put_counts(const PairTally& tally) {
    Comparison& result = judged.result;
    result.compared = *ours().numel * ours().dtype->values_per_element();
    result.nan_mismatches = tally.nan_mismatches;
    result.inf_mismatches = tally.inf_mismatches;
    result.mismatches = tally.finite_mismatches + tally.nan_mismatches + tally.inf_mismatches;
    result.relative_l2 = tally.error.over(tally.expected);
  }

  void put_worst(Worst worst) {
    // The index stays flat where the shape does not count the values.
    for (std::optional<Comparison::Difference>& each : worst) {
      if (each && ours().kind != Kind::Nested && ours().dtype->values_per_element() == 1)
        each->index = unravel(each->index[0], ours().shape);
    }
    judged.result.worst_absolute = std::move(worst[0]);
    judged.result.worst_relative = std::move(worst[1]);
  }

  std::array<Subject*, 2> subjects_;
  const Tolerance& tolerance_;
  ShownIfClose shown_;
  bool (PairJob::*next_)(Readback&) = &PairJob::start;
  /// Of both small tensors, or of both values of both worst errors.
  std::array<Readback::Ticket, 4> copies_;
  std::unique_ptr<DeviceComparison> on_device_;
};

/// In `subjects`, each actual one is followed by the expected one. It waits at most three times.
inline std::vector<JudgedPair> judge_subjects(std::vector<Subject>& subjects,
                                              const Tolerance& tolerance, ShownIfClose shown) {
  std::vector<JudgedPair> judged(subjects.size() / 2);
  std::list<std::pair<size_t, PairJob>> waiting;
  Readback readback;
  const auto is_done = [&](std::pair<size_t, PairJob>& job) {
    if (job.second.advance(readback)) return false;
    judged[job.first] = std::move(job.second.judged);
    return true;
  };
  for (size_t i = 0; i < judged.size(); ++i) {
    if (is_done(waiting.emplace_back(
            i, PairJob(subjects[2 * i], subjects[2 * i + 1], tolerance, shown))))
      waiting.pop_back();
  }
  while (!waiting.empty()) {
    readback.fetch();
    waiting.remove_if(is_done);
  }
  return judged;
}

/// Of the pairs with these numbers, those where one matrix is close to the transpose of the other.
inline std::vector<size_t> transposed_among(const std::vector<Subject>& subjects,
                                            std::vector<size_t> pairs, Tolerance tolerance) {
  tolerance.check_dtype = false;
  const auto is_matrix = [](const Facts& facts) {
    return facts.state == State::Readable && facts.kind == Kind::Dense && facts.shape.size() == 2;
  };
  // One row rules most matrices out, and a transposed read of them all is slow.
  for (const bool is_whole : {false, true}) {
    std::vector<size_t> tried;
    std::vector<Subject> parts;
    for (const size_t pair : std::exchange(pairs, {})) {
      const Subject& actual = subjects[2 * pair];
      const Subject& expected = subjects[2 * pair + 1];
      if (!is_matrix(actual.facts) || !is_matrix(expected.facts) ||
          actual.facts.shape[0] != expected.facts.shape[1] ||
          actual.facts.shape[1] != expected.facts.shape[0])
        continue;
      Facts failure;
      attempt(failure, [&] {
        const auto part_of = [&](const Subject& subject, bool is_turned) {
          const at::Tensor matrix =
              is_python_subclass(subject.tensor) ? strided_tensor(subject) : subject.tensor;
          const at::Tensor turned = is_turned ? matrix.t() : matrix;
          return open_part(is_whole ? turned : turned[0], kFactsOnly);
        };
        std::array<Subject, 2> both{part_of(actual, false), part_of(expected, true)};
        std::move(both.begin(), both.end(), std::back_inserter(parts));
        tried.push_back(pair);
      });
    }
    const std::vector<JudgedPair> judged = judge_subjects(parts, tolerance, ShownIfClose::Nothing);
    for (size_t i = 0; i < tried.size(); ++i) {
      if (judged[i].is_close()) pairs.push_back(tried[i]);
    }
  }
  return pairs;
}

/// In `tensors`, each actual one is followed by the expected one.
inline std::vector<JudgedPair> compare_values(const Tensors& tensors, const Tolerance& tolerance,
                                              ShownIfClose shown) {
  return inspect_all(tensors, kFactsOnly, [&](std::vector<Subject>& subjects) {
    std::vector<JudgedPair> judged = judge_subjects(subjects, tolerance, shown);
    std::vector<size_t> differing;
    for (size_t i = 0; i < judged.size(); ++i) {
      if (judged[i].result.mismatches > 0 || judged[i].obstacle.cause == Obstacle::Cause::Shapes)
        differing.push_back(i);
    }
    for (const size_t pair : transposed_among(subjects, differing, tolerance))
      judged[pair].result.hint = "actual is the transpose of expected";
    return judged;
  });
}

LOVELY_END_DETAIL
