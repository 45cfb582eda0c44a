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

/// Brings both to the host, a chunk at a time unless they can be read in place.
inline PairTally judge_by_streaming(const DenseSource& actual, const DenseSource& expected,
                                    const Closeness& closeness) {
  const auto is_in_place = [](const DenseSource& source) {
    return source.is_one_part() && source.device().is_cpu() && !source.elements().is_conj() &&
           !source.elements().is_neg();
  };
  const auto on_host = [](const DenseSource& source) {
    const at::Tensor values = source.values();
    return (values.is_cpu() ? values : copy_to_host(values)).resolve_conj().resolve_neg();
  };
  const auto array_of = [](const at::Tensor& t) {
    return HostArray{strided_memory(t, Strided::Order::RowMajor), dtype_of(t).encoding()};
  };
  PairTally total;
  const int64_t chunk = std::max({int64_t{1} << 17, actual.file_chunk(), expected.file_chunk()});
  const int64_t limit = is_in_place(actual) && is_in_place(expected) ? INT64_MAX : chunk;
  actual.for_each_chunk_with(
      expected, limit, [&](const DenseSource& ours, const DenseSource& theirs) {
        total.append(judge_on_host(array_of(on_host(ours)), array_of(on_host(theirs)), closeness,
                                   run_on_torch_threads));
      });
  return total;
}

/// It waits once, or twice if there is a NaN or an Inf. A chunk that the device cannot judge
/// exactly goes to the host.
inline PairTally judge_on_device(const DenseSource& actual, const DenseSource& expected,
                                 const Closeness& closeness) {
  struct Piece {
    DenseSource actual;
    DenseSource expected;
    Readback::Ticket row = {};
    std::optional<PairTally> tally = std::nullopt;
  };
  const bool is_plain = actual.is_one_part() && expected.is_one_part() &&
                        !actual.elements().is_complex() && !expected.elements().is_complex();
  std::vector<Piece> chunks;
  actual.for_each_chunk_with(expected, DeviceJudge::kChunk / (is_plain ? 1 : 4),
                             [&](const DenseSource& ours, const DenseSource& theirs) {
                               chunks.push_back({ours, theirs});
                             });

  std::optional<DeviceJudge> judge;
  for (const bool is_masked : {false, true}) {
    Readback readback;
    for (Piece& chunk : chunks) {
      if (chunk.tally) continue;
      const at::Tensor ours = chunk.actual.values();
      const at::Tensor theirs = chunk.expected.values();
      if (!judge) judge.emplace(ours, theirs, closeness);
      chunk.row = readback.request(judge->row(ours, theirs, is_masked));
    }
    readback.fetch();
    for (Piece& chunk : chunks) {
      if (!chunk.tally)
        chunk.tally = judge->tally(read_numbers(chunk.row.get()), chunk.actual.value_count());
    }
  }
  PairTally total;
  for (const Piece& chunk : chunks)
    total.append(chunk.tally ? *chunk.tally
                             : judge_by_streaming(chunk.actual, chunk.expected, closeness));
  return total;
}

inline PairTally judge_in_order(const DenseSource& actual, const DenseSource& expected,
                                const Closeness& closeness) {
  const bool share_a_device = actual.device() == expected.device() && !actual.device().is_cpu() &&
                              actual.elements().numel() > kSmallTensor;
  return (share_a_device ? judge_on_device : judge_by_streaming)(actual, expected, closeness);
}

/// The worst errors get their row-major indices. Two tensors that are transposed alike are read in
/// the order of their memory, unless they turn out to differ.
inline PairTally judge_dense(const DenseSource& actual, const DenseSource& expected,
                             const Closeness& closeness) {
  const bool follows_expected =
      expected.is_in_file() && (!actual.is_in_file() || actual.elements().is_contiguous());
  const at::Tensor& elements = (follows_expected ? expected : actual).elements();
  if (elements.is_contiguous() || actual.value_count() != elements.numel())
    return judge_in_order(actual, expected, closeness);
  const std::vector<int64_t> dims = dims_by_stride(elements.squeeze());
  // A file is slow to read in any other order than its own.
  const bool is_in_file = actual.is_in_file() || expected.is_in_file();
  if (!is_in_file && dims != dims_by_stride(expected.elements().squeeze()))
    return judge_in_order(actual, expected, closeness);

  const auto permuted = [&](const at::Tensor& t) { return t.squeeze().permute(dims); };
  PairTally tally = judge_in_order(actual.viewed(permuted), expected.viewed(permuted), closeness);
  // Of equal errors, a failure names the first in row-major order.
  if (tally.finite_mismatches > 0 && !is_in_file)
    return judge_in_order(actual, expected, closeness);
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
