// Judges two dense sources of one shape, where they are.
#pragma once

#include <c10/util/strides.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/compare/device.hpp"
#include "lovely/detail/compare/host.hpp"
#include "lovely/detail/compare/tally.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/detail/reduce/cpu/reducer.hpp"
#include "lovely/detail/source/dense.hpp"
#include "lovely/detail/storage/readback.hpp"

LOVELY_BEGIN_DETAIL

inline bool is_read_in_place(const DenseSource& source) {
  return source.is_one_part() && source.device().is_cpu() && !source.elements().is_conj() &&
         !source.elements().is_neg();
}

inline HostArray host_array(const at::Tensor& t) {
  return {strided_memory(t, Strided::Order::RowMajor), dtype_of(t).encoding()};
}

/// Whether a later summary would have to read it from memory again, and `scan_together` takes it.
inline bool is_worth_scanning(const DenseSource& source) {
  const at::Tensor& t = source.elements();
  return is_read_in_place(source) && t.numel() >= 1 << 16 && t.element_size() > 1 &&
         t.is_contiguous();
}

/// Brings both to the host, a chunk at a time unless they can be read in place.
inline PairTally judge_by_streaming(const DenseSource& actual, const DenseSource& expected,
                                    const Closeness& closeness) {
  const auto on_host = [](const DenseSource& source) {
    const at::Tensor values = source.values();
    return (values.is_cpu() ? values : copy_to_host(values)).resolve_conj().resolve_neg();
  };
  PairTally total;
  const int64_t chunk = std::max({int64_t{1} << 17, actual.file_chunk(), expected.file_chunk()});
  const int64_t limit = is_read_in_place(actual) && is_read_in_place(expected) ? INT64_MAX : chunk;
  actual.for_each_chunk_with(
      expected, limit, [&](const DenseSource& ours, const DenseSource& theirs) {
        total.append(judge_on_host(host_array(on_host(ours)), host_array(on_host(theirs)),
                                   closeness, run_on_torch_threads));
      });
  return total;
}

/// Judges in rounds, between which the caller fetches: once, or twice if there is a NaN or an Inf.
/// A chunk that the device cannot judge exactly, or at all, goes to the host.
class DeviceComparison {
 public:
  static bool can_judge(const DenseSource& actual, const DenseSource& expected) {
    return actual.device() == expected.device() && !actual.device().is_cpu() &&
           actual.elements().numel() > kSmallTensor;
  }

  DeviceComparison(const DenseSource& actual, const DenseSource& expected,
                   const Closeness& closeness)
      : closeness_(closeness) {
    const bool is_plain = actual.is_one_part() && expected.is_one_part() &&
                          !actual.elements().is_complex() && !expected.elements().is_complex();
    // The temporaries take 25 bytes for each element of a plain chunk.
    const int64_t limit =
        std::clamp<int64_t>((actual.elements().numel() + 3) / 4, 1 << 20, 1 << 24);
    actual.for_each_chunk_with(expected, limit / (is_plain ? 1 : 8),
                               [&](const DenseSource& ours, const DenseSource& theirs) {
                                 pieces_.push_back({ours, theirs});
                               });
  }

  /// Returns whether it needs a fetch and another call.
  bool advance(Readback& readback) {
    bool waits = false;
    for (Piece& piece : pieces_) {
      if (piece.tally) continue;
      if (advance_on_device(piece, readback)) {
        waits = true;
      } else if (!piece.tally) {
        piece.tally = judge_by_streaming(piece.actual, piece.expected, closeness_);
      }
    }
    ++round_;
    return waits;
  }

  /// Once `advance` has returned false.
  PairTally tally() const {
    PairTally total;
    for (const Piece& piece : pieces_) total.append(piece.tally.value_or(PairTally()));
    return total;
  }

 private:
  struct Piece {
    DenseSource actual;
    DenseSource expected;
    Readback::Ticket row = {};
    std::optional<PairTally> tally = std::nullopt;
  };

  bool advance_on_device(Piece& piece, Readback& readback) {
    try {
      if (piece.row)
        piece.tally = judge_->tally(read_numbers(piece.row.get()), piece.actual.value_count());
      if (piece.tally || round_ == 2) return false;
      const at::Tensor ours = piece.actual.values();
      const at::Tensor theirs = piece.expected.values();
      if (!judge_) judge_.emplace(ours, theirs, closeness_);
      piece.row = readback.request(judge_->row(ours, theirs, /*is_masked=*/round_ == 1));
      return true;
    } catch (const c10::Error&) {
      return false;
    }
  }

  Closeness closeness_;
  std::vector<Piece> pieces_;
  std::optional<DeviceJudge> judge_;
  int round_ = 0;
};

/// It makes the first passes of both summaries too, where `passes` is given and that saves a read.
inline PairTally judge_in_order(const DenseSource& actual, const DenseSource& expected,
                                const Closeness& closeness, FirstPasses* passes) {
  if (passes != nullptr && is_worth_scanning(actual) && is_worth_scanning(expected)) {
    return judge_on_host(host_array(actual.elements()), host_array(expected.elements()), closeness,
                         run_on_torch_threads, best_isa(), passes);
  }
  if (!DeviceComparison::can_judge(actual, expected))
    return judge_by_streaming(actual, expected, closeness);
  DeviceComparison comparison(actual, expected, closeness);
  for (Readback readback; comparison.advance(readback);) readback.fetch();
  return comparison.tally();
}

/// The worst errors get their row-major indices. Two tensors that are transposed alike are read in
/// the order of their memory, unless they turn out to differ.
inline PairTally judge_dense(const DenseSource& actual, const DenseSource& expected,
                             const Closeness& closeness, FirstPasses* passes) {
  const bool follows_expected =
      expected.is_in_file() && (!actual.is_in_file() || actual.elements().is_contiguous());
  const at::Tensor& elements = (follows_expected ? expected : actual).elements();
  if (elements.is_contiguous() || actual.value_count() != elements.numel())
    return judge_in_order(actual, expected, closeness, passes);
  const std::vector<int64_t> dims = dims_by_stride(elements.squeeze());
  // A file is slow to read in any other order than its own.
  const bool is_in_file = actual.is_in_file() || expected.is_in_file();
  if (!is_in_file && dims != dims_by_stride(expected.elements().squeeze()))
    return judge_in_order(actual, expected, closeness, passes);

  const auto permuted = [&](const at::Tensor& t) { return t.squeeze().permute(dims); };
  PairTally tally =
      judge_in_order(actual.viewed(permuted), expected.viewed(permuted), closeness, passes);
  // Of equal errors, a failure names the first in row-major order.
  if (tally.finite_mismatches > 0 && !is_in_file)
    return judge_in_order(actual, expected, closeness, passes);
  const std::vector<int64_t> sizes = permuted(elements).sizes().vec();
  const auto row_major_strides = c10::contiguous_strides(elements.squeeze().sizes());
  for (PairTally::Worst& worst : tally.worst) {
    const std::vector<int64_t> position = unravel(std::exchange(worst.index, 0), sizes);
    for (size_t i = 0; i < dims.size(); ++i)
      worst.index += position[i] * row_major_strides[static_cast<size_t>(dims[i])];
  }
  return tally;
}

LOVELY_END_DETAIL
