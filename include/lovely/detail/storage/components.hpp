// Takes sparse and nested tensors apart, into the dense tensors that they are made of.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/compat.hpp"
#include "lovely/detail/libtorch/cuda/capture.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/python.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/detail/storage/elements.hpp"
#include "lovely/number.hpp"

LOVELY_BEGIN_DETAIL

/// Throws if `t` is fake, or a Python subclass whose storage is not its data. A subclass's own
/// operators are no way to read it: they could do anything, a collective included.
inline void require_own_data(const at::Tensor& t) {
  if (has_fake_key(t, 0) || (has_real_storage(t) && t.storage().device().is_meta())) {
    cannot_read("fake tensor has no data");
  }
  if (is_python_subclass(t) && (!has_real_storage(t) || t.storage().data() == nullptr)) {
    cannot_read("a Python subclass holds the data");
  }
}

/// The index tensors and then the values of a sparse tensor, each under PyTorch's name for it.
inline std::vector<std::pair<const char*, at::Tensor>> sparse_members(const at::Tensor& t) {
  if (t.layout() == c10::kSparse) return {{"indices", coo_indices(t)}, {"values", coo_values(t)}};
  if (t.layout() == c10::kSparseCsr || t.layout() == c10::kSparseBsr) {
    return {{"crow_indices", t.crow_indices()},
            {"col_indices", t.col_indices()},
            {"values", t.values()}};
  }
  return {
      {"ccol_indices", t.ccol_indices()}, {"row_indices", t.row_indices()}, {"values", t.values()}};
}

/// The tensor whose storage has the values.
inline at::Tensor values_part(const at::Tensor& t) {
  return t.layout() == c10::kStrided || t.is_nested() || t.is_mkldnn()
             ? t
             : sparse_members(t).back().second;
}

/// The fields of a jagged tensor. Its Python class hands them out without computing anything.
struct Jagged {
  explicit Jagged(const at::Tensor& t)
      : values(jagged_field(t, "values").toTensor()),
        offsets(jagged_field(t, "offsets").toTensor()),
        ragged_dim(jagged_field(t, "ragged_idx").toInt() - 1) {
    if (const c10::IValue field = jagged_field(t, "lengths"); field.isTensor()) {
      lengths = field.toTensor();
    }
  }

  at::Tensor values;
  at::Tensor offsets;
  /// Undefined unless there are gaps between the components.
  at::Tensor lengths;
  int64_t ragged_dim;
};

inline std::vector<int64_t> read_integers(const at::Tensor& t) {
  require_own_data(t);
  require_storage(t);
  require_no_capture(t.device());
  std::vector<int64_t> integers;
  integers.reserve(static_cast<size_t>(t.numel()));
  read_runs(t.cpu(), [&](Encoding encoding, const char* elements, size_t count) {
    decode_run(encoding, elements, count,
               [&](const Value& x) { integers.push_back(x.real.as<int64_t>()); });
  });
  return integers;
}

/// A nested tensor's components. Their views are made on demand, since there can be very many.
/// Those of a strided one are not yet checked against its storage.
class NestedComponents {
 public:
  explicit NestedComponents(const at::Tensor& t) : whole_(t) {
    if (is_python_subclass(t)) {
      read_jagged(Jagged(t));
    } else if (const Tensors tables = nested_tables(t); tables[0].dim() == 2) {
      rank_ = static_cast<size_t>(tables[0].size(1));
      sizes_ = read_integers(tables[0]);
      strides_ = read_integers(tables[1]);
      offsets_ = read_integers(tables[2]);
    }
  }

  size_t size() const { return offsets_.size(); }

  at::Tensor operator[](size_t index) const {
    const int64_t offset = offsets_.at(index);
    if (ragged_dim_) return whole_.narrow(*ragged_dim_, offset, sizes_[index]);
    at::Tensor component =
        view_of_storage(whole_, whole_.scalar_type(), {sizes_.data() + index * rank_, rank_},
                        {strides_.data() + index * rank_, rank_}, offset);
    copy_negative_and_conjugate_bits(whole_, component);
    return component;
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (size_t i = 0; i < size(); ++i) visit((*this)[i]);
  }

 private:
  void read_jagged(const Jagged& jagged) {
    require_own_data(jagged.values);
    require_storage(jagged.values);
    whole_ = jagged.values;
    ragged_dim_ = jagged.ragged_dim;
    const std::vector<int64_t> offsets = read_integers(jagged.offsets);
    const std::vector<int64_t> lengths =
        jagged.lengths.defined() ? read_integers(jagged.lengths) : std::vector<int64_t>();
    for (size_t i = 0; i + 1 < offsets.size(); ++i) {
      const int64_t length = lengths.empty() ? offsets[i + 1] - offsets[i] : lengths.at(i);
      if (offsets[i] < 0 || length < 0 || length > whole_.size(*ragged_dim_) - offsets[i])
        cannot_read("a jagged offset is out of range");
      offsets_.push_back(offsets[i]);
      sizes_.push_back(length);
    }
  }

  /// For a jagged tensor, its values; the offsets and sizes are then along the ragged dimension.
  at::Tensor whole_;
  std::optional<int64_t> ragged_dim_;
  size_t rank_ = 0;
  std::vector<int64_t> offsets_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> strides_;
};

LOVELY_END_DETAIL
