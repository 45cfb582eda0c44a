// The reducer for any device: ATen operators on chunks, and one small read by the host per pass.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/memory/chunks.hpp"
#include "lovely/detail/memory/elements.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/reduce/aten/floats.hpp"
#include "lovely/detail/reduce/aten/integers.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/reducer.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

class AtenReducer final : public Reducer {
 public:
  /// All parts have the dtype and device of `sample`. A complex magnitude needs float64 to be as
  /// accurate as on the CPU.
  explicit AtenReducer(const at::Tensor& sample)
      : encoding_(dtype_of(sample).encoding()),
        in_float64_(encoding_.scalar == Scalar::F64 || (encoding_.complex && has_float64(sample))),
        integers_(encoding_.scalar) {}

  void scan(const at::Tensor& part, int64_t repeats) override {
    for_each_widened(part, [&](const at::Tensor& x) {
      // Joined now and then: an allocator rounds each tiny tensor up to hundreds of bytes.
      if (rows_.size() == 256) rows_ = {at::cat(rows_)};
      rows_.push_back(floating() ? FloatChunk::row(x) : integers_.row(x));
      chunks_.push_back({x.numel(), repeats});
    });
  }

  Stats stats() override {
    const std::vector<Number> rows = read_numbers(at::cat(rows_));
    rows_.clear();
    Stats total;
    const Number* row = rows.data();
    for (const Chunk& chunk : chunks_) {
      const Stats stats =
          floating() ? FloatChunk::stats(row, chunk.count) : integers_.stats(row, chunk.count);
      total = merge(total, repeated(stats, chunk.repeats));
      row += rows.size() / chunks_.size();
    }
    return total;
  }

  void count(const at::Tensor& part, int64_t repeats, const Edges& edges) override {
    for_each_widened(part, [&](const at::Tensor& x) {
      Tensors counts;
      for (const Number edge : edges) counts.push_back(x.ge(limit_for(edge)).sum(c10::kInt));
      const at::Tensor row = at::stack(counts).to(c10::kLong).mul(repeats);
      counts_ = counts_.defined() ? counts_.add(row) : row;
    });
  }

  EdgeCounts edge_counts(const Edges& /*edges*/) override {
    const std::vector<Number> row = read_numbers(std::exchange(counts_, at::Tensor()));
    EdgeCounts counts{};
    for (size_t i = 0; i < kEdges; ++i) counts[i] = row[i].as<int64_t>();
    return counts;
  }

 private:
  struct Chunk {
    int64_t count;
    int64_t repeats;
  };

  bool floating() const { return is_floating(encoding_.scalar); }
  bool in_float32() const { return floating() && !in_float64_; }

  static bool has_float64(const at::Tensor& sample) {
    try {
      return sample.new_empty({0}, c10::kComplexDouble).defined();
    } catch (const c10::Error&) {
      return false;
    }
  }

  /// Chunks of 4 MiB in float32, float64 or int64. At most seven such are alive at a time.
  template <class Visit>
  void for_each_widened(const at::Tensor& part, Visit visit) const {
    const int64_t limit = int64_t{1} << ((in_float32() ? 20 : 19) - (encoding_.complex ? 1 : 0));
    for_each_chunk({part}, limit, [&](const Tensors& chunk) { visit(widened(chunk[0])); });
  }

  at::Tensor widened(const at::Tensor& chunk) const {
    if (!floating()) return integers_.to_ordered(chunk);
    if (!encoding_.complex) return chunk.to(in_float32() ? c10::kFloat : c10::kDouble);
    const at::Tensor z = chunk.to(in_float32() ? c10::kComplexFloat : c10::kComplexDouble);
    return z.abs().masked_fill_(z.ne(z), not_a_number());
  }

  c10::Scalar limit_for(Number edge) const {
    if (!floating()) return integers_.to_ordered(edge);
    return in_float32() ? static_cast<double>(edge_as<float>(edge)) : edge.as<double>();
  }

  Encoding encoding_;
  bool in_float64_;
  IntegerChunk integers_;
  Tensors rows_;
  std::vector<Chunk> chunks_;
  at::Tensor counts_;
};

LOVELY_END_DETAIL
