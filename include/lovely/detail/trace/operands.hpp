// The tensors of one call, and what the tracer reads of them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/trace/locate.hpp"
#include "lovely/detail/trace/provenance.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/summarize.hpp"

LOVELY_BEGIN_DETAIL

/// A summary without statistics, if a sum shows that every value is finite. That is tried where the
/// statistics would cost far more: on a device, for entries that would have to be coalesced, and
/// where only some `rows` matter.
inline std::optional<Summary> summary_if_finite(const at::Tensor& t, const at::Tensor& rows) {
  if (t.is_cpu() && !t.is_sparse() && !rows.defined()) return std::nullopt;
  return inspect(t, kFactsOnly, [&](Subject& subject) -> std::optional<Summary> {
    const Facts& facts = subject.facts;
    const bool is_summed = facts.kind == Kind::Sparse
                               ? subject.tensor.is_sparse() && !subject.tensor.is_coalesced()
                               : facts.kind == Kind::Dense && !is_copied_when_opened(subject);
    if (facts.state != State::Readable || !is_summed || facts.element_size == 1)
      return std::nullopt;
    bool is_clean = false;
    attempt(subject.facts, [&] {
      at::Tensor values = facts.kind == Kind::Sparse ? coo_values(subject.tensor) : subject.tensor;
      if (has_real_storage(values))
        values = reinterpret(values, values.scalar_type());  // Signs do not matter.
      if (rows.defined()) values = values.index_select(0, rows);
      // Entries at one index add up, and must still fit their dtype then.
      const bool adds_up = facts.kind == Kind::Sparse;
      const double largest = range_of(adds_up ? facts.dtype->scalar : Scalar::F64).largest;
      if (adds_up) values = values.abs();
      const at::Tensor sum = values.sum(c10::promoteTypes(values.scalar_type(), c10::kFloat));
      strided_source(sum.cpu()).for_each_value([&](const Value& value) {
        is_clean = is_finite(value.real.as<double>()) && value.real.as<double>() <= largest &&
                   is_finite(value.imag.value_or(0));
      });
    });
    return is_clean ? std::optional(summary_of(std::move(subject), Options(), 0)) : std::nullopt;
  });
}

inline int64_t count_of_bad(const Summary& summary, Bad bad) {
  if (!summary.stats) return 0;
  return bad == Bad::Nan      ? summary.stats->nan
         : bad == Bad::PosInf ? summary.stats->pos_inf
                              : summary.stats->neg_inf;
}

/// All of the storage, unless the tensor is dense.
inline ByteRange byte_range_of(const at::Tensor& t) {
  if (storage_of(t) == nullptr) return {};
  return inspect(t, kFactsOnly, [&](const Subject& subject) {
    if (subject.facts.kind != Kind::Dense || subject.facts.state != State::Readable)
      return ByteRange();
    const at::Tensor& bare = subject.tensor;
    const auto [first, last] = extent_of(bare);
    return ByteRange{static_cast<int64_t>(first) * bare.element_size(),
                     static_cast<int64_t>(last + 1) * bare.element_size(),
                     bare.is_non_overlapping_and_dense()};
  });
}

inline bool can_hold_nan(const at::Tensor& t) {
  return t.defined() && (t.is_floating_point() || t.is_complex());
}

/// An operand, with what has been read of it.
struct TracedTensor {
  std::string name;
  at::Tensor tensor;
  /// Its index, if it is in a list.
  std::optional<size_t> item = std::nullopt;
  /// As in OperatorRole::Parameter.
  bool is_aligned = false;
  bool is_written = false;
  /// It stands for an argument that is a number.
  bool is_scalar = false;
  std::optional<Summary> summary = std::nullopt;
  /// For an input that the operator overwrites, where it held an Inf.
  at::Tensor inf_places = {};
  /// For a sparse update, the only rows that it reads and writes.
  at::Tensor rows = {};
  /// For an input, the call that wrote it last.
  CallRef maker = {};
  /// For an input that has been overwritten already, a copy of what it was.
  at::Tensor before = {};

  /// Reads it the first time.
  const Summary& read(const TraceState& state) {
    if (!summary) summary = summary_if_finite(tensor, rows);
    if (!summary) summary = summary_in_operator(tensor, state.printing, false);
    return *summary;
  }

  /// Reads an input that is about to be overwritten, whose range a report will want to show.
  const Summary& read_for_the_last_time(const TraceState& state) {
    if (!rows.defined() && !tensor.is_sparse())
      summary = summary_in_operator(before.defined() ? before : tensor, state.printing, false);
    return read(state);
  }

  /// After `read`, drops what it found in rows that a sparse update has not touched.
  void keep_to_its_rows(const TraceState& state) {
    if (!rows.defined() || !summary->stats) return;
    const at::Tensor touched = from_dense_values(
        tensor, [&](const at::Tensor& values) { return values.index_select(0, rows); });
    if (touched.defined())
      summary->stats = summary_in_operator(touched, state.printing, false).stats;
  }
};

using TracedTensors = std::vector<TracedTensor>;

/// In forward mode, an operator also reads and writes the tangents of its tensors.
inline void add_tangents(TracedTensors& operands) {
  if (!is_forward_mode_active()) return;
  for (size_t i = 0, count = operands.size(); i < count; ++i) {
    const at::Tensor tangent = inspect(operands[i].tensor, kTangent,
                                       [](const Subject& subject) { return subject.tangent; });
    if (tangent.defined())
      operands.push_back({"tangent of " + operands[i].name, tangent, operands[i].item,
                          operands[i].is_aligned, operands[i].is_written});
  }
}

LOVELY_END_DETAIL
