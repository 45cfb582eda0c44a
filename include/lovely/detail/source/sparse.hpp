// Sparse values, never densified.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/detail/source/decoders.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/detail/source/sparse_entries.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/components.hpp"
#include "lovely/detail/storage/elements.hpp"

LOVELY_BEGIN_DETAIL

class SparseSource final : public Source {
 public:
  explicit SparseSource(const at::Tensor& t) : shape_(t.sizes().vec()) {
    if (t.layout() != c10::kSparse) {
      values_ = compressed_.emplace(t).values();
    } else {
      coo_ = t;
      values_ = t.is_coalesced() ? coo_values(t) : entries().values;
    }
  }

  SparseSource(std::vector<int64_t> shape, const Compressed& compressed)
      : shape_(std::move(shape)), compressed_(compressed), values_(compressed.values()) {}

  SparseSource(std::vector<int64_t> shape, SparseEntries entries)
      : shape_(std::move(shape)), values_(entries.values), entries_(std::move(entries)) {}

  void for_each_part(const PartVisitor& visit) const override {
    const int64_t implicit = count_of(shape_) - values_.numel();
    if (implicit < 0) cannot_read("more sparse entries than elements");
    strided_source(values_).for_each_part(visit);
    if (implicit > 0) require_a_zero();
    strided_source(expanded_zero(values_.scalar_type(), {implicit})).for_each_part(visit);
  }

  void for_each_run(const RunVisitor& visit) const override {
    const SparseEntries sorted = sorted_entries();
    const auto per_element = static_cast<size_t>(dtype_of(values_).values_per_element());
    const size_t row = static_cast<size_t>(count_of(sorted.values.sizes().slice(1))) * per_element;
    const at::Tensor keys = sorted.keys.cpu();
    const char* next_key = first_element(keys);
    size_t position = 0;
    size_t row_end = 0;
    strided_source(sorted.values)
        .for_each_run([&](Encoding encoding, const char* elements, size_t count) {
          while (count > 0) {
            if (position == row_end) {
              const size_t start = load<size_t>(std::exchange(next_key, next_key + 8)) * row;
              if (start < position) cannot_read("a sparse index is repeated");
              visit_zeros(start - std::exchange(position, start), visit);
              row_end = start + row;
            }
            const size_t length = std::min(count, row_end - position);
            visit(encoding, elements, length);
            elements += length * size_of(encoding);
            position += length;
            count -= length;
          }
        });
    visit_zeros(static_cast<size_t>(count_of(shape_)) * per_element - position, visit);
  }

  std::vector<std::vector<int64_t>> value_shapes() const override {
    return strided_source(expanded_zero(values_.scalar_type(), shape_)).value_shapes();
  }

  std::unique_ptr<Source> slice(int64_t index, Facts& facts) const override {
    facts.nbytes.reset();
    if (compressed_ && compressed_->batch_rank() > 0) {
      const Compressed batch = compressed_->batch(index);
      facts.nnz = batch.entry_count();
      return std::make_unique<SparseSource>(facts.shape, batch);
    }
    const SparseEntries all = entries_around(index);
    SparseEntries part;
    if (const size_t sparse_rank = shape_.size() + 1 - all.values.sizes().size(); sparse_rank > 0) {
      const int64_t span = count_of(c10::IntArrayRef(shape_).slice(1, sparse_rank - 1));
      const at::Tensor keys = all.keys.sub(index * span);
      part = rows_of({keys, all.values}, keys.ge(0).logical_and(keys.lt(span)).nonzero().flatten());
    } else {
      part = {all.keys, all.values.select(1, index)};
    }
    facts.nnz = part.keys.numel();
    return std::make_unique<SparseSource>(facts.shape, std::move(part));
  }

  /// In row-major order.
  SparseEntries sorted_entries() const {
    if (values_.numel() < count_of(shape_)) require_a_zero();
    return rows_of(entries(), entries().keys.argsort());
  }

 private:
  /// Those of one slice, and as few others as the layout allows.
  SparseEntries entries_around(int64_t index) const {
    if (compressed_) return compressed_->entries_around_row(index);
    return !entries_ && coo_.sparse_dim() > 0 ? coo_entries_of_slice(coo_, index) : entries();
  }

  /// The entries are made on first use, because statistics need only the values.
  const SparseEntries& entries() const {
    if (!entries_) entries_ = compressed_ ? compressed_->entries() : coo_entries(coo_);
    return *entries_;
  }

  void require_a_zero() const {
    if (dtype_of(values_).scalar == Scalar::E8M0) {
      cannot_read("float8_e8m0fnu has no zero to leave implicit");
    }
  }

  void visit_zeros(size_t count, const RunVisitor& visit) const {
    static constexpr std::array<char, 4096> kZeros{};
    const Encoding encoding = dtype_of(values_).value_encoding();
    if (count > 0) require_a_zero();
    while (count > 0) {
      const size_t length = std::min(count, kZeros.size() / size_of(encoding));
      visit(encoding, kZeros.data(), length);
      count -= length;
    }
  }

  static SparseEntries rows_of(const SparseEntries& entries, const at::Tensor& rows) {
    return {entries.keys.index_select(0, rows), rows_at(entries.values, rows)};
  }

  std::vector<int64_t> shape_;
  /// One of these two, or else the entries, are there from the start.
  at::Tensor coo_;
  std::optional<Compressed> compressed_;
  at::Tensor values_;
  mutable std::optional<SparseEntries> entries_;
};

LOVELY_END_DETAIL
