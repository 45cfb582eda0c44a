// Whether one tensor matches one reference.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/difference.hpp"
#include "lovely/detail/divergence/noise.hpp"
#include "lovely/detail/divergence/reference.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

/// How a tensor of the port lies in a reference.
struct Placement {
  size_t layout = 0;
  /// The tokens that it covers. A `count` of 0 stands for all.
  int64_t first = 0;
  int64_t count = 0;
};

/// What a residual block adds to, and the port's values of it, as `arranged` gives them.
struct Base {
  const Reference* reference;
  at::Tensor actual;
  /// The port's tensor just before the sum has matched, so what it adds has been judged.
  bool is_branch_known;
};

struct Judgement {
  Origin origin{0};
  /// Without its parts.
  Difference difference;
  ErrorLimits limits;
  std::optional<double> measured;
  /// The part that is furthest beyond its limit, or nearest to it.
  std::optional<Divergence::Part> worst;
  bool matches = false;
  /// Set if the noise was measured.
  NoiseRatios ratios;
  /// Most of its rows are right, as where one token is wrong.
  bool is_mostly_right = false;
  /// Why a match may be none. Else "".
  std::string doubt;
  /// The doubt is of a large error that measured noise may explain. Later layers inherit it.
  bool is_far_off = false;

  double error() const { return difference.error; }
  bool is_steady() const { return error() <= limits.steady; }
};

/// The tokens of a tensor in the reference's shape. Call it `unobserved`.
inline at::Tensor tokens_of(const at::Tensor& t, const Reference& reference,
                            const Placement& place) {
  if (place.count == 0) return t;
  return t.narrow(static_cast<int64_t>(*reference.token_axis()), place.first, place.count);
}

/// The port's values in the reference's shape and order of axes. Call it `unobserved`.
inline at::Tensor arranged(const at::Tensor& actual, const Reference& reference,
                           const Placement& place) {
  Sizes sizes = reference.sizes;
  if (place.count > 0) sizes[*reference.token_axis()] = place.count;
  if (place.layout == 0) return actual.sizes() == sizes ? actual : actual.reshape(sizes);
  const Axes& axes = reference.layouts[place.layout].axes;
  Axes back(axes.size());
  for (size_t i = 0; i < axes.size(); ++i)
    back[static_cast<size_t>(axes[i])] = static_cast<int64_t>(i);
  return actual.reshape(permuted_sizes(sizes, axes)).permute(back);
}

/// As in "row 511", "row [1, 7]", "column 5" or "index 2 of axis 1".
inline std::string part_text(const Part& part, const Reference& reference, const Placement& place) {
  Sizes sizes = reference.sizes;
  Sizes starts(sizes.size());
  if (place.count > 0) {
    sizes[*reference.token_axis()] = place.count;
    starts[*reference.token_axis()] = place.first;
  }
  if (part.axis == Part::kRow) {
    if (sizes.size() < 2) return "its ordinary values";
    Sizes index(sizes.size() - 1);
    int64_t rest = part.index;
    for (size_t axis = index.size(); axis-- > 0; rest /= sizes[axis])
      index[axis] = starts[axis] + rest % sizes[axis];
    return "row " + (index.size() == 1 ? std::to_string(index[0]) : shape_text(index));
  }
  const auto long_axis = static_cast<size_t>(part.axis);
  if (long_axis + 1 == sizes.size())
    return fmt::format("column {}", starts[long_axis] + part.index);
  size_t axis = 0;
  for (size_t seen = 0; reference.shape[axis] == 1 || seen++ < long_axis;) ++axis;
  return fmt::format("index {} of axis {}", starts[long_axis] + part.index, axis);
}

/// What the original gave in a dtype with that epsilon; undefined if it was not recorded.
inline at::Tensor in_dtype_of(const Reference& reference, double epsilon) {
  const Recorded& recorded = *reference.recorded;
  const at::Tensor stored = epsilon == 0x1p-7    ? recorded.in_bfloat16
                            : epsilon == 0x1p-10 ? recorded.in_float16
                                                 : at::Tensor();
  const at::Tensor values =
      stored.defined() && reference.epsilon > 0 ? values_of(stored) : at::Tensor();
  return values.defined() && values.sizes() == reference.sizes ? values : at::Tensor();
}

inline std::string noise_advice(double epsilon, bool is_measured) {
  return !is_narrow(epsilon) ? "check fewer steps, or set a threshold"
         : is_measured       ? "check the port in float32"
                             : "record with the option noise, or check the port in float32";
}
inline std::string noise_advice(const Judgement& judgement) {
  return noise_advice(judgement.origin.epsilon, judgement.measured.has_value());
}

class Judging {
 public:
  /// `actual` is plain, and has as many values as the placement covers.
  Judging(const Noise& noise, const Reference& reference, const at::Tensor& actual, Placement place,
          Origin origin)
      : noise_(noise), reference_(reference), place_(place), expected_(reference.values()) {
    result_.origin = std::move(origin);
    if (!noise.has_threshold()) narrow_ = in_dtype_of(reference, result_.origin.epsilon);
    unobserved([&] {
      // In the reference's own order, only the number of its values matters.
      actual_ =
          place.layout == 0 && actual.is_contiguous() ? actual : arranged(actual, reference, place);
      result_.difference = difference_from(actual_);
      if (narrow_.defined()) known_ = difference_from(tokens_of(narrow_, reference, place));
    });
    if (narrow_.defined() && is_finite(known_.error)) result_.measured = known_.error;
    result_.limits = result_.measured
                         ? noise.measured_limits(reference, result_.origin, known_.error)
                         : noise.limits(reference, result_.origin);
  }

  /// `base` may be null.
  Judgement result(const Base* base = nullptr) && {
    const ErrorLimits& limits = result_.limits;
    const double error = result_.error();
    result_.matches = error <= std::max(limits.whole, limits.unclear);
    if (result_.matches && error > limits.whole) {
      if (follows_measured_noise())
        result_.limits.whole = error;
      else
        doubt_error(error);
    }
    judge_parts();
    if (!result_.matches && result_.measured && error <= kWhollyWrong) excuse_few_directions();
    if (result_.matches && error > 0 && base != nullptr && place_.count == 0 &&
        !noise_.has_threshold())
      judge_addition(*base);
    return std::move(result_);
  }

 private:
  /// A tensor that is unrelated has an error of about 1.
  static constexpr double kWhollyWrong = 0.7;

  Difference difference_from(const at::Tensor& t) const {
    return difference_between(t, tokens_of(expected_, reference_, place_), reference_.mask,
                              reference_.scale);
  }

  void doubt(const std::string& cause) { result_.doubt = cause + ": " + noise_advice(result_); }

  void doubt_error(double error, const std::string& where = "") {
    doubt(fmt::format("its error is {:.1e}{}, which may be noise or a bug", error, where));
    result_.is_far_off = result_.measured.has_value();
  }

  /// Where a model magnifies noise, it does so in one direction. An error that lies along the
  /// original's own is thus noise, unless it is nearly as large as that of a wholly wrong layer.
  bool follows_measured_noise() const {
    if (!result_.measured || result_.error() > kWhollyWrong) return false;
    const double cosine = unobserved([&] {
      const at::Tensor expected = on_host(tokens_of(expected_, reference_, place_), true).flatten();
      const auto error_of = [&](const at::Tensor& t) {
        const at::Tensor error = on_host(t, true).flatten().sub(expected);
        return error.masked_fill(expected.gt(reference_.mask).logical_not(), 0);
      };
      const at::Tensor ours = error_of(actual_);
      const at::Tensor theirs = error_of(tokens_of(narrow_, reference_, place_));
      return ours.dot(theirs).div(ours.norm().mul(theirs.norm())).item<double>();
    });
    // Among few values, two errors line up by chance.
    return actual_.numel() >= 64 && is_finite(cosine) && magnitude(cosine) > 0.9;
  }

  /// How many times noisier than the original's the port's usual row is; infinite if it has few.
  double usual_ratio(const std::vector<Part>& parts) const {
    std::vector<double> ratios;
    for (size_t i = 0; i < parts.size() && parts[i].axis == Part::kRow; ++i) {
      const double ratio = parts[i].error / known_.parts[i].error;
      if (is_finite(ratio)) ratios.push_back(ratio);
    }
    return ratios.size() < 4 ? infinity() : median_of(std::move(ratios));
  }

  /// The row of the reference that a row of the placement is.
  size_t row_of(const Part& part) const {
    if (place_.count == 0) return static_cast<size_t>(part.index);
    const int64_t tokens = reference_.sizes[*reference_.token_axis()];
    return static_cast<size_t>(part.index / place_.count * tokens + place_.first +
                               part.index % place_.count);
  }

  /// The measured noise of each part. That of one part is a single draw, so it is taken to be at
  /// least that of its kind. Empty if the parts were not measured.
  std::vector<double> noise_of(const std::vector<Part>& parts) const {
    if (!result_.measured || known_.parts.size() != parts.size()) return {};
    Squares of_kind[2];
    const auto kind = [](const Part& part) { return part.axis == Part::kRow ? 0 : 1; };
    for (const Part& part : known_.parts) of_kind[kind(part)].add(part.error, 1);
    std::vector<double> noise;
    noise.reserve(parts.size());
    for (const Part& part : known_.parts)
      noise.push_back(
          std::max({part.error, of_kind[kind(part)].relative(), result_.limits.measured}));
    return noise;
  }

  size_t row_count() const {
    return static_cast<size_t>(reference_.numel / reference_.sizes.back());
  }

  /// The limit of each part, before its chance.
  std::vector<double> limits_of(const std::vector<Part>& parts,
                                const std::vector<double>& noise) const {
    const double jump = noise_.measured_jump(reference_);
    std::vector<double> limits(
        parts.size(), result_.measured ? jump * result_.limits.measured : result_.limits.part);
    const double usual = noise.empty() ? 0 : usual_ratio(parts);
    for (size_t i = 0; i < noise.size(); ++i) {
      const bool is_token = parts[i].axis == Part::kRow && reference_.role() != Role::Cache;
      limits[i] =
          noise[i] * (is_token ? noise_.jump_of_row(row_of(parts[i]), row_count(), usual) : jump);
    }
    return limits;
  }

  /// Notes how far each row is ahead of its noise, and doubts one that may be wholly wrong.
  void note_rows(const std::vector<Part>& parts, const std::vector<double>& noise) {
    if (!result_.measured) return;
    result_.ratios = {result_.error() / result_.limits.measured, noise.empty() ? 0 : row_count()};
    for (size_t i = 0; i < noise.size() && parts[i].axis == Part::kRow; ++i) {
      const Part& row = parts[i];
      double certain = std::max(kWhollyWrong, 2 * noise[i]);
      // In a cache it is not known which token had the lead, so a row that needs it may be stale.
      if (reference_.role() == Role::Cache)
        certain = std::min(certain, noise_.measured_jump() * noise[i] * chance_for(row.count));
      if (row.error > certain && result_.doubt.empty())
        doubt_error(row.error, " in " + part_text(row, reference_, place_));
      result_.ratios.rows.emplace_back(row_of(row), is_finite(noise[i]) ? row.error / noise[i] : 1);
    }
  }

  void judge_parts() {
    const std::vector<Part> parts = std::exchange(result_.difference.parts, {});
    const double least = result_.doubt.empty() ? 0 : 2 * result_.limits.unclear;
    const std::vector<double> noise = noise_of(parts);
    const std::vector<double> limits = limits_of(parts, noise);
    note_rows(parts, noise);
    const Part* worst = nullptr;
    double worst_limit = 0;
    double worst_share = 0;
    int64_t lead_of_right_rows = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      // The noise of a few tokens gathers in some columns.
      const bool is_column = parts[i].axis + 1 == static_cast<int>(reference_.sizes.size());
      const double limit =
          std::max({least, limits[i],
                    is_column && result_.matches ? std::min(8 * result_.error(), 0.3) : 0}) *
          chance_for(parts[i].count);
      if (parts[i].axis == Part::kRow) lead_of_right_rows += parts[i].error <= limit / 2 ? 1 : -1;
      if (parts[i].error == 0 || !is_finite(limit) || parts[i].error / limit <= worst_share)
        continue;
      worst = &parts[i];
      worst_limit = limit;
      worst_share = worst->error / limit;
    }
    result_.is_mostly_right = lead_of_right_rows > 1;
    if (worst == nullptr) return;
    // Where the whole departs, a part is worth naming only if it stands out.
    const bool stands_out = worst->error > 3 * result_.error() || !is_finite(worst->error);
    if (result_.matches ? worst_share > 1 : stands_out)
      result_.worst = {part_text(*worst, reference_, place_), worst->error, worst_limit};
    result_.matches &= worst_share <= 1;
  }

  /// A language model has a few neurons that magnify any noise, each into a few columns, and its
  /// logits have most of theirs in one offset. The size of either is chance, so the original's own
  /// 16-bit run may not show it.
  void excuse_few_directions() {
    const int64_t width = reference_.sizes.empty() ? 0 : reference_.sizes.back();
    // A column that is wrong in many rows is no chance.
    if (width < 256 || (result_.worst && result_.worst->name.rfind("column", 0) == 0 &&
                        result_.worst->error > 0.15))
      return;
    const bool may_be_logits = width >= 8192;
    const double largest_offset = result_.limits.whole * result_.difference.size;
    const Judgement whole = result_;
    unobserved([&] {
      const at::Tensor expected = on_host(tokens_of(expected_, reference_, place_), false);
      at::Tensor mended = on_host(actual_, false).clone().view(expected.sizes());
      if (may_be_logits) {
        const at::Tensor offsets = std::get<0>(mended.sub(expected).median(-1, true));
        mended.sub_(offsets.clamp(-largest_offset, largest_offset));
      }
      const at::Tensor squares = mended.sub(expected).square().view({-1, width});
      const at::Tensor few = std::get<1>(squares.sum(0).topk(width / 100 + 2));
      result_.difference =
          difference_from(mended.index_copy_(-1, few, expected.index_select(-1, few)));
    });
    result_.matches = result_.error() <= result_.limits.whole;
    judge_parts();
    // No row is worse for the mending, so the whole has every doubt that the mended tensor has.
    if (!std::exchange(result_, whole).matches) return;
    result_.matches = true;
    result_.worst.reset();
    if (result_.error() > 0.3) return doubt_error(result_.error());
    result_.limits.whole = std::max(result_.limits.whole, result_.error());
  }

  void judge_addition(const Base& base) {
    const double epsilon = std::max(result_.origin.epsilon, reference_.epsilon);
    const at::Tensor expected_base = base.reference->values();
    const at::Tensor narrow_base =
        result_.measured ? in_dtype_of(*base.reference, epsilon) : at::Tensor();
    Addition addition;
    std::optional<Addition> known;
    unobserved([&] {
      addition = addition_of({actual_, expected_}, {base.actual, expected_base}, epsilon);
      if (narrow_base.defined())
        known = addition_of({narrow_, expected_}, {narrow_base, expected_base}, epsilon);
    });
    const double jump = noise_.measured_jump(reference_);
    // Where the branch has matched by itself, only the sum is left to be wrong.
    const double least = base.is_branch_known ? 0.5 : result_.limits.whole;
    const double limit = known                ? std::max(jump * known->error, least)
                         : is_narrow(epsilon) ? 0.5
                                              : 100 * result_.limits.whole;
    std::optional<Divergence::Part> worst;
    if (addition.error > limit) worst = {"", addition.error, limit};
    const bool is_measured =
        known && known->rows.size() == addition.rows.size() && !known->rows.empty();
    Squares usual;
    for (size_t i = 0; is_measured && i < known->rows.size(); ++i) usual.add(known->rows[i], 1);
    for (size_t i = 0; !worst && i < addition.rows.size(); ++i) {
      const double own = is_measured
                             ? std::max({jump * known->rows[i], jump * usual.relative(), least})
                             : 1.5 * limit;
      if (addition.rows[i] > own)
        worst = {
            " in " + part_text({Part::kRow, static_cast<int64_t>(i), 0, 0}, reference_, place_),
            addition.rows[i], own};
    }
    if (worst) {
      result_.matches = false;
      worst->name = "what it adds to " + base.reference->name() + worst->name;
      result_.worst = std::move(worst);
    } else if (!known && is_narrow(epsilon) && !base.is_branch_known &&
               std::max(addition.error * 2, addition.rows.empty()
                                                ? 0
                                                : *std::max_element(addition.rows.begin(),
                                                                    addition.rows.end())) > 0.2) {
      doubt("what it adds to " + base.reference->name() + " is off by what may be noise or a bug");
    } else if ((addition.visible < 0.1 || addition.error > 0.5) && !base.is_branch_known) {
      doubt("what it adds to " + base.reference->name() + " is lost in the noise");
    }
  }

  /// To switch the events off takes time, so it is done once for all the reads.
  const at::DisableRecordFunctionGuard no_events_;
  const Noise& noise_;
  const Reference& reference_;
  Placement place_;
  at::Tensor expected_;
  at::Tensor actual_;
  /// The original in the port's dtype, and how far that is from the reference.
  at::Tensor narrow_;
  Difference known_;
  Judgement result_;
};

/// The gradient of a bias before a norm, or of an attention's keys, is nothing but rounding.
inline bool is_zero_but_for_rounding(const Judgement& bias, double size_of_weight) {
  constexpr double kNothing = 1e-4;
  const double least = std::max(kNothing, bias.origin.epsilon * 4) * size_of_weight;
  return bias.difference.size < kNothing * size_of_weight && bias.difference.largest < 4 * least &&
         (is_finite(bias.error()) || bias.difference.size == 0);
}

inline void put_judgement(Divergence::Row& row, const Judgement& judgement) {
  row.error = judgement.error();
  row.limit = judgement.limits.whole;
  row.op = judgement.origin.op;
  row.worst = judgement.worst;
}

LOVELY_END_DETAIL
