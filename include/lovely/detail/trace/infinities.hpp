// Note [New infinities]
// Masks put -Inf in healthy tensors, so an Inf among the inputs must not excuse every Inf in an
// output. Where an operator works element by element, an Inf is new if no input has one in its
// place. A reduction has made one if it gives more than it got. Otherwise an Inf is new if no input
// has one of its sign, unless the operator may have flipped a sign.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "lovely/detail/calls/roles.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/trace/locate.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/trace/provenance.hpp"
#include "lovely/detail/trace/state.hpp"

LOVELY_BEGIN_DETAIL

inline constexpr std::array kInfinities{Bad::PosInf, Bad::NegInf};

inline Bad opposite_of(Bad inf) { return inf == Bad::PosInf ? Bad::NegInf : Bad::PosInf; }

/// Judges the infinities in one output, against the inputs that it was computed from.
class InfJudge {
 public:
  /// All the operands have been read. `own_call` stands for the call that is being judged.
  InfJudge(TraceState& state, const OperatorRole& role, const std::vector<TracedTensor*>& inputs,
           const TracedTensor& output, const std::shared_ptr<const DraftCall>& own_call)
      : role_(role), output_(output), own_call_(own_call) {
    for (const TracedTensor* input : inputs) {
      if (!has_inf(*input->summary)) continue;
      holders_.push_back(input);
      for (const Bad inf : kInfinities) {
        if (count_of_bad(*input->summary, inf) > 0)
          keep_likelier(given_[static_cast<size_t>(inf)], cause_in(state, *input, inf));
      }
    }
    if (const at::Tensor rest = without_explained(); rest.defined()) {
      unexplained_ = TracedTensor{output.name, rest};
      unexplained_->read(state);
    }
  }

  bool is_new(Bad inf) const {
    if (count_of_bad(*output_.summary, inf) == 0) return false;
    if (holders_.empty()) return true;
    if (unexplained_) return count_of_bad(*unexplained_->summary, inf) > 0;
    if (role_.is_reduction && holders_.size() == 1 &&
        inf_count(*output_.summary->stats) > inf_count(*holders_[0]->summary->stats))
      return true;
    const auto is_complex = [](const TracedTensor* operand) {
      return operand->summary->is_complex;
    };
    if (given(inf) || is_complex(&output_) ||
        std::any_of(holders_.begin(), holders_.end(), is_complex))
      return false;
    // An Inf that has come through with its sign is not likely to have made one of the other.
    return role_.keeps_sign || (given(opposite_of(inf))->rank != Cause::Rank::Made &&
                                count_of_bad(*output_.summary, opposite_of(inf)) > 0);
  }

  /// Only for a sign that the output has.
  Cause cause(Bad inf) const {
    if (is_new(inf)) return {Cause::Rank::Made, own_call_};
    std::optional<Cause> cause = given(inf);
    if (given(opposite_of(inf)) && !(cause && role_.keeps_sign))
      keep_likelier(cause, *given(opposite_of(inf)));
    return cause.value_or(Cause());
  }

  /// The output, less the infinities that are known not to be new.
  const at::Tensor& with_new_ones() const {
    return unexplained_ ? unexplained_->tensor : output_.tensor;
  }

  /// The likeliest cause of an Inf among the inputs.
  std::optional<Cause> given_cause() const {
    std::optional<Cause> cause = given(Bad::PosInf);
    if (given(Bad::NegInf)) keep_likelier(cause, *given(Bad::NegInf));
    return cause;
  }

 private:
  const std::optional<Cause>& given(Bad inf) const { return given_[static_cast<size_t>(inf)]; }

  Cause cause_in(TraceState& state, const TracedTensor& input, Bad inf) const {
    if (input.is_scalar) return {Cause::Rank::OnPurpose, own_call_};
    return state.provenance.cause_of(input.tensor, byte_range_of(input.tensor), inf);
  }

  /// Undefined unless the place of each Inf can be followed from the inputs to the output.
  at::Tensor without_explained() const {
    Tensors masks;
    if (!has_inf(*output_.summary)) return {};
    for (const TracedTensor* holder : holders_) {
      if (!holder->is_aligned || holder->is_scalar) return {};
      masks.push_back(holder->is_written ? holder->inf_places : inf_places_of(holder->tensor));
      if (!masks.back().defined()) return {};
    }
    return masks.empty() ? at::Tensor() : without_places(output_.tensor, masks);
  }

  const OperatorRole& role_;
  const TracedTensor& output_;
  std::shared_ptr<const DraftCall> own_call_;
  std::vector<const TracedTensor*> holders_;
  /// By sign; empty if no input has an Inf of that sign.
  std::array<std::optional<Cause>, 2> given_;
  std::optional<TracedTensor> unexplained_;
};

LOVELY_END_DETAIL
